"""What the reference's process tells dlm about a model. Reading it needs neither numpy nor onnx."""

from __future__ import annotations

from typing import Literal

from runner.specs.base import Frozen
from runner.specs.model import ModelSpec, Precision, SizeRange

FACTS_FILE = "facts.json"
STORED_OUTPUTS = "stored outputs"
"""The `ModelInfo.reference` of a model whose expected outputs come from files."""
DEQUANTIZED_WEIGHTS = "dequantized-weights"
"""In `Habit.takes`: the engine makes a MatMulNBits of a MatMul whose weights are dequantized."""
COARSENESS: tuple[Precision, ...] = ("fp32", "tf32", "fp16", "bf16", "int8")

Shape = tuple[int, ...]
Part = Literal["inputs", "expected", "spread", "own-expected", "own-spread"]
"""The folders of a sample's files. `spread` is how far rounding moves each expected value. The `own-` pair are for the
model under test, where another model is the reference."""


HabitName = Literal[
    "dropped-clamps",
    "lost-relus",
    "fp16-sums",
    "even-weights",
    "int8-activations",
    "rounded-bias",
    "rounded-weights",
    "floored-softmax",
]


class Habit(Frozen, frozen=True):
    """A way in which an engine is known to depart from ONNX, and which a second reference reproduces."""

    name: HabitName
    takes: tuple[str, ...] = ()
    """What the engine's integer kernels can take."""
    reuses_quantized: bool = False
    """For the first two, as in `worker.capabilities.QdqRules`."""
    has_int8_kernels: bool = True
    after_optimiser: bool = False
    """Whether it applies to the graph as onnxruntime hands that to a provider, with quantizers moved and added."""
    at: tuple[str, ...] = ()
    """For a habit of single kernels, the outputs of those that have it. Default: all that can."""


class ReferenceRequest(Frozen, frozen=True):
    """All that decides a job's inputs and reference."""

    spec: ModelSpec
    model: str
    reference_model: str | None = None
    stored: str | None = None
    """A folder of `test_data_set_N` folders."""
    tensorflow_python: str | None = None
    habit: Habit | None = None
    first_entry: str = ""
    """With a habit, the folder whose inputs the second reference is for."""
    custom_ops: tuple[str, ...] = ()
    """The paths of operator libraries."""


class Port(Frozen, frozen=True):
    """An input or output of a graph."""

    name: str
    type: str
    dims: tuple[int | str | None, ...] | None = None
    """Sizes, names, and None for an axis that has neither. None for a tensor of unknown rank."""


class Ranking(Frozen, frozen=True):
    """The TopK or NonMaxSuppression that chooses an output's rows and their order."""

    node: str
    scores: str = ""
    chosen: str = ""
    """The outputs of a probe that show what it sorts by and what it chose. They are empty for a node in a branch."""
    suppresses: bool = False
    axis: int = -1
    is_descending: bool = True
    is_sorted: bool = True
    follows_another: bool = False
    """Whether an earlier such node chose its candidates."""
    is_mixed: bool = False
    """Whether a later node may make one value of several rows."""


class OutputProperties(Frozen, frozen=True):
    """What the graph says about one output, as far as that bears on judging it."""

    type: str = ""
    precision: Precision = "fp32"
    """The coarsest arithmetic on the way to it."""
    half: Precision = "fp32"
    """The coarsest floating-point type on the way to it."""
    random_node: str = ""
    is_probability: bool = False
    is_quantized: bool = False
    """Whether its values lie on the grid of a quantizing operator."""
    is_decision: bool = False
    """Whether its values are a comparison's or the like, which stay whole numbers in whatever type they are stored."""
    can_saturate: bool = False
    """Whether it passes through a product with signed weights of more than 7 bits."""
    ranking: Ranking | None = None
    may_be_empty: bool = False
    """Whether an edge case gives it values, so that it has evidence even where the timed samples give it none."""


class Operator(Frozen, frozen=True):
    """The first node of its kind in a graph."""

    type: str
    domain: str
    node: str
    output: str
    has_rank: bool
    count: int = 1
    """How many nodes of its kind there are."""


class QdqProducts(Frozen, frozen=True):
    """Products of two dequantized integer tensors that are alike in what an int8 kernel for them needs."""

    needs: tuple[str, ...]
    count: int


class InputGroup(Frozen, frozen=True):
    """Samples that are judged together: all of them, or those of one size of a dynamic batch."""

    samples: int
    shapes: dict[str, Shape]
    batch: int = 1
    name: str = ""
    problem: str = ""
    """Why it has no reference."""
    rejected: bool = False
    """Whether the reference loaded the model, and then refused these inputs."""
    purpose: str = ""
    """For an edge case, what is special about its inputs: "a batch of 3"."""
    is_only_evidence: bool = False
    """For an edge case, whether it changes outputs that no timed sample changes, so that a pass rests on it."""

    @property
    def size(self) -> str:
        """Its size of the dynamic batch, as text. It is empty without one."""
        return batch_size_in(self.name)


class ModelInfo(Frozen, frozen=True):
    """A model's inputs and outputs, and the samples and reference that were made for it."""

    inputs: tuple[Port, ...]
    all_outputs: tuple[str, ...]
    outputs: dict[str, OutputProperties]
    """Those that are compared."""
    output_ranks: dict[str, int] = {}
    groups: tuple[InputGroup, ...] = ()
    dynamic_inputs: dict[str, tuple[SizeRange, ...]] = {}
    recipes: dict[str, str] = {}
    """How each input was made."""
    dims: dict[str, int] = {}
    reference: str = ""
    is_constant: bool = False
    """Whether no input that was tried changed any output."""
    own_outputs: dict[str, OutputProperties] = {}
    weights: dict[str, str] = {}
    """The checksum of each file of external weights, by its name in the model."""
    reference_weights: dict[str, str] = {}
    operators: tuple[Operator, ...] = ()
    channels_first: bool = False
    """Whether a TensorFlow graph's convolutions take NCHW."""
    notes: tuple[str, ...] = ()
    own_precision: Precision = "fp32"
    """The coarsest of the model's file, before an engine converts it."""
    qdq_products: tuple[QdqProducts, ...] = ()
    qdq_pairs: int = 0
    """How many QuantizeLinear nodes a DequantizeLinear undoes."""
    relu_quantizers: tuple[str, ...] = ()
    """The quantizers whose clamp stands for a ReLU or a Clip."""
    declared_outputs: tuple[Port, ...] = ()
    """The outputs as the reference's model declares them."""
    needs_layer_check: bool = False
    possible_habits: tuple[HabitName, ...] = ()
    """The habits of single kernels that would change the model."""
    edge_groups: tuple[InputGroup, ...] = ()
    """Untimed samples of other shapes and values. Their files are numbered on from those of `groups`."""
    edge_notes: tuple[str, ...] = ()
    """What those samples did not reach."""
    custom_ops: tuple[str, ...] = ()
    """The file names of the job's operator libraries."""

    @property
    def all_groups(self) -> tuple[InputGroup, ...]:
        return (*self.groups, *self.edge_groups)


def batch_case_name(size: int) -> str:
    """Name one size of a dynamic batch. Runs store this name, as that of a test case, so it never changes."""
    return f"batch={size}"


def batch_size_in(case_name: str) -> str:
    """Return the size in a `batch_case_name`, as the text that follows the `@` in that size's metrics."""
    return case_name.partition("=")[2]


def sample_file(part: Part, group: int, sample: int) -> str:
    return f"{part}/{group}-{sample}.values"


def coarsest(*precisions: Precision | None) -> Precision:
    return max((precision or "fp32" for precision in precisions), key=COARSENESS.index, default="fp32")


def shape_text(shape: tuple[object, ...]) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"
