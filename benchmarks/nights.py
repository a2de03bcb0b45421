"""Sixty nights of the CI recipe, with partial runs, kills, reruns, a step, a drift and an acceptance.

python -m benchmarks.nights [--seeds N] [--first-seed N] [--noise SHARE] [--step SHARE]

The commands are those of docs/ci.md. The jobs are scripts that print latencies drawn from the seed.
"""

from __future__ import annotations

import argparse
import math
import os
import random
import signal
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import dlm
from tests.rigs.command import wait_until
from tests.rigs.recipes import block, github_steps, run_step, start_step

NIGHTS = 60
STEP_BEGINS, STEP_ACCEPTED, DRIFT_BEGINS = 18, 30, 36
DRIFT = 0.005
MODELS = ("steady", "stepping", "flaky", "drifting")
_LAUNCH_NOISE = 0.01
_MAX_LAUNCHES = 200
_MISHAPS = ("partial", "killed", "flaky")
_SCRIPT = """\
cd "$DLM_SUITE/$1"
[ -e hang ] && { : > hanging; sleep 600; }
[ -e fail ] && { rm fail; exit 1; }
mapfile -t values < values
mapfile launches < launches
echo >> launches
echo "performance: ${values[${#launches[@]}]} ms latency"
"""


@dataclass(frozen=True)
class Scenario:
    seed: int
    noise: float = 0.005
    """What all of a job's launches in one night share."""
    step: float = 0.15

    def level(self, model: str, night: int) -> float:
        if model == "stepping" and night >= STEP_BEGINS:
            return 1 + self.step
        if model == "drifting" and night >= DRIFT_BEGINS:
            return (1 + DRIFT) ** (night - DRIFT_BEGINS + 1)
        return 1.0


@dataclass
class Outcome:
    """Each list holds nights."""

    step_missed: list[int] = field(default_factory=list)
    step_since: set[int] = field(default_factory=set)
    """The nights that reports named as the step's first."""
    drift_caught: int | None = None
    drift_missed: list[int] = field(default_factory=list)
    """After it was caught."""
    false_alarms: list[int] = field(default_factory=list)
    undecided: list[int] = field(default_factory=list)
    """Of the nights that ran to their end with nothing wrong."""
    sound_nights: int = 0
    wrong_statuses: list[int] = field(default_factory=list)
    """Where the recipe's exit status was not that of its report's verdict."""


def simulate(folder: Path, scenario: Scenario) -> Outcome:
    draw, outcome = random.Random(scenario.seed), Outcome()
    mishaps = _mishaps(draw)
    (folder / "job.sh").write_text(_SCRIPT)
    entries = [f"- {{name: {model}, script: job.sh, args: [{model}], tags: [nightly]}}\n" for model in MODELS]
    (folder / "models.yaml").write_text("".join(["models:\n", *entries]))

    for night in range(1, NIGHTS + 1):
        _draw_values(folder, scenario, night, draw)
        status = _run_night(folder, night, mishaps.get(night), draw)
        if night > 1:
            report = dlm.read_run(f"build={night}", results=folder / "kept results", merged=True)
            _judge(outcome, night, report, status)
        if night in (1, STEP_ACCEPTED):
            tags = "--tags stepping" if night > 1 else ""
            _must_pass(f'dlm accept build={night} {tags} --results "$RESULTS" --reason meant', folder)
        if night % 15 == 0:
            _must_pass(github_steps()[1].replace("--older-than 30d", "--keep 1"), folder)
    return outcome


def _mishaps(draw: random.Random) -> dict[int, str]:
    """Four of each kind. One of each comes just before the step, and one while it is red."""
    before = draw.sample(range(STEP_BEGINS - 3, STEP_BEGINS), 3)
    during = draw.sample(range(STEP_BEGINS + 1, STEP_ACCEPTED), 3)
    others = draw.sample([*range(2, STEP_BEGINS - 3), *range(STEP_ACCEPTED + 1, NIGHTS + 1)], 6)
    return dict(zip((*before, *during, *others), _MISHAPS * 4, strict=True))


def _draw_values(folder: Path, scenario: Scenario, night: int, draw: random.Random) -> None:
    for model in MODELS:
        level = 100 * scenario.level(model, night) * math.exp(draw.gauss(0, scenario.noise))
        values = (level * math.exp(draw.gauss(0, _LAUNCH_NOISE)) for _ in range(_MAX_LAUNCHES))
        (folder / model).mkdir(exist_ok=True)
        (folder / model / "values").write_text("".join(f"{value:.3f}\n" for value in values))
        (folder / model / "launches").write_text("")


def _run_night(folder: Path, night: int, mishap: str | None, draw: random.Random) -> int | None:
    """Return the recipe's exit status, or None where it was killed."""
    recipe = github_steps()[0]
    if mishap == "partial":
        return run_step(recipe.replace("--tags nightly", "--tags stepping flaky"), folder, night)
    if mishap == "flaky":
        (folder / "flaky" / "fail").touch()
        return run_step(block("rerun.sh"), folder, night)
    if mishap != "killed":
        return run_step(recipe, folder, night)

    victim = folder / draw.choice(MODELS)
    (victim / "hang").touch()
    with start_step(recipe, folder, night) as process:
        wait_until((victim / "hanging").exists)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not dlm.read_run(results=folder / "kept results").live)
    (victim / "hang").unlink()
    (victim / "hanging").unlink()
    return None


def _judge(outcome: Outcome, night: int, report: dlm.RunResult, status: int | None) -> None:
    finished = {job.model for job in report.jobs if job.status == "pass"}
    red = {change.model: change for change in report.changes if change.verdict in ("regressed", "new-failure")}
    worse = {"stepping"} if STEP_BEGINS <= night <= STEP_ACCEPTED else set()
    if worse and "stepping" in red:
        outcome.step_since.add(int(red["stepping"].since.labels["build"]))
    elif worse and ("stepping" in finished or report.exit_status != 1):
        outcome.step_missed.append(night)

    if night >= DRIFT_BEGINS:
        worse.add("drifting")
        if "drifting" in red:
            outcome.drift_caught = outcome.drift_caught or night
        elif outcome.drift_caught and "drifting" in finished:
            outcome.drift_missed.append(night)

    if red.keys() - worse:
        outcome.false_alarms.append(night)
    if status is not None and not worse:
        outcome.sound_nights += 1
        if report.verdict == "undecided":
            outcome.undecided.append(night)
    if status not in (None, {"clear": 0, "not-clear": 1, "undecided": 4}[report.verdict]):
        outcome.wrong_statuses.append(night)


def _must_pass(step: str, folder: Path) -> None:
    if status := run_step(step, folder):
        raise RuntimeError(f"exit status {status} from: {step}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--noise", type=float, default=Scenario.noise, help="between nights")
    parser.add_argument("--step", type=float, default=Scenario.step)
    options = parser.parse_args()
    on_target = True
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            outcome = simulate(Path(folder), Scenario(seed, options.noise, options.step))
        print(f"seed {seed}: {outcome}", flush=True)
        on_target &= bool(outcome.drift_caught) and not outcome.step_missed and len(outcome.false_alarms) <= 1
    return 0 if on_target else 1


if __name__ == "__main__":
    raise SystemExit(main())
