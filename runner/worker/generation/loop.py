"""The loop of a greedy generation, which is the same for the reference, the check and the timing."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from runner.worker.failures import EngineFailure
from runner.worker.generation.messages import CACHE_PREFIX, LOGITS, Decoder, DecoderGraph

Array = NDArray[Any]
Feeds = dict[str, Any]

CACHE_ENTRIES_KEPT = 32
"""Of each tensor of the cache, the entries of this many of the newest tokens are checked."""


class Stepper(Protocol):
    """One graph of a decoder on an engine."""

    @property
    def step(self) -> Callable[[Feeds], Sequence[Any]]:
        """Run it, and give the logits as an array and then the cache, in whatever form the engine takes it back."""

    def cache_on_host(self, outputs: Sequence[Any]) -> Sequence[Array]:
        """Return the cache of the latest step as arrays."""


def feeds_for(
    decoder: Decoder,
    graph: DecoderGraph,
    tokens: Array,
    past: int,
    ones: Array | None = None,
    *,
    logits_to_keep: int = 1,
) -> Feeds:
    """Make a step's inputs. A step with a past still lacks its cache. Masks are views of `ones`, where given."""
    batch, new = tokens.shape
    total = past + new
    mask = np.ones(batch * total, np.int64) if ones is None else ones[: batch * total]
    by_role = {
        "tokens": tokens,
        "mask": mask.reshape(batch, total),
        "positions": np.tile(np.arange(past, total), (batch, 1)),
        "cache_positions": np.arange(past, total),
        "switch": np.array(past > 0),
        "logits_to_keep": np.array(logits_to_keep),
    }
    feeds = {}
    for port in graph.inputs:
        value = np.asarray(by_role[port.role], port.type, order="C")
        feeds[port.name] = value.reshape((1,) * (port.rank - value.ndim) + value.shape)
    if graph.reads_cache and not past:
        for tensor in decoder.cache:
            shape = list(tensor.shape)
            shape[tensor.batch_axis] *= batch
            feeds[tensor.past] = np.zeros(shape, tensor.type)
    return feeds


class Loop:
    """Generates from one prompt. All inputs but the tokens and the cache are made beforehand, outside any timing."""

    def __init__(self, decoder: Decoder, steppers: Sequence[Stepper], prompt: Array, new_tokens: int) -> None:
        self._decoder = decoder
        self._first, self._later = steppers[0], steppers[-1]
        self._batch, self._prompt_tokens = batch, length = prompt.shape
        graph = decoder.graphs[-1]
        types = {port.role: port.type for port in graph.inputs}
        ones = np.ones(batch * (length + new_tokens), types.get("mask", "int64"))
        self._tokens_name = next(port.name for port in graph.inputs if port.role == "tokens")
        self._tokens_type = np.dtype(types["tokens"])
        self._pasts = [tensor.past for tensor in decoder.cache]
        self._prompt_feeds = feeds_for(decoder, decoder.graphs[0], prompt, 0)
        self._later_feeds = [
            feeds_for(decoder, graph, prompt[:, :1], past, ones) for past in range(length, length + new_tokens - 1)
        ]

    def timed(self, later_tokens: int | None = None) -> list[int]:
        """Generate freely. Return the time of the start and of each token, in nanoseconds."""
        clock, step, name, pasts = time.perf_counter_ns, self._later.step, self._tokens_name, self._pasts
        token_type = self._tokens_type
        times = [clock()]
        logits, *cache = self._first.step(self._prompt_feeds)
        tokens = logits[:, -1:].argmax(-1)
        times.append(clock())
        for fixed in self._later_feeds[:later_tokens]:
            feeds = dict(zip(pasts, cache), **fixed)
            feeds[name] = tokens if tokens.dtype == token_type else tokens.astype(token_type)
            logits, *cache = step(feeds)
            tokens = logits.argmax(-1)
            times.append(clock())
        return times

    def steps(self, continuation: Array | None = None) -> Iterator[tuple[Stepper, Feeds, Sequence[Any]]]:
        """Yield each step that has run: its graph, inputs and outputs. A `continuation` replaces the chosen tokens."""
        outputs = self._first.step(self._prompt_feeds)
        yield self._first, self._prompt_feeds, self._checked(outputs)
        for number, fixed in enumerate(self._later_feeds):
            tokens = outputs[0][:, -1].argmax(-1) if continuation is None else continuation[:, number]
            feeds = dict(zip(self._pasts, outputs[1:]), **fixed)
            feeds[self._tokens_name] = tokens.astype(self._tokens_type).reshape(-1, 1)
            outputs = self._later.step(feeds)
            yield self._later, feeds, self._checked(outputs)

    def recorded(
        self, continuation: Array | None, kept_steps: Container[int], *, with_cache: bool = True
    ) -> tuple[dict[str, Array], Array]:
        """Generate, and return what is to be checked, and the token that each step would choose."""
        rows, chosen = [], []
        for number, (_, _, outputs) in enumerate(self.steps(continuation)):
            last = outputs[0][:, -1]
            chosen.append(last.argmax(-1))
            if number in kept_steps:
                rows.append(last.astype(np.float32))
        values = {LOGITS: np.stack(rows)}
        if with_cache:
            values.update(self.newest_entries(self._later.cache_on_host(outputs)))
        return values, np.stack(chosen, axis=1)

    def newest_entries(self, cache: Sequence[Array]) -> dict[str, Array]:
        """Cut from a finished cache what the steps after the prompt have added. Tokens become the first axis."""
        end = self._prompt_tokens + len(self._later_feeds)
        start = max(self._prompt_tokens, end - CACHE_ENTRIES_KEPT)
        entries = {}
        for tensor, array in zip(self._decoder.cache, cache):
            by_token = np.moveaxis(array, tensor.token_axis, 0)
            # A sliding window holds fewer than all.
            entries[CACHE_PREFIX + tensor.present] = by_token[start - end :].astype(np.float32)
        return entries

    def _checked(self, outputs: Sequence[Any]) -> Sequence[Any]:
        shape = list(getattr(outputs[0], "shape", ()))
        if len(shape) != 3 or shape[0] != self._batch or 0 in shape:
            wanted = f"[{self._batch}, tokens, vocabulary]"
            raise EngineFailure("fail", f"'{self._decoder.logits}' has the shape {shape}, not {wanted}")
        return outputs
