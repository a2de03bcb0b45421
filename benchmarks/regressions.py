"""How often `dlm compare` raises a false alarm, and how often it finds a slowdown, on simulated launches.

python -m benchmarks.regressions [--reports N] [--only TEXT]
"""

from __future__ import annotations

import argparse
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from runner.analysis.changes import Comparison
from runner.analysis.comparison import compare_releases, compare_runs, undecided_jobs
from runner.analysis.measurements import LOOKS
from runner.analysis.spreads import spreads_before
from runner.analysis.summaries import summarize
from runner.records import Run
from tests.rigs.tracking import job_row, model_metrics, run_of

MAX_FALSE_ALARMS = 0.05
MIN_FOUND = 0.95
_LINE = "{:<80}{:<12}{:>7}{:>10}  {}"

Noise = Callable[[random.Random, int], float]
"""The logarithm of one launch's error, for the model of that number."""


def even(sigma: float) -> Noise:
    return lambda draw, _model: draw.gauss(0, sigma)


def uneven(draw: random.Random, model: int) -> float:
    return draw.gauss(0, 0.005 * 40 ** (model % 20 / 19))


def few_noisy(draw: random.Random, model: int) -> float:
    return draw.gauss(0, 0.2 if model % 12 == 11 else 0.1)


def with_outliers(draw: random.Random, _model: int) -> float:
    return draw.gauss(0, 0.02) + (draw.expovariate(2) if draw.random() < 0.05 else 0)


def two_speeds(draw: random.Random, _model: int) -> float:
    return draw.gauss(0, 0.01) + (0.3 if draw.random() < 0.3 else 0)


@dataclass(frozen=True)
class Case:
    noise_name: str
    noise: Noise
    models: int = 100
    rounds: int | str = 10
    slowdown: float = 1.0
    """Of the first model."""
    all_metrics: bool = False
    nights: int | None = None
    """For separate runs, how many came before them."""
    drift: float = 0.0
    """The noise that all of a model's launches in one run share."""
    has_target: bool = True

    @property
    def title(self) -> str:
        design = "paired" if self.nights is None else f"separate runs, {self.nights} earlier"
        metrics = "9 metrics" if self.all_metrics else "1 metric"
        return f"{self.models} x {metrics}, rounds {self.rounds}, {design}, {self.noise_name}"

    @property
    def cost(self) -> float:
        """Roughly, against a report of 100 models with one metric. Cheap cases get more reports."""
        repeats = 2 if self.all_metrics else 5 if self.nights or self.rounds == "auto" else 1
        return max(0.2, self.models / 100 * repeats)

    def launches(self, draw: random.Random, count: int, *, slow: bool = False) -> list[dict[str, list[float]]]:
        found = []
        for model in range(self.models):
            level = (self.slowdown if slow and model == 0 else 1) * math.exp(draw.gauss(0, self.drift))
            latencies = [level * math.exp(self.noise(draw, model)) for _ in range(count)]
            found.append(model_metrics(draw, latencies) if self.all_metrics else {"latency_p50": latencies})
        return found


QUIET = ("2% noise", even(0.02))
OUTLIERS = ("2% noise, 5% outliers", with_outliers)
EQUAL = [
    Case(*QUIET),
    Case(*QUIET, all_metrics=True),
    Case(*QUIET, rounds=5),
    Case("44% noise", even(0.44)),
    Case("44% noise", even(0.44), rounds=3),
    Case("0.5 to 20% noise", uneven),
    Case("10% noise, 20% in every twelfth", few_noisy),
    Case("10% noise, 20% in every twelfth", few_noisy, models=12, rounds=5),
    Case("10% noise", even(0.1), models=1, all_metrics=True),
    Case(*OUTLIERS),
    Case("two speeds 35% apart", two_speeds),
    Case("10% noise", even(0.1), rounds="auto", models=10),
    Case("10% noise", even(0.1), nights=0),
    Case("2% noise, 5% between runs", even(0.02), rounds=5, nights=15, drift=0.05, models=20),
    Case("5% noise", even(0.05), rounds=1, nights=15, models=20),
]
SLOWER = [
    Case(*QUIET, slowdown=1.05, models=1),
    Case(*QUIET, slowdown=1.05, models=1, all_metrics=True),
    Case(*QUIET, slowdown=1.05, has_target=False),
    Case(*QUIET, slowdown=1.05, all_metrics=True, has_target=False),
    Case(*QUIET, slowdown=1.05, rounds="auto", models=10),
    Case(*QUIET, slowdown=1.1, rounds=5, all_metrics=True),
    Case("0.5 to 20% noise", uneven, slowdown=1.1, rounds=5),
    Case(*OUTLIERS, slowdown=1.5, has_target=False),
    Case(*QUIET, slowdown=1.1, rounds=5, nights=0),
    Case(*QUIET, slowdown=1.2, rounds=1, nights=15, models=20),
]


def paired(case: Case, draw: random.Random) -> Comparison:
    most = LOOKS[-1] if case.rounds == "auto" else int(case.rounds)
    sides = {"old": case.launches(draw, most), "new": case.launches(draw, most, slow=True)}
    done = [LOOKS[0] if case.rounds == "auto" else most] * case.models

    def run_so_far() -> Run:
        rows = (
            job_row(f"m{model}", release=release, metrics={name: all[:count] for name, all in side[model].items()})
            for model, count in enumerate(done)
            for release, side in sides.items()
        )
        return run_of(*rows, rounds=case.rounds)

    run = run_so_far()
    while case.rounds == "auto" and (undecided := undecided_jobs(run)):
        for model in {place // 2 for place, row in enumerate(run.rows) if row.job.id in undecided}:
            done[model] = LOOKS[LOOKS.index(done[model]) + 1]
        run = run_so_far()
    return compare_releases(run, {})[0]


def separate(case: Case, draw: random.Random, nights: int) -> Comparison:
    runs = []
    for night in range(nights + 2):
        launches = case.launches(draw, int(case.rounds), slow=night == nights + 1)
        runs.append(run_of(*(job_row(f"m{model}", metrics=one) for model, one in enumerate(launches)), night=night))
    spreads = spreads_before(runs[-1].plan, map(summarize, runs[:-1])) if nights else {}
    return compare_runs(runs[-2], runs[-1], spreads)


def regressed_models(case: Case, reports: int) -> Iterator[set[str]]:
    draw = random.Random(case.title)
    for _ in range(reports):
        comparison = paired(case, draw) if case.nights is None else separate(case, draw, case.nights)
        yield {change.model for change in comparison.changes if change.verdict == "regressed"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reports", type=int, default=200, help="for a case of 100 models (default: %(default)s)")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose title holds this")
    options = parser.parse_args()
    print(f"Targets: at most {MAX_FALSE_ALARMS:.0%} false alarms, and at least {MIN_FOUND:.0%} found.\n")
    print(_LINE.format("models, design and noise", "slowdown", "reports", "reported", "target"))
    missed = False
    for case in (case for case in EQUAL + SLOWER if options.only in case.title):
        found = list(regressed_models(case, math.ceil(options.reports / case.cost)))
        if case.slowdown == 1:
            share = sum(map(bool, found)) / len(found)
            truth, met = "none", share <= MAX_FALSE_ALARMS
        else:
            share = sum("m0" in models for models in found) / len(found)
            truth, met = f"{case.slowdown - 1:.0%} in one", share >= MIN_FOUND
        target = ("met" if met else "MISSED") if case.has_target else ""
        missed |= target == "MISSED"
        print(_LINE.format(case.title, truth, len(found), f"{share:.1%}", target), flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
