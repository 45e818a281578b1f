"""The `fum` command line. Nothing heavy is imported until the arguments have parsed."""

import argparse
import gc
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any, NoReturn

from jobs.printing import as_text
from pipelines.errors import FumError


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


TIME = {"metavar": "T"}
ARGUMENTS: dict[str, dict[str, Any]] = {
    "paths": {"nargs": "*", "metavar": "PATH", "help": "MIND or EB-NeRD folders, or your files"},
    "user": {"metavar": "USER", "help": "a user id"},
    "what": {"choices": ["model", "lists"]},
    "models": {"nargs": "*", "metavar": "NAME", "help": "the models to compare (default: all)"},
    "--until": TIME | {"help": "use impressions before this time"},
    "--from": TIME | {"dest": "start", "help": "the start of the range, included"},
    "--to": TIME | {"dest": "end", "help": "the end of the range, excluded"},
    "--as-of": TIME | {"help": "the cut-off"},
    "--model": {"metavar": "V", "help": "a model version or alias"},
    "--variant": {"metavar": "NAME", "help": "an A/B arm (default: main)"},
    "--workers": {"type": _positive, "metavar": "N", "help": "training processes (default: 1)"},
    "--top-k": {"type": _positive, "metavar": "K", "help": "the length of a list (default: 50)"},
    "--top": {"type": _positive, "metavar": "K", "help": "how many ranks to show (default: 10)"},
    "--seeds": {"type": _positive, "metavar": "N", "help": "runs of each model (default: 3)"},
    "--predictions": {"metavar": "FILE", "help": "also write ranks in MIND's submission format"},
    "--output": {"metavar": "FILE", "help": "where to write it (default: in the workspace)"},
    "--every": {"metavar": "D", "help": "the distance between cut-offs (default: refresh)"},
    "--retrain-every": {"metavar": "D", "help": "train a model of its own this often"},
    "--keep": {"metavar": "D", "help": "drop lists this much older than the newest"},
    "--force": {"action": "store_true", "help": "score again what is already done"},
    "--dry-run": {"action": "store_true", "help": "only print the cut-offs, users and rows"},
}
# name: (module, help, arguments). A ! marks a required option.
COMMANDS = {
    "demo": ("demo", "the whole pipeline on generated data", ""),
    "run": (
        "run",
        "the whole pipeline on these logs",
        "paths --until --from --to --as-of --workers --top-k",
    ),
    "ingest": ("ingest", "read logs into the tables", "paths"),
    "prepare": ("train", "tokenize articles and build training examples", "--until!"),
    "train": ("train", "train, register and, unless worse, promote a model", "--until! --workers"),
    "evaluate": (
        "evaluate",
        "rerank impressions: AUC, MRR, nDCG",
        "--from! --to! --model --predictions",
    ),
    "score": (
        "score",
        "write the lists of one cut-off",
        "--as-of! --model --variant --top-k --force",
    ),
    "backfill": (
        "backfill",
        "write the lists of a range of cut-offs",
        "--from! --to! --every --retrain-every --model --variant --force --dry-run",
    ),
    "backtest": (
        "backtest",
        "measure written lists against later clicks",
        "--from! --to! --variant",
    ),
    "show": ("show", "a reader's history and list, and why", "user --as-of --variant --top"),
    "report": ("report", "write one HTML page on quality", "--from --to --variant --output"),
    "experiment": (
        "experiment",
        "compare models over seeds",
        "models --from! --to! --until --seeds",
    ),
    "rollback": ("upkeep", "go back to the previous model or lists", "what --as-of --variant"),
    "maintain": ("upkeep", "compact the tables and drop old lists", "--keep"),
    "erase": ("upkeep", "remove a user from every table and tensor", "user"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fum: {message}; see `{self.prog} --help`\n")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="fum", description="Batch news recommendation with the FUM model.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose, arguments) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog="T is an ISO date or timestamp, and D a duration such as 1h or 7d.",
            argument_default=argparse.SUPPRESS,
        )
        for argument in arguments.split():
            flag = argument.removesuffix("!")
            action = command.add_argument(flag, **ARGUMENTS[flag])
            action.required |= argument != flag
        shared = command.add_argument_group("for every command")
        folder = "fum-demo" if name == "demo" else "fum-workspace"
        shared.add_argument(
            "--workspace", default=folder, help=f"a folder or URI (default: {folder})"
        )
        shared.add_argument("--preset", choices=["default", "paper"], default="default")
        shared.add_argument("--config", metavar="FILE", default=None, help="settings, as YAML")
        shared.add_argument(
            "--set", metavar="KEY=VALUE", action="append", default=[], help="one setting"
        )
        shared.add_argument(
            "--json", action="store_true", default=False, help="print one JSON object"
        )
    return root


def main(argv: Sequence[str] | None = None) -> None:
    """Returns on success and exits on failure, as a Databricks wheel task needs."""
    began = time.monotonic()
    options = vars(parser().parse_args(argv))
    as_json = options.pop("json")
    try:
        with redirect_stdout(sys.stderr):
            summary = _call(options)
    except KeyboardInterrupt:
        sys.exit("fum: interrupted")
    except Exception as error:
        if os.getenv("FUM_DEBUG"):
            raise
        sys.exit(f"fum: {_one_line(error)}")
    summary["seconds"] = round(time.monotonic() - began, 1)
    print(json.dumps(summary) if as_json else as_text(summary))


def _call(options: dict[str, Any]) -> dict[str, Any]:
    gc.set_threshold(100_000)  # at the usual 700, a quarter of importing is spent on collections
    from fum_model.memory import use_huge_pages
    from jobs.job import Job
    from pipelines.settings import read_yaml

    use_huge_pages()
    overrides = {}
    for pair in options.pop("set"):
        key, equals, value = pair.partition("=")
        if not equals:
            raise FumError(f"--set takes KEY=VALUE, not {pair!r}")
        overrides[key.strip()] = read_yaml(value, pair) if value.startswith(("[", "{")) else value
    job = Job(options.pop("workspace"), options.pop("preset"), options.pop("config"), overrides)
    name = options.pop("command")
    return getattr(import_module(f"jobs.{COMMANDS[name][0]}"), name)(job, **options)


def _one_line(error: Exception) -> str:
    if isinstance(error, FumError):
        return " ".join(str(error).split())
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    # A Spark worker's error ends its traceback; a Java error comes before its own.
    cause = lines[-1] if "Traceback" in str(error) else " ".join(lines[:2])
    return f"{type(error).__name__}: {cause.strip()[:500]} (FUM_DEBUG=1 shows where)"


if __name__ == "__main__":
    main()
