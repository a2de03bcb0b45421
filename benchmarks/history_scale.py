"""How long `dlm history` takes over a year of nightly runs, and over a tenth of them, printing included.

python -m benchmarks.history_scale [--keep DIR]
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from runner.results.index import INDEX
from runner.results.store import run_folders
from tests.rigs.command import DLM
from tests.rigs.tracking import MI250, job_row, model_metrics, noisy, run_of, store

NIGHTS = 365
JOBS = 200
MAX_SECONDS = 2.0
QUESTIONS = (("--format", "table"), ("--format", "json"), ("--format", "html"), ("--model", "model-7"))


def write_year(results: Path) -> None:
    """Nine metrics a job. A tenth of the jobs step once, one in a hundred fails each night, and the image changes."""
    draw = random.Random(0)
    steps = {model: draw.randrange(NIGHTS) for model in range(0, JOBS, 10)}
    for night in range(NIGHTS):
        packages = {f"package-{number}": f"1.{(night + number) // 90}" for number in range(40)}
        rows = (
            job_row(
                f"model-{model}",
                metrics=model_metrics(draw, noisy(draw, 12 if night >= steps.get(model, NIGHTS) else 10, 1)),
                status="fail" if draw.random() < 0.01 else "pass",
                gpus=(MI250,),
                image_digest=f"sha256:{night:064x}",
                packages=packages,
            )
            for model in range(JOBS)
        )
        store(results, run_of(*rows, night=night, labels={"build": str(night)}))


def link_first_tenth(year: Path, results: Path) -> None:
    (results / INDEX).mkdir(parents=True)
    for folder in run_folders(year)[: NIGHTS // 10]:
        (results / folder.name).symlink_to(folder)
        for entry in (year / INDEX).glob(f"{folder.name}.*"):
            shutil.copy(entry, results / INDEX)


def measure(results: Path, *question: str) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and MiB at the peak."""
    started = time.perf_counter()
    command = [DLM, "history", "--results", str(results), *question]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the runs here, and use a year left here")
    keep = parser.parse_args().keep
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        year, tenth = (keep or Path(scratch, "year")).absolute(), Path(scratch, "tenth")
        if not run_folders(year):
            write_year(year)
            rows.append(("the first time, indexing", *measure(year), None, ""))
        if len(run_folders(year)) != NIGHTS:
            raise SystemExit(f"{year} does not hold one year of runs")
        link_first_tenth(year, tenth)
        for question in QUESTIONS:
            wall, cpu, memory = measure(year, *question)
            growth = cpu / measure(tenth, *question)[1]
            # On a busy machine the clock also counts other programs.
            met = min(wall, cpu) < MAX_SECONDS and growth <= 10
            rows.append((" ".join(question), wall, cpu, memory, growth, "met" if met else "MISSED"))
    headers = (f"{NIGHTS} runs of {JOBS} jobs", "wall s", "CPU s", "MiB", f"CPU, against {NIGHTS // 10} runs", "target")
    print(tabulate(rows, headers=headers, floatfmt=("", ".2f", ".2f", ".0f", ".1f")))
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
