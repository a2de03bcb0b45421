"""What the measures of cost share."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from runner.support.docker_client import connect
from tests.rigs.images import ensure_base_image

TRIVIAL = "echo 'performance: 1 fps'"
# A child's peak memory starts at its parent's, so a small process stands between.
_METER = (
    "import os, sys, time; start = time.perf_counter(); pid = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
    "_, status, usage = os.wait4(pid, 0); print(time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr);"
    "sys.exit(os.waitstatus_to_exitcode(status))"
)


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float
    output: str


def measured(*argv: object, env: dict[str, str] | None = None) -> Usage:
    command = [sys.executable, "-I", "-S", "-c", _METER, *map(str, argv)]
    done = subprocess.run(command, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{argv} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    seconds, peak_kib = done.stderr.split()[-2:]
    return Usage(float(seconds), int(peak_kib) * 1024 / 1e6, done.stdout)


def write_suite(count: int, script: str, settings: str = "") -> None:
    Path("job.sh").write_text(script)
    entries = "".join(f"  - {{name: m{number}, script: job.sh}}\n" for number in range(count))
    Path("models.yaml").write_text(f"defaults: {{{settings}}}\nmodels:\n{entries}")


def base_image() -> str:
    with closing(connect()) as client:
        return ensure_base_image(client)


def in_turns(first: Callable[[], float], second: Callable[[], float], turns: int) -> tuple[float, str]:
    """The median ratio of the two, which take turns going first after one turn to warm up, and its description."""
    pairs = [(first(), second()) if turn % 2 else (second(), first())[::-1] for turn in range(turns + 1)][1:]
    ratios = [one / other for one, other in pairs]
    one, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    return statistics.median(ratios), f"{one:.3g} s against {other:.3g} s; from {min(ratios):.2f} to {max(ratios):.2f}"


def line(title: str, value: float, target: str, is_met: bool, detail: str) -> str:
    return f"{title:50} {value:7.2f}  {target:12} {'met' if is_met else 'MISSED':6}  {detail}"
