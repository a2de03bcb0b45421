"""False alarms on real launches: `dlm run` compares this Python's onnxruntime with itself, again and again.

python -m benchmarks.regressions_real [--reports N]
"""

from __future__ import annotations

import argparse
import json
import math
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median, stdev

from msgspec.structs import replace
from tabulate import tabulate

from benchmarks.regressions import MAX_FALSE_ALARMS
from runner.analysis.comparison import compare_releases
from runner.records import Row, Run
from runner.results.store import read_run
from tests.rigs.command import DLM

ROUNDS = 10
RELABELLINGS = 500
SUITE = {
    "releases": {name: {"python": sys.executable} for name in ("first", "second")},
    "models": [
        {"name": "conv", "onnx": {"prepare": "dlm:prepare/generate.py", "output": "conv.onnx"}, "duration": 0.2}
    ],
}


def launch(folder: Path) -> Run:
    command = [DLM, "run", "--release", "first", "--release", "second", "--rounds", str(ROUNDS), "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if not done.stdout or any(job["status"] != "pass" for job in json.loads(done.stdout)["jobs"]):
        raise SystemExit(done.stderr)
    return read_run(Path(json.loads(done.stdout)["folder"]))


def raises_alarm(run: Run) -> bool:
    return compare_releases(run, {})[0].fails_gate


def relabelled(run: Run, draw: random.Random) -> Run:
    """The run as another draw of the launch order would have given it, which for equal releases is as likely."""
    rows: list[Row] = []
    for first, second in zip(run.rows[::2], run.rows[1::2], strict=True):
        swaps = [swap for _ in range(ROUNDS // 2) for swap in [draw.choice((1, -1))] * 2]
        pairs = [pair[::swap] for *pair, swap in zip(first.launches, second.launches, swaps, strict=True)]
        rows += (replace(row, launches=tuple(pair[side] for pair in pairs)) for side, row in enumerate((first, second)))
    return replace(run, rows=tuple(rows))


def as_one_report(runs: Sequence[Run]) -> Run:
    rows = (replace(row, job=replace(row.job, model=run.plan.run)) for run in runs for row in run.rows)
    return replace(runs[0], rows=tuple(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reports", type=int, default=20, help=f"each of {ROUNDS} rounds (default: %(default)s)")
    reports = parser.parse_args().reports
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "models.yaml").write_text(json.dumps(SUITE))
        runs = [launch(Path(scratch)) for _ in range(reports)]
    draw = random.Random(0)
    cases = {
        "as launched": runs,
        "relabelled": [relabelled(runs[number % reports], draw) for number in range(RELABELLINGS)],
        f"relabelled, as {reports} models of one report": [
            relabelled(as_one_report(runs), draw) for _ in range(RELABELLINGS)
        ],
    }
    rows = []
    for title, found in cases.items():
        alarms = sum(map(raises_alarm, found))
        met = alarms <= MAX_FALSE_ALARMS * len(found)
        rows.append((title, len(found), alarms, f"{alarms / len(found):.1%}", "met" if met else "MISSED"))
    print(tabulate(rows, headers=("reports", "count", "with a false regression", "share", "target")))
    latencies = ([one.verdict.metrics["latency_p50"].value for one in row.launches] for run in runs for row in run.rows)
    noise = median(stdev(map(math.log, values)) for values in latencies)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"\nlatency_p50 varied by {noise:.1%} between launches, which took {usage.ru_utime + usage.ru_stime:.0f} CPU s."
    )
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
