"""What a launch of the worker shows apart from its outputs: how it failed or died, and which build it ran."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from runner.accuracy.model_info import ModelInfo
from runner.accuracy.reference.cached import reference_version
from runner.accuracy.unsupported import with_culprit
from runner.kinds.model.engine_choice import engine_name
from runner.kinds.model.log_causes import has_cause_in_log, with_causes_from
from runner.kinds.model.outputs import read_message
from runner.kinds.model.values import ValueVerdict
from runner.kinds.work import LaunchContext
from runner.records import Phase, Status
from runner.results.log_causes import known_cause, relevant_lines
from runner.results.store import LOG
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support.files import read_tail
from runner.support.processes import Ending
from runner.worker import protocol
from runner.worker.protocol import Failure, Progress, Response

SAME_BUILD = "the reference is the same build of onnxruntime, with optimisations off"

_DOING = {
    "parse": "parsing",
    "compile": "compiling",
    **dict.fromkeys(("run", "timing", "profile"), "running"),
    "load": "running under load",
}


def read_answers(context: LaunchContext) -> tuple[Response, Progress]:
    """Read the worker's response, with the causes that only its log has. Raises `UnreadableOutputs`."""
    response = read_message(context.out, protocol.RESPONSE_FILE, Response)
    progress = read_message(context.out, protocol.PROGRESS_FILE, Progress)
    if has_cause_in_log(response):
        response = with_causes_from(read_tail(context.folder / LOG), response)
    return response, progress


def failure_outcome(job: Job, failure: Failure, info: ModelInfo | None = None) -> ValueVerdict:
    """Turn a failure that the worker reported into an outcome, with what the host can add to its message."""
    status, message = Status(failure.kind), failure.message.rstrip(".")
    # In these phases the cause is a setting or the provider's rule, and no node is to blame.
    if status is Status.UNSUPPORTED and failure.phase in (Phase.START, "profile"):
        return ValueVerdict(status, message, failure.phase)
    if status is Status.UNSUPPORTED and info:
        message = with_culprit(message, info)
    if status is not Status.ERROR and failure.phase in _DOING:
        message = f"{_DOING[failure.phase]} failed: {message}"
    is_optional_engine = engine_name(job) in ("migraphx", "onnx-mlir")
    if failure.phase == Phase.START and is_optional_engine and not failure.has_remedy:
        message += ". Choose a release that has it, or use --engine ort"
    return ValueVerdict(status, message, failure.phase)


def cut_short(context: LaunchContext, progress: Progress, ending: Ending, group: str = "") -> ValueVerdict:
    """Return the outcome of a worker that crashed, was killed, or exited without an answer."""
    phase = f"the {progress.phase} phase at {group}" if group else progress.phase
    if ending.timed_out or ending.out_of_memory:
        return ValueVerdict(Status.OOM if ending.out_of_memory else Status.TIMEOUT, "", phase)
    log = read_tail(context.folder / LOG)
    detail = "".join(relevant_lines(log, 1)).rstrip(".")
    if ending.died:
        return ValueVerdict(Status.CRASH, detail, phase)
    where = phase if group else f"the {phase} phase"
    reason = f"the worker {ending} in {where}"
    if detail:
        reason += f": {detail}"
    if cause := known_cause(log):
        reason += f". {cause.remedy}"
    return ValueVerdict(Status.ERROR if progress.phase == Phase.START else Status.CRASH, reason, phase)


def is_reference_build(runtime: Runtime, software: Mapping[str, str]) -> bool:
    """Whether the engine is the very onnxruntime that makes the reference."""
    is_own = not runtime.in_container and runtime.python[:1] == (sys.executable,)
    has_version = f"onnxruntime {software.get('onnxruntime')}" == reference_version()
    is_same = is_own or (has_version and software.get("provider") == protocol.CPU_PROVIDER)
    return software.get("engine") == "ort" and is_same
