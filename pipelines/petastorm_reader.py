"""Reads folders of plain Parquet through Petastorm 0.12.1, on current pyarrow and NumPy.

Petastorm opens files with pyarrow's legacy dataset API, which pyarrow 15 removed. Stand-ins for
it are bound inside Petastorm's own modules only; sharding, shuffling and its worker pool are
still Petastorm's.
"""

import sys
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fum_model.batches import Examples
from pipelines.files import Location


@dataclass
class _LegacyPiece:
    path: str
    open_file_func: Callable[[str], Any]
    row_group: int | None = None
    partition_keys: Any = ()

    def get_metadata(self) -> pq.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pq.ParquetFile(file).metadata

    def read(self, columns: Iterable[str], partitions: None = None) -> pa.Table:
        with self.open_file_func(self.path) as file:
            return pq.ParquetFile(file).read_row_group(self.row_group, sorted(columns))


def _legacy_dataset(paths: list[str], filesystem: Any, **unused: Any) -> SimpleNamespace:
    pieces = [_LegacyPiece(path, filesystem.open) for path in paths]
    nothing = dict.fromkeys(["metadata", "common_metadata", "partitions"])
    return SimpleNamespace(fs=filesystem, paths=paths, pieces=pieces, **nothing)


class _NumpyWithOldNames:
    def __getattr__(self, name: str) -> Any:
        return getattr(np, {"string_": "bytes_", "unicode_": "str_"}.get(name, name))


@cache
def _petastorm() -> ModuleType:
    stubs: dict[str, Any] = {  # imported by Petastorm, but not used by its batch reader
        "pyarrow.hdfs": SimpleNamespace(HadoopFileSystem=object),
        "pyarrow.filesystem": SimpleNamespace(LocalFileSystem=object),
    }
    sys.modules.update(stubs)
    try:
        with warnings.catch_warnings(action="ignore"):
            import petastorm.etl.dataset_metadata
    finally:
        for name in stubs:
            del sys.modules[name]
    worker = petastorm.arrow_reader_worker
    for module in (petastorm.reader, petastorm.etl.dataset_metadata, worker):
        module.pq = SimpleNamespace(
            ParquetDataset=_legacy_dataset, ParquetDatasetPiece=_LegacyPiece
        )
    for module in (petastorm.unischema, worker):
        module.np = _NumpyWithOldNames()
    return petastorm


def read_shard(
    folder: Location, rank: int = 0, ranks: int = 1, seed: int | None = None
) -> Generator[Examples, None, None]:
    """One rank's row groups, in an order that `seed` fixes, or as stored without one.

    With fewer row groups than ranks, the last ranks get nothing.
    """
    if (folder / "_delta_log").exists():
        raise ValueError(f"{folder} is a Delta table, whose files also hold deleted rows")
    fs = folder.fs
    about = {file.url: _LegacyPiece(file.url, fs.open).get_metadata() for file in folder.children()}
    urls = [fs.unstrip_protocol(url) for url, metadata in about.items() if metadata.num_rows]
    shards = min(ranks, sum(m.num_row_groups for m in about.values() if m.num_rows))
    if rank >= shards:
        return
    with warnings.catch_warnings(action="ignore"):
        reader = _petastorm().make_batch_reader(
            urls,
            filesystem=fs,
            workers_count=1,  # more would make the order depend on timing
            results_queue_size=2,
            shuffle_row_groups=seed is not None,
            seed=seed,
            cur_shard=rank,
            shard_count=shards,
        )
    with reader:
        for group in reader:
            yield group._asdict()
