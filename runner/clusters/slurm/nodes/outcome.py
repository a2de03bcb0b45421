"""Make one attempt of what the nodes of a launch have left, and name the node that went wrong."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.clusters.slurm.nodes import files
from runner.clusters.slurm.nodes.steps import Step
from runner.kinds.registry import kind_of
from runner.records import OUTSIDE_ANY_TEST, SENSOR_METRICS, Attempt, CaseResult, Status, Verdict, without_point
from runner.results.log_causes import before_stop, error_line, log_detail
from runner.results.store import LOG
from runner.scheduling import verdicts
from runner.specs.job import Job
from runner.support.units import names_text

# How torchrun reports a worker that a signal killed. It sends TERM itself, and NCCL aborts one that lost its peer.
_KILLED_WORKER = re.compile(r"Signal \d+ \((SIG(?!TERM|ABRT)\w+)\) received by PID")
# How NCCL, Gloo and PyTorch's rendezvous say that another rank never came.
_GAVE_UP_WAITING = re.compile(
    r"Watchdog caught collective operation timeout|Timed out waiting \d+ms for \w+ operation"
    r"|Timed out after \d+ seconds waiting for clients|The client socket has timed out"
)
_MAX_QUOTED_LOGS = 2


def joined_attempt(job: Job, steps: Sequence[Step], blank: Attempt, folder: Path) -> Attempt:
    """`blank` has the launch's start and the first node's host."""
    wrong = sorted(
        (step for step in steps if _verdict_of(step).status not in (Status.PASS, Status.CANCELLED)), key=_blame
    )
    others = [step for step in steps if step not in wrong and step.attempt]
    verdict = kind_of(job).joined(job, [_verdict_of(step) for step in (*wrong, *others)])
    if wrong:
        verdict = replace(verdict, reason=_reason(wrong, steps), tests=(*verdict.tests, *_beside_tests(wrong, verdict)))
    if not all(step.attempt for step in steps) or any(step.lost_its_peer for step in wrong):
        verdict = _without_limited(job, verdict)
    verdict = verdicts.with_limits(job, verdict)
    attempts = [step.attempt for step in steps if step.attempt]
    remarks = {field: _remarks(getattr(verdict, field), steps, field) for field in ("notes", "warnings", "doubts")}
    verdict = replace(
        verdict,
        **remarks,
        workload=verdict.workload | {"nodes": str(len(steps)), "number of reporting nodes": _reporting(attempts)},
        details=verdict.details | {"nodes": node_details(steps)},
    )
    if len({attempt.image_digest for attempt in attempts if attempt.image_digest}) > 1:
        difference = "the nodes ran different images. Build once, with `dlm build --push`, and give --registry"
        verdict = replace(verdict, notes=(*verdict.notes, difference), doubts=(*verdict.doubts, difference))
    write_log([*(step for step in steps if step not in wrong), *reversed(wrong)], folder)
    shown = next((step.attempt for step in (*wrong, *others) if step.attempt), blank)
    return replace(
        shown,
        verdict=verdicts.fit_to_store(verdict),
        started=blank.started,
        host=blank.host,
        seconds=max((attempt.seconds for attempt in attempts), default=0.0),
        build_seconds=max((attempt.build_seconds for attempt in attempts), default=0.0),
        gpus=tuple(gpu for step in steps for gpu in files.leased_gpus(step.folder)),
    )


def _without_limited(job: Job, verdict: Verdict) -> Verdict:
    """A sum over some of the nodes neither keeps nor breaks a limit on the whole."""
    limited = {name for name, spec in job.metrics.items() if spec.has_limit}
    metrics = {name: one for name, one in verdict.metrics.items() if not {name, without_point(name)} & limited}
    return replace(verdict, metrics=metrics)


def _beside_tests(wrong: Sequence[Step], whole: Verdict) -> list[CaseResult]:
    """List a node's new failure among the others' failed tests, so that an xfail for those does not cover it."""
    faults = [
        f"on node {step.name}: {_verdict_of(step).reason}"
        for step in wrong
        if _is_new(step) and not any(test.status.is_red for test in _verdict_of(step).tests)
    ]
    has_failed_tests = any(test.status.is_red for test in whole.tests)
    return [CaseResult(OUTSIDE_ANY_TEST, Status.FAIL, "\n".join(faults))] if faults and has_failed_tests else []


def _is_new(step: Step) -> bool:
    return _verdict_of(step).status.is_red and not (step.fails_as_known or step.lost_its_peer)


def _reporting(attempts: Sequence[Attempt]) -> str:
    """How many nodes report each metric. Where that changes, so does the combined value, with nothing faster."""
    counts = Counter(name for attempt in attempts for name in attempt.verdict.metrics if name not in SENSOR_METRICS)
    return " or ".join(map(str, sorted(set(counts.values()))))


def node_details(steps: Sequence[Step]) -> list[dict[str, object]]:
    return [
        {
            "rank": step.rank,
            "name": step.name,
            "status": str(_verdict_of(step).status),
            "gpus": [gpu.index for gpu in files.leased_gpus(step.folder)],
            "log": f"{step.folder.name}/{LOG}",
        }
        for step in steps
    ]


def write_log(steps: Sequence[Step], folder: Path) -> None:
    """Write the job's log from the end of each node's."""
    with (folder / LOG).open("a", encoding="utf-8") as log:
        for step in steps:
            status = _verdict_of(step).status
            log.write(
                f"[dlm: node {step.name}, rank {step.rank}: {status}. Its whole log is {step.folder.name}/{LOG}]\n"
            )
            for text in (step.log_tail, step.output if step.loss else ""):
                if text:
                    log.write(f"{text.rstrip()}\n")


def _verdict_of(step: Step) -> Verdict:
    if step.attempt:
        return step.attempt.verdict
    return Verdict(Status.ERROR, step.loss, "cluster") if step.loss else Verdict(Status.CANCELLED)


def _blame(step: Step) -> tuple[object, ...]:
    """Sort the likeliest cause first: a new fault of a node's own, then a death, then by who fell silent."""
    verdict = _verdict_of(step)
    has_died = bool(step.loss) or verdict.status in (Status.CRASH, Status.OOM)
    is_cause = bool(_worker_signal(step)) or not (step.lost_its_peer or _gave_up_waiting(step))
    try:
        last_output = (step.folder / LOG).stat().st_mtime
    except OSError:
        last_output = -math.inf
    return not verdict.status.is_red, not is_cause, step.fails_as_known, not (has_died and is_cause), last_output


def _worker_signal(step: Step) -> str:
    found = _KILLED_WORKER.search(step.log_tail)
    return found[1] if found else ""


def _gave_up_waiting(step: Step) -> str:
    found = _GAVE_UP_WAITING.search(step.log_tail)
    return found[0] if found else ""


def _reason(wrong: Sequence[Step], steps: Sequence[Step]) -> str:
    first, verdict = wrong[0], _verdict_of(wrong[0])
    later = [step for step in wrong[1:] if _verdict_of(step).status.is_red]
    what = verdict.reason.rstrip(".:")
    if verdict.status is Status.FAIL and (signal_name := _worker_signal(first)):
        what = f"a worker was killed by {signal_name}, and the script {what}"
    waiting = [step.name for step in steps if _verdict_of(step).status is Status.TIMEOUT]
    stopped = {step.name: step for step in steps if _verdict_of(step).status is Status.CANCELLED}
    if verdict.status is Status.TIMEOUT and len(waiting) > 1:
        # Ranks wait for each other, so from outside the one that hangs looks like the rest.
        parts = [f"{names_text(waiting)} did not finish; the log of {first.name} ends first: {what}"]
        errors = ((step, error_line(before_stop(step.log_tail))) for step in later if step.name in waiting)
        parts += [f"the log of {step.name} has {line}" for step, line in errors if line][:1]
        later = [step for step in later if step.name not in waiting]
    elif (words := _gave_up_waiting(first)) and stopped:
        still = names_text(list(stopped))
        parts = [f"{first.name} gave up waiting for the other ranks ({words}), while {still} still ran"]
        details = ((name, log_detail(step.log_tail, was_stopped=True)) for name, step in stopped.items())
        parts += [f"on {name}: {detail}" for name, detail in details if detail][:_MAX_QUOTED_LOGS]
    else:
        parts = [f"on node {first.name} (rank {first.rank}): {what}"]
    if later:
        parts.append(f"{names_text([step.name for step in later])} went wrong too")
    if stopped:
        parts.append(f"dlm stopped {names_text(list(stopped))}")
    return "; ".join(parts)


def _remarks(joined: Sequence[str], steps: Sequence[Step], field: str) -> tuple[str, ...]:
    """Collect the nodes' remarks. One that only some of them make gets their names."""
    heard = [step for step in steps if step.attempt]
    makers: dict[str, list[str]] = {text: [] for text in joined}
    for step in heard:
        for text in getattr(_verdict_of(step), field):
            makers.setdefault(text, []).append(step.name)
    return tuple(
        text if len(names) in (0, len(heard)) else f"on {names_text(names)}: {text}" for text, names in makers.items()
    )
