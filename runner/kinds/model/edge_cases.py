"""Judge the untimed samples of other shapes and values, and keep what they showed for the job's later rounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from runner.accuracy.model_info import InputGroup, ModelInfo
from runner.kinds.model.outputs import Outputs, summary
from runner.kinds.model.values import ValueJudge, ValueVerdict
from runner.records import Status
from runner.specs.model import ModelSpec, Tolerance
from runner.worker.protocol import Failure, GroupResult, Response

FAILED_EDGE_CASE = "edge_case_failed"
"""The key in a verdict's details of the name of the first edge case that went wrong, or that the worker died in."""
_SWITCH = "--edge-cases off, or `edge_cases: off` in a suite, leaves such samples out"
# With one of these in an option, the engine is built for the timed shapes alone, or saves what it compiled last.
_SHAPE_OPTIONS = ("shapeInformation", "trt_profile_", "reshape_input", "compiled_model", "cuda_graph", "hip_graph")


@dataclass(frozen=True)
class EdgeFindings:
    """What a launch's edge cases showed."""

    wrong: tuple[tuple[InputGroup, ValueVerdict], ...] = ()
    passed: tuple[InputGroup, ...] = ()
    unchecked: tuple[str, ...] = ()
    """A sentence for each case that has no result on this engine."""

    def applied_to(self, timed: ValueVerdict, info: ModelInfo) -> ValueVerdict:
        """Return the job's outcome, given that of its timed samples, whose own failure comes first."""
        if timed.status not in (Status.PASS, Status.INCONCLUSIVE):
            return timed
        if self.wrong:
            (group, first), *others = sorted(self.wrong, key=lambda both: -both[1].status.severity)
            also = f" (and with {', and with '.join(other.purpose for other, _ in others)})" if others else ""
            reason = f"on {edge_case_text(group)}{also}: {first.reason}"
            return ValueVerdict(first.status, reason, first.phase, bare_reason=first.reason)
        needed = [group for group in info.edge_groups if group.is_only_evidence]
        if timed.status is Status.PASS and needed and not any(group in self.passed for group in needed):
            reason = f"only {edge_case_text(needed[0])} changes any output, and it was not checked"
            return ValueVerdict(Status.INCONCLUSIVE, reason)
        return timed


@dataclass
class EdgeMemory:
    """What an earlier launch of the job found, if none of its edge cases was wrong. They are then not run again.

    A wrong one is run in every round and try, so that none of those can pass without it.
    """

    findings: EdgeFindings | None = None


def edge_case_text(group: InputGroup) -> str:
    return f"the edge case with {group.purpose}"


def coverage_notes(spec: ModelSpec, info: ModelInfo) -> tuple[str, ...]:
    """Say what the edge cases leave out, on any engine."""
    if spec.edge_cases and not (info.edge_groups or info.edge_notes):
        return (
            "there are no edge cases: no generated input has an open axis, or values that the graph treats specially",
        )
    return info.edge_notes


def blocking_option(spec: ModelSpec, info: ModelInfo, group: InputGroup) -> str:
    """Return the engine's option that rules out an edge case's shapes, or nothing."""
    if any(group.shapes == timed.shapes for timed in info.groups):
        return ""
    return shape_option(spec)


def shape_option(spec: ModelSpec) -> str:
    """Return an option that ties the engine to one model and its timed shapes, or nothing."""
    options = (*spec.engine.compile_args, *spec.engine.provider_options)
    return next((option for option in options if any(word in option for word in _SHAPE_OPTIONS)), "")


class EdgeJudge:
    def __init__(
        self,
        outputs: Outputs,
        judge_for: Callable[[Outputs], ValueJudge],
        failed: Callable[[Failure], ValueVerdict],
    ) -> None:
        """`failed` words a failure that the worker reported."""
        # Only the host's reference is known to be stable on these samples.
        self._spec = replace(outputs.spec, reference_provider=None)
        self._outputs = dataclasses.replace(outputs, spec=self._spec)
        self._info = outputs.prepared.facts
        self._judge_for = judge_for
        self._failed = failed

    def findings(self, response: Response) -> EdgeFindings:
        """Judge the edge cases of a worker that finished. Raises `UnreadableOutputs`."""
        results = {result.name: result for result in response.edge_cases}
        wrong, passed, unchecked = [], [], []
        for number, group in enumerate(self._info.edge_groups, start=len(self._info.groups)):
            outcome = self._outcome(number, group, results.get(group.name))
            if outcome.status is Status.PASS:
                passed.append(group)
            elif outcome.status in (Status.FAIL, Status.ERROR):
                wrong.append((group, outcome))
            else:
                unchecked.append(f"{edge_case_text(group)} was not checked: {outcome.reason}")
        return EdgeFindings(tuple(wrong), tuple(passed), tuple(unchecked))

    def _outcome(self, number: int, group: InputGroup, result: GroupResult | None) -> ValueVerdict:
        if option := blocking_option(self._spec, self._info, group):
            return ValueVerdict(Status.SKIPPED, f"the option {option} ties the engine to the timed shapes")
        if result is None:
            return ValueVerdict(Status.SKIPPED, "the worker did not run it")
        if result.failure:
            outcome = self._failed(result.failure)
            is_red = outcome.status in (Status.FAIL, Status.ERROR)
            return dataclasses.replace(outcome, reason=f"{outcome.reason}. {_SWITCH}") if is_red else outcome
        if result.outputs_written < group.samples:
            return ValueVerdict(Status.SKIPPED, "too little of the job's timeout was left")
        return self._compared(number, group)

    def _compared(self, number: int, group: InputGroup) -> ValueVerdict:
        results = self._outputs.compare(number)
        statuses = {result.status for result in results}
        if Status.FAIL not in statuses:
            if overruled := self._judge_for(self._outputs).overruled(number, group, results):
                return overruled
            # An output that decides nothing here, such as a random one, takes nothing from those that do.
            return ValueVerdict(Status.PASS) if Status.PASS in statuses else ValueVerdict(*summary(results))
        if self._is_within_rounding(number):
            return ValueVerdict(Status.PASS)
        return self._judge_for(self._outputs).judge(number, group)

    def _is_within_rounding(self, number: int) -> bool:
        """Whether only the user's tolerance is missed. That was set for ordinary values, which round less."""
        default = replace(self._spec, tolerance=Tolerance(), output_tolerances={}, argmax=False)
        if default == self._spec:
            return False
        results = dataclasses.replace(self._outputs, spec=default).compare(number)
        return all(result.status is not Status.FAIL for result in results)
