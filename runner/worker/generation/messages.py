"""The parts of a request and of a response that are about generation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

CHECKED_FILE = "generated.values"
RECHECKED_FILE = "generated-again.values"
LOGITS = "logits"
"""The name of the logits in those files. Each tensor of the cache has its output's name after `CACHE_PREFIX`."""
CACHE_PREFIX = "cache:"
FIRST_TOKEN, LATER_TOKEN = "first token", "later token"
"""The names of a generation's two profiles."""

_SLOWER_FACTOR, _SLOWER_MS = 1.5, 1.0

Role = Literal["tokens", "mask", "positions", "cache_positions", "switch", "logits_to_keep"]


@dataclass(frozen=True)
class DecoderInput:
    name: str
    role: Role
    type: str
    rank: int


@dataclass(frozen=True)
class CacheTensor:
    past: str
    present: str
    type: str
    shape: tuple[int, ...]
    """For one row and no token."""
    token_axis: int
    batch_axis: int


@dataclass(frozen=True)
class DecoderGraph:
    path: str
    inputs: tuple[DecoderInput, ...]
    """Those that are no part of the cache."""
    reads_cache: bool
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Decoder:
    graphs: tuple[DecoderGraph, ...]
    """One for every step, or one for the prompt and one for the later tokens."""
    logits: str
    cache: tuple[CacheTensor, ...]

    @property
    def step_outputs(self) -> list[str]:
        return [self.logits, *(tensor.present for tensor in self.cache)]

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Decoder:
        graphs = tuple(
            DecoderGraph(**{**graph, "inputs": tuple(DecoderInput(**port) for port in graph["inputs"])})
            for graph in fields["graphs"]
        )
        return cls(graphs, fields["logits"], tuple(CacheTensor(**tensor) for tensor in fields["cache"]))


@dataclass(frozen=True)
class Generation:
    decoder: Decoder
    tokens: str
    """A file of values: `prompt`, and the reference's `continuation`, each with a row for each of the batch."""
    kept_steps: tuple[int, ...]
    """Those whose logits are checked. Step 0 reads the prompt."""


@dataclass(frozen=True)
class Recompiling:
    """The sign of an engine that compiles for each length. The times are 0 until they have been measured."""

    new_length_ms: float = 0.0
    same_length_ms: float = 0.0


@dataclass(frozen=True)
class GenerationResult:
    checked: bool = False
    rechecked: bool = False
    first_token_ms: tuple[float, ...] = ()
    later_tokens_ms: tuple[tuple[float, ...], ...] = ()
    """For each timed generation, the time of each token after the first."""
    recompiling: Recompiling | None = None


def is_much_slower(milliseconds: float, usual_ms: float) -> bool:
    return milliseconds > _SLOWER_FACTOR * usual_ms + _SLOWER_MS
