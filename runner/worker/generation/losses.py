"""Reduce a text's logits to each token's loss where they arise. The logits of a long text would fill a disk."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.worker.failures import EngineFailure
from runner.worker.values import Values

_TOKENS_AT_ONCE = 64


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        result: NDArray[Any] = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def as_losses(outputs: Values, inputs: Values, tokens_name: str) -> Values:
    """Replace the one output by minus the log-probability of each token after a row's first."""
    ((name, logits),), tokens = outputs.items(), np.asarray(inputs[tokens_name])
    if not isinstance(logits, np.ndarray) or logits.shape[:-1] != tokens.shape:
        shape = list(getattr(logits, "shape", ()))
        cause = f"'{name}' has the shape {shape}, and perplexity needs logits for each of {list(tokens.shape)} tokens"
        raise EngineFailure("error", cause)
    if tokens.max() >= logits.shape[-1]:
        cause = f"the text has the token {tokens.max()}, and the model scores only {logits.shape[-1]}"
        raise EngineFailure("error", f"{cause}. Is the tokenizer this model's?")
    logits, tokens = logits.reshape(len(tokens), -1, logits.shape[-1]), tokens.reshape(len(tokens), -1)
    losses = np.empty((len(tokens), tokens.shape[1] - 1))
    for row in range(len(tokens)):
        for start in range(0, losses.shape[1], _TOKENS_AT_ONCE):
            targets = tokens[row, start + 1 : start + 1 + _TOKENS_AT_ONCE]
            scores = log_softmax(logits[row, start : start + len(targets)])
            losses[row, start : start + len(targets)] = -scores[np.arange(len(targets)), targets]
    return {name: losses}
