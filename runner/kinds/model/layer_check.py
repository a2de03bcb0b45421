"""A job's check layer by layer: its probe, and what the first launch that ran it showed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runner.accuracy.graph.model_files import gathered, weight_paths
from runner.accuracy.layers import info
from runner.accuracy.layers.cached import CachedProbe, prepare_probe
from runner.accuracy.layers.info import ProbeRequest
from runner.accuracy.reference.cached import CachedReference
from runner.errors import SetupError
from runner.kinds.model.edge_cases import shape_option
from runner.kinds.model.habits import kernel_habits, sums_in_fp16
from runner.kinds.model.layer_findings import LayerFindings
from runner.kinds.model.log_causes import has_cause_in_log, with_causes_from
from runner.kinds.model.outputs import UnreadableOutputs, read_message, read_values, size_limit_beside
from runner.kinds.work import LaunchContext
from runner.results.store import LOG
from runner.specs.model import ModelSpec, Precision
from runner.support.files import read_tail
from runner.worker import protocol
from runner.worker.protocol import Probe, Response
from runner.worker.values import Values


@dataclass
class LayerCheck:
    """It serves every round and try of a job. Once it has findings, no launch runs the probe again."""

    probe: CachedProbe | None = None
    model: Path = Path()
    """The probe's file, with any external weights beside it."""
    group: int = 0
    """The group of samples that it was made from."""
    converted_to: Precision | None = None
    timeout_s: float = 0
    findings: LayerFindings | None = None

    def for_worker(self, context: LaunchContext) -> Probe | None:
        """Mount the probe and its inputs, but not its expected results, where this launch is to run it."""
        if self.findings or not self.probe:
            return None
        plan, folder = self.probe.plan, self.probe.folder
        inputs = context.mount(folder / info.INPUTS_FOLDER, at="/dlm/layers")
        return Probe(
            context.mount(self.model, at=f"/dlm/model/{info.PROBE_FILE}"),
            tuple(layer.output for layer in plan.layers),
            plan.output_ranks,
            tuple(f"{inputs}/{Path(info.input_file(sample)).name}" for sample in range(plan.samples)),
            tuple(context.runtime.python),
        )

    def judge(self, context: LaunchContext, response: Response) -> LayerFindings:
        """Return the job's findings, given a launch whose worker finished."""
        if self.findings is None:
            try:
                self.findings = self._findings_in(context, response)
            except UnreadableOutputs as error:
                return LayerFindings(problem=str(error))
            except SetupError as error:
                return LayerFindings(problem=f"some layers differ, and on a closer look at them {error.cause}")
        return self.findings

    def _findings_in(self, context: LaunchContext, response: Response) -> LayerFindings:
        assert self.probe
        answer = read_message(context.out, f"{protocol.PROBE_FOLDER}/{protocol.RESPONSE_FILE}", Response)
        if has_cause_in_log(answer):
            answer = with_causes_from(read_tail(context.folder / LOG), answer)
        if problem := _problem_of(answer, response, self.probe.plan.samples):
            return LayerFindings(problem=problem)
        actual = partial(self._results, context.out, protocol.output_file)
        exact = partial(self._results, context.out, protocol.exact_file) if answer.exact_written else None
        habits = (*kernel_habits(response), *sums_in_fp16(response))
        found = self.probe.findings(actual, exact, self.converted_to, habits, timeout_s=self.timeout_s)
        return LayerFindings(self.probe.plan.layers, found, self.group, has_fast_math=bool(answer.fast_math))

    def _results(self, out: Path, file_name: Callable[[int, int], str], sample: int) -> Values:
        assert self.probe
        limit_bytes = size_limit_beside(self.probe.folder / info.expected_file(sample))
        return read_values(out, f"{protocol.PROBE_FOLDER}/{file_name(0, sample)}", limit_bytes)


def prepare_layer_check(
    spec: ModelSpec, model: Path, prepared: CachedReference, custom_ops: tuple[str, ...], timeout_s: float
) -> LayerCheck | None:
    """Return the check of a job that has one. `spec` has the precision that the engine converts to."""
    facts = prepared.facts
    if not (facts.needs_layer_check if spec.layers is None else spec.layers):
        return None
    if spec.format != "onnx":
        return _unavailable("a TensorFlow graph cannot be cut")
    if option := shape_option(spec):
        return _unavailable(f"the option {option} ties the engine to the whole model")
    numbers = [number for number, group in enumerate(facts.groups) if not group.problem][::-1]
    if not numbers:
        return _unavailable("the model has no reference")
    files = tuple(
        tuple(str(prepared.path("inputs", number, sample)) for sample in range(facts.groups[number].samples))
        for number in numbers
    )
    request = ProbeRequest(str(model), files, tuple(facts.outputs), custom_ops, has_size_limit=not spec.layers)
    try:
        probe = prepare_probe(request, prepared.folder, timeout_s=timeout_s)
        if probe.plan.problem:
            return _unavailable(probe.plan.problem)
        file = probe.folder / info.PROBE_FILE
        if facts.weights:
            file = gathered({info.PROBE_FILE: file, **weight_paths(model, facts.weights)}) / info.PROBE_FILE
    except SetupError as error:
        return _unavailable(error.cause)
    return LayerCheck(probe, file, numbers[probe.plan.group], spec.engine.precision, timeout_s)


def _unavailable(problem: str) -> LayerCheck:
    return LayerCheck(findings=LayerFindings(problem=problem))


def _problem_of(answer: Response, response: Response, samples: int) -> str:
    """Say why the probe's worker left no results, or nothing where it did."""
    if failure := answer.failure or next((group.failure for group in answer.groups if group.failure), None):
        return f"the engine cannot run the model when it is cut into layers: {failure.message.rstrip('.')}"
    if not answer.groups or answer.groups[0].outputs_written < samples:
        return f"the run of the layers {response.probe_ending or 'left no results'}"
    if answer.software.get("provider") != response.software.get("provider"):
        return f"{response.software.get('provider')} took none of the layers"
    return ""
