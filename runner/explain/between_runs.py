"""What the records say of a job that was sound in one run and is not in a later one, and what to run next."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from runner.analysis.changes import Change, Difference
from runner.analysis.environments import differences, environment_of
from runner.analysis.metrics import launch_of
from runner.analysis.pairings import Result
from runner.explain.records import BetweenRuns
from runner.records import Run
from runner.reports.baselines import run_text
from runner.reports.changes import ChangeLine, difference_cells
from runner.reports.settling import accept_command, run_words
from runner.reports.text import quantity_text
from runner.reports.words import option_words
from runner.specs.base import RunInfo

_HOST_FACTS = ("host", "os", "kernel", "cpu", "gpu", "driver")
_ROUNDS = "10"


def between_runs(run: Run, change: Change, good: Result, bad: Result, repeat: str) -> BetweenRuns:
    """`good` is the last result without the change, and `bad` the first with it. `repeat` runs the job again."""
    line = ChangeLine(change)
    found = differences(environment_of(good.row, good.plan), environment_of(bad.row, bad.plan))
    # Labels only name the two runs, as the summary does.
    found = [difference for difference in found if not difference.name.startswith("label ")]
    old, new = good.row.job.release.name, bad.row.job.release.name
    if old != new:
        found.insert(0, Difference("release", old, new))
    before, after = (run_text(RunInfo(one.plan.run, one.plan.started, one.plan.labels)) for one in (good, bad))
    values = f"{line.before or 'absent'} to {line.after}" + (f" ({line.ratio})" if line.ratio else "")
    summary = (
        f"{line.subject} went from {values}. Run {before} was the last without that, and {after} the first with it."
    )
    first = bad.row.metrics.get(change.metric) if change.kind == "metric" else None
    if first and abs(first.value - (change.baseline or 0)) < abs(first.value - (change.candidate or 0)):
        summary += f" It had only {quantity_text(first.value, first.unit)} then: the trend shows when the rest came."
    if not found:
        summary += " No difference between the two was recorded: look at the data, and at files that the job reads."
    texts = tuple("{}: {} -> {}".format(*difference_cells(difference)) for difference in found)
    return BetweenRuns(
        good.plan.run, bad.plan.run, summary, texts, tuple(_steps(run, change, good, bad, found, repeat))
    )


def _steps(
    run: Run, change: Change, good: Result, bad: Result, found: Sequence[Difference], repeat: str
) -> Iterator[tuple[str, str]]:
    names = {difference.name for difference in found}
    _, *results = run_words(run.folder)
    old, new = good.row.job.release.name, bad.row.job.release.name
    launch = launch_of(good.row)
    if old != new:
        other = option_words("--image" if old == good.row.job.release.image else "--release", old)
        yield "To launch both releases in turn", _with_baseline_release(repeat, other, results)
    elif "image digest" in names and launch and launch.image_digest:
        other = option_words("--image", launch.image_digest)
        yield "To launch both images in turn", _with_baseline_release(repeat, other, results)

    again = shlex.join(["--rounds", _ROUNDS, *results, "--baseline", good.plan.run])
    if changed := [difference for difference in found if difference.name.startswith("env ")]:
        earlier = (option_words("--env", f"{one.name.removeprefix('env ')}={one.before}") for one in changed)
        yield "To try it with the earlier variables", f"{repeat} {shlex.join(sum(earlier, ()))} {again}"
    if any(one.startswith(("workload ", "setting ")) for one in names):
        yield "To try it with the suite's files as they were, check those out, and then", f"{repeat} {again}"
    elif any(one.startswith(("package ", "software ")) for one in names) and "image digest" not in names and old == new:
        yield "To try it with the earlier packages, install those, and then", f"{repeat} {again}"
    elif names.intersection(_HOST_FACTS):
        yield "To try it on a machine like the earlier one, run there", f"{repeat} {again}"
    elif not found:
        yield "To see whether it lasts", f"{repeat} {again}"

    if change.kind == "metric":
        words = ["dlm", "history", *option_words("--model", change.model), *option_words("--metric", change.metric)]
        yield "To see its trend", shlex.join([*words, *results])
    tags = option_words("--tags", change.candidate_job or change.model)
    yield "To accept it, if it is meant", accept_command(run.folder, *tags, "--reason", "WHY", merged=bool(run.reruns))


def _with_baseline_release(repeat: str, release: Sequence[str], results: Sequence[str]) -> str:
    """The first release that a command names is its baseline."""
    program, command, *words = shlex.split(repeat)
    if not {"--release", "--image"}.intersection(words):
        words += ["--release", "local"]
    # The models of `dlm check` come first, and must not be taken for an option's value.
    place = next(position for position, word in enumerate(words) if word.startswith("-"))
    return shlex.join([program, command, *words[:place], *release, *words[place:], "--rounds", _ROUNDS, *results])
