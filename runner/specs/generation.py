"""A decoder that is run as a generator."""

from __future__ import annotations

from runner.specs.base import Frozen
from runner.specs.sources import Source

DEFAULT_PROMPT_TOKENS = 32
DEFAULT_NEW_TOKENS = 32


class GenerateSpec(Frozen, frozen=True):
    prompt_tokens: int | None = None
    """Default: the length of `prompt`, else `DEFAULT_PROMPT_TOKENS`."""
    new_tokens: int = DEFAULT_NEW_TOKENS
    prompt: str | None = None
    tokenizer: Source | None = None
    with_past: Source | None = None
    """The graph for the tokens after the first, where that is a file of its own."""
    max_kl: float | None = None
