"""How often `dlm history` finds a step that is not there, and how often it finds one that is.

python -m benchmarks.change_points [--series N]
"""

from __future__ import annotations

import argparse
import math
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from runner.analysis.change_points import find_steps
from runner.analysis.metrics import DEFAULT_MIN_CHANGE

MAX_FALSE_ALARMS = 0.01
MIN_HITS = 0.95
HIT_WITHIN = 5


@dataclass(frozen=True)
class Case:
    title: str
    points: int = 200
    noise: tuple[float, float] = (0.02, 0.03)
    step: float = 1.05
    nights_since: int | None = None
    """Default: anywhere but in the first or last tenth."""
    autocorrelation: float = 0.0
    has_target: bool = False

    def series(self, draw: np.random.Generator) -> np.ndarray:
        errors = draw.normal(0, draw.uniform(*self.noise), self.points)
        for night in range(1, self.points if self.autocorrelation else 0):
            fresh = errors[night] * math.sqrt(1 - self.autocorrelation**2)
            errors[night] = self.autocorrelation * errors[night - 1] + fresh
        outliers = np.where(draw.random(self.points) < 0.03, draw.uniform(1.1, 1.5, self.points), 1)
        return 10 * np.exp(errors) * outliers


CASES = [
    Case("200 nights, 2 to 3% noise, 5% step", has_target=True),
    Case("the same, always 3% noise", noise=(0.03, 0.03)),
    Case("the same, 10 nights after the step", nights_since=10),
    Case("the same, autocorrelation 0.5", autocorrelation=0.5),
    Case("200 nights, 3 nights after a 20% step", nights_since=3, step=1.2),
    Case("200 nights, 20% noise, 50% step", noise=(0.2, 0.2), step=1.5),
    Case("12 nights, 6 after a 20% step", points=12, nights_since=6, step=1.2),
]


def measure(case: Case, count: int) -> tuple[float, float]:
    draw = np.random.default_rng(list(case.title.encode()))
    false_alarms = hits = 0
    for _ in range(count):
        false_alarms += bool(find_steps(case.series(draw), DEFAULT_MIN_CHANGE))
        values = case.series(draw)
        anywhere = int(draw.integers(case.points // 10, case.points - case.points // 10))
        place = case.points - case.nights_since if case.nights_since else anywhere
        values[place:] *= case.step
        hits += any(abs(found - place) <= HIT_WITHIN for found in find_steps(values, DEFAULT_MIN_CHANGE))
    return false_alarms / count, hits / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=2000, help="for each figure (default: %(default)s)")
    count = parser.parse_args().series
    rows = []
    for case in CASES:
        false_alarms, hits = measure(case, count)
        met = "met" if false_alarms <= MAX_FALSE_ALARMS and hits >= MIN_HITS else "MISSED"
        rows.append((case.title, f"{false_alarms:.2%}", f"{hits:.1%}", met if case.has_target else ""))
    print(tabulate(rows, headers=("series, each with 3% outliers", "false alarms", "hits", "target")))
    print(f"\n{count:,} series a figure. A hit lies within {HIT_WITHIN} nights of the step.")
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
