"""The Spark session: the one that exists, or else a local one with Delta."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import gettempdir

import pyspark
from pyspark.sql import SparkSession

from pipelines.errors import FumError
from pipelines.progress import stage
from pipelines.settings import Spark
from pipelines.workspace import Workspace, on_databricks

JVM_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC -XX:+UseTransparentHugePages "
    "-XX:MetaspaceSize=512m -XX:InitialRAMPercentage=10 "  # or start-up is a series of collections
    # Checking the classes of Spark and Delta takes seconds at each start.
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote "
    # Left alone, the optimizing compiler takes a third of a short job, mostly on Spark's planner.
    "-XX:FreqInlineSize=70 -XX:MaxInlineLevel=6 -XX:InlineSmallCode=600 -XX:LoopOptsCount=5 "
    "-XX:Tier4InvocationThreshold=40000 -XX:Tier4MinInvocationThreshold=5000 "
    "-XX:Tier4CompileThreshold=100000 -XX:Tier4BackEdgeThreshold=200000 "
    "-Darrow.enable_unsafe_memory_access=true"
)
# Delta asks for these, which Spark has already. Resolving and copying them slows every start.
IN_SPARK = (
    "org.apache.hadoop:hadoop-client-api,org.apache.hadoop:hadoop-client-runtime,"
    "org.apache.parquet:parquet-hadoop,org.apache.logging.log4j:*,org.roaringbitmap:*,org.slf4j:*,"
    "com.fasterxml.jackson.core:*,org.antlr:*"
)
NO_JAVA = (
    "Spark needs Java 17 or 21: install it with `sudo apt-get install openjdk-17-jre-headless` "
    "or `brew install openjdk@17`"
)


def spark_session(workspace: Workspace, settings: Spark) -> SparkSession:
    if active := SparkSession.getActiveSession():
        return active
    if on_databricks() or {"SPARK_REMOTE", "PYSPARK_GATEWAY_PORT"} & set(os.environ):
        return SparkSession.builder.getOrCreate()
    if not shutil.which(
        f"{os.environ['JAVA_HOME']}/bin/java" if os.getenv("JAVA_HOME") else "java"
    ):
        raise FumError(NO_JAVA)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    noise = Path(workspace.root.url, "spark.log")
    if not workspace.root.is_local:
        noise = Path(gettempdir(), f"fum-{workspace.about['id']}-spark.log")
    builder = SparkSession.builder.config(map=dict(local_options(workspace, settings)))
    with stage("Starting Spark"), _output_to(noise):
        try:
            return builder.getOrCreate()
        except Exception as error:
            raise FumError(f"Spark did not start ({error}); its log is {noise}") from error


def local_options(workspace: Workspace, settings: Spark) -> dict[str, str]:
    delta, spark = version("delta-spark"), ".".join(pyspark.__version__.split(".")[:2])
    flavour = "" if delta.startswith("4.0.") else f"_{spark}"
    packages = [f"io.delta:delta-spark{flavour}_2.13:{delta}"]
    options = {
        "spark.master": settings.master,
        "spark.app.name": "fum",
        "spark.driver.memory": settings.memory,
        "spark.driver.extraJavaOptions": JVM_OPTIONS,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.ui.explainMode": "simple",
        # Recording where each column was made takes several calls to the JVM.
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.artifact.isolation.enabled": "false",
        # The first level spends most of a grouping by article id on comparing keys.
        "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",
        # Over sorted rows, one aggregation then takes the place of a partial and a final one.
        "spark.sql.execution.replaceHashWithSortAgg": "true",
        # Rows reach a partitioned write in order; without this, Spark sorts them all again.
        "spark.sql.maxConcurrentOutputFileWriters": "8",
        # Every replacing write selects its rows by the condition that it replaces.
        "spark.databricks.delta.replaceWhere.constraintCheck.enabled": "false",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.hadoop.parquet.size.statistics.enabled": "false",
        # Under any lower limit, Spark measures the whole batch again after each row.
        "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
        # Held rows are written once and read from the same disk: compressing only takes time.
        "spark.rdd.compress": "false",
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
        "spark.serializer.objectStreamReset": "1",  # or 100 batches of them stay on the heap
        "spark.buffer.pageSize": "2m",  # or every sort and grouping first clears 64 MB
        "spark.jars.excludes": IN_SPARK,
    }
    if settings.master.startswith("local"):
        options |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.shuffle.partitions": str(8 * (os.cpu_count() or 1)),
            "spark.databricks.delta.snapshotPartitions": "1",
            # VACUUM lists files in this many tasks; the default is 10,000.
            "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(os.cpu_count() or 1),
        }
    if workspace.root.url.startswith(("s3://", "s3a://")):
        hadoop = next(Path(pyspark.__path__[0], "jars").glob("hadoop-client-api-*.jar"))
        packages.append(f"org.apache.hadoop:hadoop-aws:{hadoop.stem.rpartition('-')[2]}")
        if endpoint := os.getenv("AWS_ENDPOINT_URL"):
            options["spark.hadoop.fs.s3a.endpoint"] = endpoint
            options["spark.hadoop.fs.s3a.path.style.access"] = "true"
    if workspace.catalog and workspace.root.is_local:
        metastore = f"jdbc:derby:;databaseName={workspace.root}/metastore;create=true"
        options["spark.sql.catalogImplementation"] = "hive"
        options["spark.hadoop.javax.jdo.option.ConnectionURL"] = metastore
        options["spark.sql.warehouse.dir"] = workspace.tables.url
        options["spark.driver.extraJavaOptions"] += (
            " -Dderby.stream.error.field=java.lang.System.err"
        )
    return options | {"spark.jars.packages": ",".join(packages)} | settings.conf


@contextmanager
def configured(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    """Set options for a while: the session may be the user's own."""
    before = {key: spark.conf.get(key, None) for key in options}
    for key, value in options.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """A process started in here keeps writing to `path`, not to the terminal."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    if path.exists() and path.stat().st_size > 10_000_000:
        path.replace(path.with_suffix(".log.1"))
    with path.open("ab") as file:
        for stream in saved:
            os.dup2(file.fileno(), stream)
    try:
        yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)
