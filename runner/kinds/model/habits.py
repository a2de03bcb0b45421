"""Hold outputs that miss ONNX's reference against second references, which reproduce an engine's known habits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from runner.accuracy.model_info import DEQUANTIZED_WEIGHTS, Habit, HabitName, ModelInfo
from runner.accuracy.reference.cached import CachedReference
from runner.accuracy.tolerance.compare import worst_status
from runner.errors import SetupError
from runner.kinds.model.outputs import Outputs
from runner.records import OutputResult, Status
from runner.worker.capabilities import NEWEST_QDQ_RULES, QdqRules, qdq_rules, version_of
from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER, OPENVINO_PROVIDER, WEBGPU_PROVIDER
from runner.worker.protocol import Response

SecondReference = Callable[[Habit], CachedReference]
"""Makes one, or takes it from the cache. Raises `SetupError`."""

_WITH_CLAMPS = "matched the reference that clamps at each quantizer, as ONNX defines"
SATURATION = (
    "This CPU has no VNNI, so onnxruntime's int8 kernels saturate on weights of 8 bits, as this model has; "
    "exact kernels run it correctly. "
    "Quantize it with reduce_range, or set the session option session.x64quantprecision=1"
)
FP16_SUMS = (
    "The error is of the size that products give whose sums are kept in fp16, as WebGPU's are. "
    "Keep MatMul and Conv in fp32 (to_fp16.py --keep) to see whether that is all"
)


@dataclass(frozen=True)
class Design:
    """A habit that an engine has on purpose, so that outputs which show it still pass."""

    reference: str
    """How its reference differs."""
    why: str

    @property
    def note(self) -> str:
        return f"matched the reference {self.reference}: {self.why}"


_DROPPED_CLAMPS = Design(
    "without clamps",
    "by design, MIGraphX drops each quantizer that feeds no int8 kernel, so values beyond its range pass through",
)
DESIGNS: dict[HabitName, Design] = {
    "even-weights": Design(
        "with even weights",
        "by design, OpenVINO drops the weights' lowest bit on a CPU without VNNI. "
        "To keep it, use a CPU with VNNI, or quantize the activations as uint8",
    ),
    "int8-activations": Design(
        "with 8-bit activations",
        "by design, MatMulNBits rounds its activations at accuracy level 4. To keep them, set that node's "
        "accuracy_level to 1, or where onnxruntime makes the node, session.qdq_matmulnbits_accuracy_level=1",
    ),
    "rounded-bias": Design(
        "with an integer bias",
        "by design, an int8 kernel rounds a float bias to the scale of its sums. Quantize the bias in the model",
    ),
    "rounded-weights": Design(
        "with 8-bit weights",
        "by design, onnxruntime quantizes the float weights of a product between quantizers. "
        "To keep them, set the session option session.disable_quant_qdq=1",
    ),
    "floored-softmax": Design(
        "with a whole number of steps for a probability of 1",
        "by design, onnxruntime's QLinearSoftmax rounds that number down, so probabilities may be 0.4% low. "
        "To avoid that, leave Softmax unquantized",
    ),
}
"""The habits of single kernels."""


@dataclass(frozen=True)
class Recognition:
    """What the second references showed of outputs that missed the first."""

    cause: str = ""
    """A sentence for the reason of a row that stays red."""
    is_explained: bool = False
    design: Design | None = None
    results: tuple[OutputResult, ...] = ()
    """Against the reference of that design, which a sound engine may match instead of the first. None of them fails."""

    @classmethod
    def by_design(cls, design: Design, results: tuple[OutputResult, ...]) -> Recognition:
        return cls(f"The engine runs this model as it is designed to, since it {design.note}", True, design, results)


def first_reference_notes(info: ModelInfo, response: Response) -> list[str]:
    """Say that a row matched the first reference, where it could have matched a second."""
    return [_WITH_CLAMPS] if info.qdq_pairs and gpu_qdq_rules(response) else []


def gpu_qdq_rules(response: Response) -> QdqRules | None:
    """Return the QDQ rules of the MIGraphX that ran, or None where its GPU target did not do the work."""
    software = response.software
    if software.get("provider") != MIGRAPHX_PROVIDER and software.get("target") != "gpu":
        return None
    version = version_of(software.get("migraphx", ""))
    return qdq_rules(version) if version else NEWEST_QDQ_RULES


def undoes_int8(rules: QdqRules, response: Response) -> bool:
    return rules.conversion_undoes_int8 and response.converted_to in (("fp16",), ("bf16",))


def kernel_habits(response: Response) -> tuple[Habit, ...]:
    """Return the habits that this engine's products may have by design. A guess would excuse a fault like them."""
    software = response.software
    if software.get("engine") != "ort":
        return Habit("rounded-bias"), Habit("int8-activations")
    habits = [Habit("rounded-bias"), Habit("int8-activations", (DEQUANTIZED_WEIGHTS,))]
    if software.get("provider") == OPENVINO_PROVIDER:
        habits.append(Habit("even-weights"))
    return (*habits, Habit("rounded-weights"), Habit("floored-softmax"))


def sums_in_fp16(response: Response) -> tuple[Habit, ...]:
    """Return that habit where the engine is known to have it."""
    return (Habit("fp16-sums"),) if response.software.get("provider") == WEBGPU_PROVIDER else ()


def recognise(
    outputs: Outputs,
    group: int,
    missed: Sequence[OutputResult],
    response: Response,
    second_reference: SecondReference,
    in_layers: tuple[Habit, ...] | None = None,
) -> Recognition:
    """Compare a group's wrong outputs with the references that have this engine's known habits.

    `missed` are the results against the first. `in_layers` are the habits that the check layer by layer found, where
    it was made.
    """
    info = outputs.prepared.facts
    undecided: list[Recognition] = []

    def results_with(habit: Habit, design: Design | None = None) -> tuple[OutputResult, ...]:
        """Return the results against the reference with a habit, or nothing unless they all pass."""
        results = tuple(outputs.against(second_reference(habit)).compare(group))
        status = worst_status(result.status for result in results)
        if design and status is Status.INCONCLUSIVE and _is_far_nearer(results, missed):
            cause = f"The outputs are far nearer to the reference {design.reference}, which decides nothing"
            undecided.append(Recognition(cause, design=design, results=results))
        return results if status is Status.PASS else ()

    try:
        for habit in _likely_habits(info, response, in_layers):
            if results := results_with(habit, DESIGNS[habit.name]):
                return Recognition.by_design(DESIGNS[habit.name], results)
        if (rules := gpu_qdq_rules(response)) and info.qdq_pairs:
            habits = [Habit("dropped-clamps", rules.takes, rules.reuses_quantized, not undoes_int8(rules, response))]
            if _may_be_optimised(outputs, response):
                habits.append(replace(habits[0], after_optimiser=True))
            for habit in habits:
                if results := results_with(habit, _DROPPED_CLAMPS):
                    return Recognition.by_design(_DROPPED_CLAMPS, results)
                if info.relu_quantizers and results_with(replace(habit, name="lost-relus")):
                    return Recognition(_lost_relu(info), is_explained=True)
            otherwise = Recognition("It also misses the reference without the clamps that MIGraphX drops by design")
            return next(iter(undecided), otherwise)
        is_fp16 = any(properties.precision == "fp16" for properties in info.outputs.values())
        if is_fp16 and any(map(results_with, sums_in_fp16(response))):
            return Recognition(FP16_SUMS)
    except SetupError as error:
        return Recognition(f"The reference with this engine's known habits could not be made: {error.cause}")
    return next(iter(undecided), Recognition())


def _is_far_nearer(results: Sequence[OutputResult], missed: Sequence[OutputResult]) -> bool:
    """Whether a habit accounts for most of each failure. Any fault could hide in a reference that is merely noisy."""
    errors = {each.name: each.rms_error or 0 for each in missed if each.status is Status.FAIL}
    undecided = (each for each in results if each.status is not Status.PASS and each.name in errors)
    return all(each.rms_error is not None and each.rms_error < errors[each.name] / 4 for each in undecided)


def _may_be_optimised(outputs: Outputs, response: Response) -> bool:
    """Whether the provider got the graph after onnxruntime's optimiser, in a form that the host can reproduce.

    It cannot for a model in 16 bits, which its own optimiser would widen for the CPU.
    """
    is_wide = all(properties.half == "fp32" for properties in outputs.prepared.facts.outputs.values())
    is_provider = response.software.get("provider") == MIGRAPHX_PROVIDER
    return is_provider and is_wide and outputs.spec.engine.optimization != "off"


def _lost_relu(info: ModelInfo) -> str:
    return (
        "MIGraphX dropped a clamp that stood for a ReLU or a Clip: the outputs match a reference without it. "
        f"The model has {len(info.relu_quantizers)} such quantizers, the first being '{info.relu_quantizers[0]}'. "
        "Quantize with symmetric int8 activations, which keeps each of those a node"
    )


def _likely_habits(info: ModelInfo, response: Response, in_layers: tuple[Habit, ...] | None) -> list[Habit]:
    """Return the habits of single kernels that are worth a reference of the whole model.

    Other shapes may get other kernels than the layers did, so each habit is also tried at every product.
    """
    habits = [*(in_layers or ()), *(replace(habit, at=()) for habit in in_layers or ())]
    # In 16 bits, a habit may stay within each layer's rounding and still add up.
    if in_layers is None or any(properties.half != "fp32" for properties in info.outputs.values()):
        habits += [habit for habit in kernel_habits(response) if habit.name in info.possible_habits]
    return [habit for habit in dict.fromkeys(habits) if habit.name != "rounded-bias"]  # too small to show end to end
