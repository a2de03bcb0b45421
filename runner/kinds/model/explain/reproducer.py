"""Write the folder for a bug report."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from runner.assets.sources import obtain
from runner.explain.experiments import Experiment, OutOfTime
from runner.explain.inquiry import ConfirmedCase, Explanation, Notes
from runner.explain.logs import log_ends
from runner.explain.rendering import bug_report
from runner.explain.settings import with_settings
from runner.kinds.model.explain.check_command import TABLE_FILE, check_command, is_portable
from runner.kinds.model.kind import model_of
from runner.specs.base import variant_text
from runner.specs.job import Job
from runner.suite.jobs import on_release
from runner.support.files import remove_tree

if TYPE_CHECKING:
    from runner.kinds.model.explain.subgraphs import FailingSubgraph


def write_reproducer(
    folder: Path, inquiry: ConfirmedCase, notes: Sequence[Notes], explanation: Explanation
) -> Explanation:
    """Where no model could be cut out, the command is the one that repeats the job."""
    remove_tree(folder)
    folder.mkdir(parents=True)
    shown, command, remarks = inquiry.confirmation, inquiry.case.repeat_command, []
    before = inquiry.lab.launches
    if specimen := next((each.specimen for each in notes if each.specimen), None):
        shown, job = specimen.sighting.experiment, _export(specimen, inquiry, folder)
        command = check_command(job, shown.attempt)
        remarks = ["Run it in this folder."]
        if not is_portable(job, shown.attempt):
            remarks.append("dlm must be installed beside the packages that environment.json lists.")
        with suppress(OutOfTime):
            for remark in _trials(job, inquiry, notes):
                remarks.append(remark)
    elif command:
        remarks = ["Run it where the run was started."]
    explanation = dataclasses.replace(
        explanation,
        findings=tuple(replace(finding, reproducer=str(folder)) for finding in explanation.findings),
        launches=explanation.launches + inquiry.lab.launches - before,
        reproducer=str(folder),
        command=command,
    )
    if log := log_ends(shown.log):
        (folder / "log.txt").write_text(log, encoding="utf-8")
    environment = _environment(shown)
    (folder / "environment.json").write_bytes(msgspec.json.format(msgspec.json.encode(environment)) + b"\n")
    (folder / "README.md").write_text(bug_report(explanation, shown.attempt, remarks), encoding="utf-8")
    return explanation


def _export(specimen: FailingSubgraph, inquiry: ConfirmedCase, folder: Path) -> Job:
    if table := model_of(inquiry.job).engine.calibration_table:
        shutil.copyfile(obtain(table), folder / TABLE_FILE)
    return specimen.workshop.export(specimen.cut, folder)


def _trials(job: Job, inquiry: ConfirmedCase, notes: Sequence[Notes]) -> Iterator[str]:
    """The folder is run as its reader would run it."""
    inquiry.lab.begin_turn(1.0)
    trials = {f"on {job.release.name}": job}
    for each in notes:
        if each.last_good:
            trials[f"on {each.last_good.name}"] = on_release(job, each.last_good)
        if each.cure:
            trials[f"with {variant_text(each.cure)}"] = with_settings(job, each.cure, inquiry.toggles)
    for title, trial in trials.items():
        yield f"Tried {title}: {inquiry.lab.run(trial, f'the reproducer {title}').outcome}"


def _environment(experiment: Experiment) -> dict[str, object]:
    attempt = experiment.attempt
    return {
        "schema": 1,
        "release": experiment.job.release.name,
        "image": attempt.image,
        "image_digest": attempt.image_digest,
        "software": attempt.verdict.software,
        "packages": attempt.packages,
        "gpus": attempt.gpus,
        "host": attempt.host,
    }
