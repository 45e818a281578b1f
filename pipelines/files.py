"""Files and folders that may be local or behind a URI."""

import atexit
import json
import re
import shutil
import tempfile
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from pipelines.errors import FumError


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URI that fsspec and Spark both know."""

    url: str

    @classmethod
    def of(cls, place: str | Path) -> "Location":
        try:
            fs, path = fsspec.core.url_to_fs(str(place))
        except (ImportError, ValueError) as error:
            raise FumError(f"cannot open {place}: {error}") from None
        return cls(path if isinstance(fs, LocalFileSystem) else str(place).rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        options = {"auto_mkdir": True} if self.is_local else {"use_listings_cache": False}
        return fsspec.core.url_to_fs(self.url, **options)[0]

    @property
    def for_spark(self) -> str:
        return f"file:{self.url}" if self.is_local else re.sub("^s3://", "s3a://", self.url)

    @property
    def spark_pattern(self) -> str:
        """For Spark's file readers, which take every path as a pattern."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.for_spark)

    def exists(self) -> bool:
        return self.fs.exists(self.url)

    def is_folder(self) -> bool:
        return self.fs.isdir(self.url)

    def children(self) -> list["Location"]:
        """What a folder holds, in order, less what Spark too treats as hidden."""
        paths = self.fs.ls(self.url, detail=False) if self.is_folder() else []
        names = sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return [self / name for name in names if not name.startswith(("_", "."))]

    def remove(self) -> None:
        if self.is_local:
            shutil.rmtree(self.url, ignore_errors=True)
        elif self.exists():
            self.fs.rm(self.url, recursive=True)

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.url)

    def write_bytes(self, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        draft = self.parent / f".{uuid.uuid4().hex}" if self.is_local else self
        self.fs.pipe_file(draft.url, data)
        if self.is_local:
            Path(draft.url).replace(self.url)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1).encode())

    def read_parquet(self, columns: list[str] | None = None) -> pa.Table:
        """All the files of a folder that Spark wrote."""
        tables = []
        for part in self.children():
            with self.fs.open(part.url) as file:
                tables.append(pq.read_table(file, columns=columns))
        return pa.concat_tables(tables)

    def upload(self, folder: Path, last: str) -> None:
        """Copy a folder here, ending with the file `last`, whose presence says that it is whole."""
        paths = [path for path in folder.rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: path == folder / last):
            (self / path.relative_to(folder).as_posix()).write_bytes(path.read_bytes())

    def on_disk(self) -> Path:
        """This folder, which never changes, as a local one. Downloads it once for a process."""
        return Path(self.url) if self.is_local else _download(self)


@cache
def _download(folder: Location) -> Path:
    target = tempfile.mkdtemp(prefix="fum-")
    atexit.register(shutil.rmtree, target, ignore_errors=True)
    folder.fs.get(f"{folder.url}/", f"{target}/", recursive=True)
    return Path(target)
