"""What happens to a job on any cluster: before it is submitted, on its node, and when it cannot run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from runner.errors import DlmError, Interrupted
from runner.kinds.registry import kind_of
from runner.records import Phase, Status, Verdict
from runner.results.rounds import Rounds
from runner.results.rows import planned_rounds
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import Refusal, refusal_for
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support import apptainer


def jobs_to_submit(folder: RunFolder, launcher: Launcher) -> list[Job]:
    """Download the files of the unfinished jobs, since the nodes may be offline, and return those jobs.

    A job that is skipped, or whose download fails, gets its record here and is left out.
    """
    jobs = []
    for job in folder.plan.jobs:
        if _open_round(folder, launcher, job) is None:
            continue
        refusal = _download(launcher, job)
        if refusal:
            give_up(folder, launcher, job, refusal)
        else:
            jobs.append(job)
    return jobs


def _download(launcher: Launcher, job: Job) -> Refusal | None:
    if job.skip_reason:
        return Refusal(Verdict(Status.SKIPPED, job.skip_reason))
    try:
        if not job.in_container and not job.release.python:
            launcher.runtime(job)
        elif job.executor == "apptainer" and apptainer.is_installed():
            launcher.runtime(job)  # its image is a file in the shared cache
        kind_of(job).fetch(job)
    except Interrupted:
        raise
    except Exception as error:
        return refusal_for(error, "download")
    return None


def prepare_jobs(folder: RunFolder, launcher: Launcher, jobs: Sequence[Job]) -> None:
    """Fill the shared cache. No image is built: only the node that gets the job knows whether its GPUs suit it."""
    for job in jobs:
        try:
            runtime = Runtime(job.executor, env=job.release.env) if job.in_container else launcher.runtime(job)
        except (DlmError, OSError):  # it may still work on the node that gets the job
            continue
        try:
            kind_of(job).prepare(replace(job, gpus=0), runtime)
        except Interrupted:
            raise
        except Exception as error:
            give_up(folder, launcher, job, refusal_for(error, Phase.PREPARE))


def give_up(folder: RunFolder, launcher: Launcher, job: Job, refusal: Refusal) -> None:
    """Record why an unfinished job will not be launched. A finished job is left alone."""
    round_number = _open_round(folder, launcher, job)
    if round_number is None:
        return
    if cut_off := folder.unrecorded_attempt(job.id):
        round_number, number = cut_off
    else:
        number = folder.next_number(job.id, round_number)
    attempt = launcher.refuse(job, refusal, folder.attempt_folder(job.id, round_number, number))
    with suppress(FileExistsError):  # the task got there first
        folder.record(replace(attempt, round=round_number, number=number))


def _open_round(folder: RunFolder, launcher: Launcher, job: Job) -> int | None:
    schedule, earlier = launcher.schedule, folder.plan.schedule.retries
    rounds = Rounds(job, folder.attempts(job.id), schedule.retries, earlier_retries=earlier)
    return rounds.next_round(planned_rounds(schedule))
