"""Run the reference with a known fault in how it reads its cache, to learn what such a fault does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.accuracy.generation.info import MISREAD_BY, MISREAD_PARTS
from runner.accuracy.tensors import Array
from runner.worker.generation.loop import Feeds, Stepper
from runner.worker.generation.messages import CacheTensor, Decoder


class Misreading:
    """Runs a step with its past keys or its past values scaled. The cache that it hands on is unharmed."""

    def __init__(self, stepper: Stepper, decoder: Decoder, part: str, *, only_last_layer: bool = False) -> None:
        self._stepper = stepper
        self._cache = decoder.cache
        factors = list(_factors(decoder.cache, MISREAD_PARTS.index(part)).items())
        self._factors = factors[-1:] if only_last_layer else factors

    def step(self, feeds: Feeds) -> Sequence[Any]:
        scaled = {name: (feeds[name] * factor).astype(feeds[name].dtype) for name, factor in self._factors}
        logits, *presents = self._stepper.step({**feeds, **scaled})
        for tensor, present in zip(self._cache, presents, strict=True):
            old, new = (np.moveaxis(array, tensor.token_axis, 0) for array in (feeds[tensor.past], present))
            new[:-1] = old[len(old) - len(new) + 1 :]
        return [logits, *presents]

    def cache_on_host(self, outputs: Sequence[Any]) -> Sequence[Array]:
        return outputs[1:]


def _factors(cache: Sequence[CacheTensor], place: int) -> dict[str, Array]:
    """Return the factor of each tensor that holds keys (`place` 0) or values (1)."""
    says_values = ["value" in tensor.past.lower().replace("key_value", "") for tensor in cache]
    factors = {}
    for number, tensor in enumerate(cache):
        halves = 1 + MISREAD_BY * (np.arange(2) == place)
        if tensor.batch_axis:  # both, along the first axis
            factors[tensor.past] = halves.reshape(2, *[1] * (len(tensor.shape) - 1))
        elif "key_value" in tensor.past.rpartition(".")[2] and tensor.shape[-1] % 2 == 0:  # both, as GPTBigCode has
            factors[tensor.past] = halves.repeat(tensor.shape[-1] // 2)
        elif (says_values[number] if any(says_values) else bool(number % 2)) == bool(place):
            factors[tensor.past] = halves[place]
    return factors
