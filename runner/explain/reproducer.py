"""Write the folder for a bug report."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.explain.experiments import Experiment, OutOfTime
from runner.explain.logs import log_ends
from runner.explain.records import ConfirmedCase, Explanation, Notes
from runner.explain.rendering import bug_report
from runner.explain.settings import with_settings
from runner.records import SCHEMA
from runner.specs.base import variant_text
from runner.specs.job import Job
from runner.suite.jobs import on_release
from runner.support import outlet
from runner.support.files import remove_tree


def write_reproducer(
    folder: Path, confirmed: ConfirmedCase, notes: Sequence[Notes], explanation: Explanation
) -> Explanation:
    """Write the folder, and return the explanation with its path and its command.

    Where no search reduced the job, the command is the one that repeats the whole job.
    """
    remove_tree(folder)
    folder.mkdir(parents=True)
    shown, command, remarks = confirmed.confirmation, confirmed.case.repeat_command, []
    before = confirmed.experiments.launches
    reduced = next((each.reduced for each in notes if each.reduced), None)
    if reduced:
        exported = reduced.export(folder)
        shown, command, remarks = exported.experiment, exported.command, list(exported.remarks)
        with suppress(OutOfTime):
            for remark in _try_reproducer(exported.job, confirmed, notes):
                remarks.append(remark)
    elif command:
        remarks = ["Run it where the run was started."]
    explanation = dataclasses.replace(
        explanation,
        findings=tuple(replace(finding, reproducer=str(folder)) for finding in explanation.findings),
        launches=explanation.launches + confirmed.experiments.launches - before,
        reproducer=str(folder),
        command=command,
    )
    if log := log_ends(shown.log):
        (folder / "log.txt").write_bytes(outlet.encoded(log))
    environment = _environment(shown)
    (folder / "environment.json").write_bytes(msgspec.json.format(outlet.as_json(environment)) + b"\n")
    (folder / "README.md").write_bytes(outlet.encoded(bug_report(explanation, shown.attempt, remarks)))
    return explanation


def _try_reproducer(job: Job, confirmed: ConfirmedCase, notes: Sequence[Notes]) -> Iterator[str]:
    """Run the folder as its reader would, and yield a remark on each launch."""
    confirmed.experiments.begin_turn(1.0)
    jobs = {f"on {job.release.name}": job}
    for each in notes:
        if each.last_good:
            jobs[f"on {each.last_good.name}"] = on_release(job, each.last_good)
        if each.cure:
            jobs[f"with {variant_text(each.cure)}"] = with_settings(job, each.cure, confirmed.toggles)
    for title, tried in jobs.items():
        yield f"Tried {title}: {confirmed.experiments.run(tried, f'the reproducer {title}').outcome}"


def _environment(experiment: Experiment) -> dict[str, object]:
    attempt = experiment.attempt
    return {
        "schema": SCHEMA,
        "release": experiment.job.release.name,
        "image": attempt.image,
        "image_digest": attempt.image_digest,
        "software": attempt.verdict.software,
        "packages": attempt.packages,
        "gpus": attempt.gpus,
        "host": attempt.host,
    }
