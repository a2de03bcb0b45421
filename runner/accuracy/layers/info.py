"""What dlm and the layer check's process tell each other. Reading it needs neither numpy nor onnx."""

from __future__ import annotations

from typing import Literal

from runner.accuracy.model_info import Habit
from runner.specs.base import Frozen
from runner.specs.model import Precision

PLAN_FILE = "plan.json"
FINDINGS_FILE = "findings.json"
PROBE_FILE = "dlm-probe.onnx"
INPUTS_FOLDER = "inputs"


class ProbeRequest(Frozen, frozen=True):
    """All that decides a probe, its inputs and its expected outputs."""

    model: str
    """With its weights beside it as plain files."""
    groups: tuple[tuple[str, ...], ...]
    """The input files of each group of samples. The first group whose layers fit in memory is used."""
    outputs: tuple[str, ...]
    custom_ops: tuple[str, ...] = ()
    has_size_limit: bool = True


class Layer(Frozen, frozen=True):
    """The nodes between some cuts and the next."""

    tensor: str
    """The tensor of the model that it ends in."""
    output: str
    """The probe's output that holds that tensor."""
    title: str
    """Its nodes, as a message names them: "Conv node 'stem'"."""
    precision: Precision = "fp32"
    """The coarsest floating-point type in it."""
    is_on_grid: bool = False
    """Whether it ends by rounding to integers."""
    is_loose: bool = False
    """Whether it rounds to a grid at a place that cannot be cut, so that errors still travel within it."""
    may_reorder: bool = False
    """Whether it sorts or selects by values that may tie."""


class LayerPlan(Frozen, frozen=True):
    """A probe's layers, in the model's order."""

    layers: tuple[Layer, ...] = ()
    output_ranks: dict[str, int] = {}
    group: int = 0
    """Which of the request's groups it is for."""
    samples: int = 0
    problem: str = ""
    """Why there is no probe."""


class ExamineRequest(Frozen, frozen=True):
    """Layers whose results are not plainly right, and what is known of the engine that gave them."""

    probe: ProbeRequest
    probe_folder: str
    layers: tuple[int, ...]
    actual: tuple[str, ...]
    """For each sample, a file with the engine's results."""
    exact: tuple[str, ...] = ()
    """The same from its kernels that cannot saturate, where it has both."""
    converted_to: Precision | None = None
    habits: tuple[Habit, ...] = ()
    """Those that this engine is known to have."""


class LayerRequest(Frozen, frozen=True):
    """One piece of work for the layer check's process."""

    probe: ProbeRequest | None = None
    examine: ExamineRequest | None = None


class Finding(Frozen, frozen=True):
    """What a closer look showed of one layer."""

    layer: int
    outcome: Literal["right", "saturates", "reference-wrong", "undecided", "wrong"]
    habit: Habit | None = None
    """What the reference needed to match the engine."""
    reason: str = ""
    """How it differs from the plain reference. It goes on from the layer's title."""
    is_seconded: bool = False
    """Whether `onnx.reference` ran the layer too, and agrees with the reference."""
    max_diff: float | None = None
    cosine: float | None = None
    mismatch_share: float | None = None

    @property
    def is_wrong(self) -> bool:
        return self.outcome in ("wrong", "saturates")


class Findings(Frozen, frozen=True):
    found: tuple[Finding, ...] = ()
    is_complete: bool = True
    """False where enough layers were wrong, and the rest were not examined."""


def input_file(sample: int) -> str:
    return f"{INPUTS_FOLDER}/{sample}.values"


def expected_file(sample: int) -> str:
    return f"expected-{sample}.values"
