"""`fum demo`: the whole pipeline on a generated log, with nothing to download but Delta's jars."""

from pathlib import Path
from tempfile import TemporaryDirectory

from jobs.demo_log import write_log
from jobs.job import Job, Summary
from jobs.run import run
from jobs.show import show
from pipelines.errors import FumError
from pipelines.progress import log

SETTINGS = {
    "text.model": "corpus",
    "train.epochs": 20,
    "train.learning_rate": 0.003,
}


def demo(job: Job) -> Summary:
    marker = job.workspace.root / "demo.json"
    if job.workspace.marker.exists() and not marker.exists():
        raise FumError(f"{job.workspace.root} holds other data; give the demo its own --workspace")
    job.workspace.create()
    marker.write_json({"generated": True})
    log.info("This news log is generated: its readers, articles and clicks are all made up")
    chosen = job.settings.model_dump(exclude_unset=True)
    job = job.changed(SETTINGS).changed(chosen)
    with TemporaryDirectory() as folder:
        write_log(Path(folder))
        files = job.workspace.root / "generated"
        files.upload(Path(folder), last="behaviors.tsv")
    summary = run(job, [files.url])
    return {"data": "generated"} | summary | {"reader": show(job, "reader-0", top=5)}
