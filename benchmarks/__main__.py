"""Times every stage, and prints each as a ratio to its baseline from the same run."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.logs import log_folder, write_heavy_user, write_next_hour, write_pool
from benchmarks.timing import fum, timed

END, NEXT = "2019-11-15", "2019-11-15T01:00"
FEW_STEPS = "--set=train.validation_share=0 --set=train.max_steps="
# Embedding is never timed, so it is left to a faster encoder whose vectors are as wide.
TEXT = "--set=text.model=sentence-transformers/all-MiniLM-L6-v2"
WEEK = "--set=candidates.max_age=7d"
PARTS = ("encode", "score", "train", "ingest", "scale", "extremes", "commands", "peers", "gpu")


class Bench:
    def __init__(self, root: Path, scale: float, seed: int) -> None:
        self.root, self.scale, self.seed = root, scale, seed

    def log(self, users: int, visits: int = 1) -> Path:
        return log_folder(self.root, round(users * self.scale), visits, self.seed)

    def workspace(self, name: str) -> Path:
        """A new one, with only the tokens and sentence vectors that earlier parts made."""
        folder = self.root / name
        shutil.rmtree(folder, ignore_errors=True)
        if (self.root / "text").exists():
            shutil.copytree(self.root / "text", folder)
        return folder

    def keep_text(self, workspace: Path) -> None:
        for part in ("text", "tables/article_tokens") * (not (self.root / "text").exists()):
            shutil.copytree(workspace / part, self.root / "text" / part)

    def encode(self) -> None:
        rates = timed("benchmarks.model_only", self.log(200_000), "--encode")
        show("encode, model only", rates, rates["users"], rates["textbook_users"])

    def score(self) -> None:
        log, workspace = self.log(200_000), self.workspace("score")
        fum(workspace, "ingest", log)
        versions = {}
        for preset, text in (("default", TEXT), ("paper", "")):
            line = f"train --until=2019-11-10 --preset={preset} {text} {FEW_STEPS}3"
            versions[preset] = fum(workspace, line)["model_version"]
            self.keep_text(workspace)
        for label, as_of in (("score", END), ("score again, 5% changed", NEXT)):
            if as_of == NEXT:
                fum(workspace, "ingest", write_next_hour(log, self.root / "next", 0.05))
            textbook = timed("benchmarks.model_only", log)["textbook_users"]
            for preset, version in versions.items():
                result = fum(
                    workspace, f"score --as-of={as_of} --model={version} --variant={preset} {WEEK}"
                )
                title = f"{label}, {preset} ({result['users_encoded']:,} encoded)"
                show(title, result, result["users"] / result["wall"], textbook)

    def train(self) -> None:
        log, workspace = self.log(8_000, 3), self.workspace("train")
        fum(workspace, "ingest", log)
        fum(workspace, f"prepare --until={END} --preset=paper")
        textbook = timed("benchmarks.model_only", log)["textbook_clicks"]
        result = fum(workspace, f"train --until={END} --preset=paper")
        show("train, paper", result, result["clicks_trained"] / result["wall"], textbook)

    def first_steps(self, log: Path, *more: str) -> dict[str, float]:
        """The seconds of ingest, prepare and `more` in a new workspace."""
        lines = [f"ingest {log}", f"prepare --until={END} {TEXT} {FEW_STEPS}50"]
        if not (self.root / "text").exists():
            workspace = self.workspace("steps")
            for line in lines:
                fum(workspace, line)
            self.keep_text(workspace)
        workspace, walls = self.workspace("steps"), {}
        for line in [*lines, *more]:
            name = line.split()[0]
            show(f"{name}, {log.name}", result := fum(workspace, line))
            walls[name] = result["wall"]
        return walls

    def ingest(self) -> None:
        for log in (self.log(1_000_000), self.log(333_334, 3)):
            ours = sum(self.first_steps(log).values())
            bare = timed("benchmarks.bare_spark", log, self.root / "bare")
            show(f"bare Spark, {log.name}", bare)
            print(f"ingest and prepare: {ours / bare['wall']:.1f}x bare Spark", flush=True)

    def scale_up(self) -> None:
        more = f"train --until={END} {TEXT} {FEW_STEPS}50", f"score --as-of={END} {WEEK}"
        small, large = (self.first_steps(self.log(n), *more) for n in (100_000, 1_000_000))
        print(
            "ten times the users:",
            *(f"{n} {large[n] / small[n]:.1f}x" for n in large),
            flush=True,
        )

    def extremes(self) -> None:
        """Words start at random here, which spares half a million sentence vectors."""
        log, workspace = self.log(2_000), self.workspace("extremes")
        cases = {
            "a user with 100,000 clicks": write_heavy_user(log, self.root / "heavy", 100_000),
            "and a pool of 500,000": write_pool(self.root / "pool", 500_000),
        }
        for (title, folder), as_of in zip(cases.items(), (END, NEXT), strict=True):
            lines = [f"ingest {log} {folder}", f"score --as-of={as_of}"]
            if as_of == END:
                lines.insert(1, f"train --until={END} --set=text.model=corpus {FEW_STEPS}50")
            for line in lines:
                show(f"{line.split()[0]}, {title}", fum(workspace, line))

    def commands(self) -> None:
        day = "--from=2019-11-14T22:00 --to=2019-11-15"
        for users in (3_000, 100_000):  # a backtest needs users who come back
            log, workspace = self.log(users, 3), self.workspace("commands")
            fum(workspace, "ingest", log)
            fum(workspace, f"train --until=2019-11-10 {TEXT} {FEW_STEPS}3")
            self.keep_text(workspace)
            lines = [f"{name} {day}" for name in ("evaluate", "backfill", "backtest")]
            for line in [*lines, "show U1", "report", "rollback lists", "maintain", "erase U1"]:
                show(f"{line.split()[0]}, {log.name}", fum(workspace, line))

    def peers(self) -> None:
        script = Path(__file__).with_name("peers.py")
        for name, rates in timed("uv", "run", "--quiet", "--script", script)["peers"].items():
            print(
                f"{name}: {rates['users']:.0f} users/s, {rates['clicks']:.1f} clicks/s", flush=True
            )

    def gpu(self) -> None:
        logs = self.log(200_000), self.log(8_000, 3)
        subprocess.run([sys.executable, "-m", "benchmarks.gpu", *logs], check=True)


def show(title: str, result: dict[str, Any], rate: float = 0, baseline: float = 0) -> None:
    memory = f"driver {result['driver_gib']:.1f}, all {result['total_gib']:4.1f} GiB"
    line = f"{title:<52}{result['wall']:7.1f} s  {memory}"
    print(
        line + (f"  {rate:,.0f}/s = {rate / baseline:.1f}x {baseline:.2f}/s" if rate else ""),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of users")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    bench = Bench(args.folder.absolute(), args.scale, args.seed)
    for part in args.parts or PARTS:
        getattr(bench, "scale_up" if part == "scale" else part)()


if __name__ == "__main__":
    main()
