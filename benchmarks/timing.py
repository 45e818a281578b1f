"""Times a whole process, and watches the memory of all that it starts."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

GIB = 2**30


def timed(module: str, *arguments: Any) -> dict[str, Any]:
    """The JSON that `python -m module` prints, with `wall`, `driver_gib` and `total_gib`."""
    began, driver, total = time.perf_counter(), 0, 0
    with TemporaryFile() as out:
        process = psutil.Popen([sys.executable, "-m", module, *map(str, arguments)], stdout=out)
        while process.poll() is None:
            with suppress(psutil.Error):
                own = process.memory_info().rss
                others = sum(child.memory_info().rss for child in process.children(recursive=True))
                driver, total = max(driver, own), max(total, own + others)
                process.wait(1)  # looking more often slows a job that uses every core
        wall = time.perf_counter() - began
        if process.returncode:
            sys.exit(f"{module} {arguments} failed")
        out.seek(0)
        return json.load(out) | {"wall": wall, "driver_gib": driver / GIB, "total_gib": total / GIB}


def fum(workspace: Path, line: str, *more: Any) -> dict[str, Any]:
    return timed("jobs.cli", *line.split(), *more, f"--workspace={workspace}", "--json")
