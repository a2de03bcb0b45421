"""What dlm and the process that makes a generation's reference tell each other."""

from __future__ import annotations

from runner.specs.base import Frozen
from runner.specs.model import Precision
from runner.worker.generation.messages import Decoder

MISREAD_BY = 0.03
"""The reference also runs with its past keys, and then its past values, too large by this share."""
MISREAD_PARTS = ("keys", "values")

FACTS_FILE = "facts.json"
TOKENS_FILE = "tokens.values"
EXPECTED_FILE = "expected.values"
MISREAD_LAST_FILE = "misread-last-layer.values"
ROUNDED_FILE = "8-bit-activations.values"
OTHER_MODEL_FILE = "other-model.values"


class DecoderFiles(Frozen, frozen=True):
    graphs: tuple[str, ...]
    config: str | None = None
    """config.json or genai_config.json."""


class GenerationRequest(Frozen, frozen=True):
    """All that decides a generation's prompt and reference."""

    model: DecoderFiles
    reference_model: DecoderFiles | None
    text_tokens: tuple[int, ...]
    """The text that prompts are cut from. With none, they are drawn."""
    prompt_tokens: int
    new_tokens: int
    batch: int
    seed: int
    dims: dict[str, int]
    converted_to: Precision | None
    custom_ops: tuple[str, ...] = ()


class Rounding(Frozen, frozen=True):
    """How far other rounding moves a generation, and how far a misread cache does."""

    kl: float
    """At the step where that is furthest."""
    mean_kl: float
    cache: dict[str, float]
    """The relative error of each tensor's newest entries."""
    misread_kl: float
    last_misread_kl: float
    """The mean KL divergence of the lesser misreading: in all layers, and in the last one alone."""
    rounds_activations: bool = False
    """Whether the model quantizes them itself, so that any change at all, however small, makes such errors."""


class GenerationFacts(Frozen, frozen=True):
    decoder: Decoder
    kept_steps: tuple[int, ...]
    rounding: Rounding
    precision: str = "fp32"
    own_fault: str = ""
    """How the model's steps on the reference differ from one call on the whole text, if they do."""
    own_doubt: str = ""
    """The same, where a sound model might differ too."""
    notes: tuple[str, ...] = ()
    unused_dims: tuple[str, ...] = ()


def misread_file(part: str) -> str:
    return f"misread-{part}.values"
