"""What `onnx.reference` is asked, and what it answers. Reading these needs neither numpy nor onnx."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, get_args

from runner.accuracy.model_info import OutputProperties
from runner.specs.base import Frozen

ANSWERS_FILE = "answers.json"
CLOSER_LOOK_S = 20
"""The processor time from the first output that differs, whatever the budget was."""

Standing = Literal["settled", "unsettled", "undefined"]
"""`settled`: ONNX's shape inference, or the shape that the model declares, shows that onnxruntime is wrong.
`unsettled`: one of the two is wrong. `undefined`: ONNX allows either result."""


class Budget(Frozen, frozen=True):
    """What a second opinion may cost."""

    model_bytes: int
    """With its external weights."""
    sample_bytes: int
    """Of one sample's inputs and expected outputs."""
    processor_s: int
    """Processor time, so that a busy machine gets the same answers as an idle one."""


class Sample(Frozen, frozen=True):
    """The files of values of one run."""

    inputs: str
    expected: str = ""
    """The reference's outputs. Without them, every node is run both ways."""
    spread: str = ""


class Question(Frozen, frozen=True):
    model: str
    samples: tuple[Sample, ...]
    outputs: dict[str, OutputProperties]
    """Those that are wanted. Empty means all."""
    custom_ops: tuple[str, ...]
    processor_s: int


class Dispute(Frozen, frozen=True):
    """A node for which onnxruntime and `onnx.reference` give different results from the same inputs."""

    node: str
    """As in "MaxPool node 'pool1'"."""
    standing: Standing
    evidence: str
    """A clause that says what each gives."""


def strongest(disputes: Iterable[Dispute]) -> Dispute | None:
    """Return the first of those that weigh most against the reference."""
    return min(disputes, key=lambda dispute: get_args(Standing).index(dispute.standing), default=None)


class Answer(Frozen, frozen=True):
    """What `onnx.reference` says of one sample."""

    problem: str = ""
    """Why it says nothing."""
    differing: dict[str, Dispute | None] = {}
    """The outputs on which it differs from the reference, each with its cause. None stands for rounding."""
    unchecked: tuple[str, ...] = ()
    """The operators that it lacks or gets wrong. onnxruntime computed those nodes for it."""


def outputs_file(sample: int) -> str:
    return f"{sample}.values"
