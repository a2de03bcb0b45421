"""Score a model's outputs, batch by batch. Only Spearman's ranks grow with the data: two numbers a pair."""

from __future__ import annotations

import math
import re
import string
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from runner.accuracy.tensors import Array, numbers_of
from runner.errors import SetupError
from runner.specs.task import PERPLEXITY
from runner.tasks.messages import RowTarget, Scores, ScoringRule
from runner.worker.values import Bits, Values

LONGEST_ANSWER_TOKENS = 30

_LARGEST_EXPONENT = 700.0
_PUNCTUATION = str.maketrans("", "", string.punctuation)


class BadOutput(ValueError):
    """An output has not the shape that its task needs."""


class UnsuitedOutput(BadOutput):
    """An output is whole, but of a form that this kind of task cannot read."""


class _Tally(Protocol):
    def add(self, row: RowTarget, outputs: Sequence[Array]) -> None: ...

    def scores(self) -> dict[str, float]: ...


class Scorer:
    def __init__(self, reading: ScoringRule) -> None:
        self._names = reading.outputs
        self._not_finite = 0
        self._tally: _Tally
        if reading.kind == "question-answering":
            self._tally = _Answers(reading)
        elif reading.kind == "sentence-similarity":
            self._tally = _Similarities(reading)
        elif reading.kind == "language-modeling":
            self._tally = _Losses()
        else:
            self._tally = _Classes(reading)

    def add(self, outputs: Values, rows: Sequence[RowTarget]) -> None:
        """Score one batch. Raises `BadOutput`, and `SetupError` where the data does not fit the model."""
        tensors = [_batch_of(outputs, name, len(rows)) for name in self._names]
        for position, row in enumerate(rows):
            with np.errstate(all="ignore"):
                try:
                    self._tally.add(row, [tensor[position] for tensor in tensors])
                except _NotFinite:
                    self._not_finite += 1

    def finish(self) -> Scores:
        return Scores(self._tally.scores(), self._not_finite)


class _NotFinite(Exception):
    """The row has been counted as wrong."""


def _batch_of(outputs: Values, name: str, rows: int) -> Array:
    tensor = outputs.get(name)
    if not isinstance(tensor, np.ndarray | Bits) or (numbers := numbers_of(tensor)).dtype.kind not in "fiub":
        raise BadOutput(f"the output '{name}' is missing, or is not a tensor of numbers")
    if numbers.ndim == 0 or len(numbers) < rows or not numbers.size:
        raise BadOutput(f"the output '{name}' has the shape {numbers.shape} for a batch of {rows}")
    return numbers


def _is_sound(logits: Array) -> bool:
    """Tell whether the best logit is finite. Minus infinity is how models rule a choice out."""
    return bool(np.isfinite(logits.max()))


class _Losses:
    def __init__(self) -> None:
        self._total = 0.0
        self._count = 0

    def add(self, row: RowTarget, outputs: Sequence[Array]) -> None:
        if outputs[0].ndim != 1 or len(outputs[0]) < row.length - 1:
            raise BadOutput(f"a window of {row.length} tokens has losses of the shape {outputs[0].shape}")
        losses = outputs[0][: row.length - 1]
        if not np.isfinite(losses).all():
            raise _NotFinite
        self._total += float(losses.sum())
        self._count += len(losses)

    def scores(self) -> dict[str, float]:
        if not self._count:
            return {}
        return {PERPLEXITY: math.exp(min(self._total / self._count, _LARGEST_EXPONENT))}


class _Classes:
    def __init__(self, reading: ScoringRule) -> None:
        self._has_images = reading.kind == "image-classification"
        self._ranks_all = True
        self._count = self._first = self._among_five = 0

    def add(self, row: RowTarget, outputs: Sequence[Array]) -> None:
        logits, label = outputs[0].squeeze(), int(row.target)
        self._count += 1
        if logits.ndim == 0 and logits.dtype.kind != "f":  # the model picks the class itself
            self._ranks_all = False
            self._first += int(logits) == label
            return
        if logits.ndim != 1:
            raise UnsuitedOutput(f"each sample's output has the shape {outputs[0].shape}, not one value for each class")
        if label >= len(logits):
            raise SetupError(f"the data has the label {label}, and the model has {len(logits)} classes")
        if not _is_sound(logits):
            raise _NotFinite
        # As in argmax, a tie goes to the earlier class, so that a constant output is not right every time.
        rank = int((logits > logits[label]).sum() + (logits[:label] == logits[label]).sum())
        self._first += rank < 1
        self._among_five += rank < 5

    def scores(self) -> dict[str, float]:
        first, among_five = (100 * hits / self._count for hits in (self._first, self._among_five))
        if not self._has_images:
            return {"accuracy": first}
        return {"top1": first, "top5": among_five} if self._ranks_all else {"top1": first}


class _Answers:
    def __init__(self, reading: ScoringRule) -> None:
        self._may_abstain = reading.may_abstain
        self._windows: dict[int, list[tuple[float, float, str] | None]] = {}
        self._count = 0
        self._exact = self._f1 = 0.0

    def add(self, row: RowTarget, outputs: Sequence[Array]) -> None:
        best = _best_span(row, outputs)
        windows = self._windows.setdefault(row.sample, [])
        windows.append(best)
        if len(windows) == row.parts:
            del self._windows[row.sample]
            self._count += 1
            if len(spans := [span for span in windows if span]) == row.parts:
                score, _, answer = max(spans)
                abstains = self._may_abstain and min(no_answer for _, no_answer, _ in spans) > score
                exact, f1 = answer_scores("" if abstains else answer, row.answers)
                self._exact += exact
                self._f1 += f1
        if best is None:
            raise _NotFinite

    def scores(self) -> dict[str, float]:
        return {"f1": 100 * self._f1 / self._count, "exact_match": 100 * self._exact / self._count}


def _best_span(row: RowTarget, outputs: Sequence[Array]) -> tuple[float, float, str] | None:
    """Return the best span's score, the score of giving no answer, and the span's text."""
    ends = [output.squeeze() for output in outputs] if len(outputs) == 2 else list(np.atleast_2d(outputs[0]).T)
    if len(ends) != 2 or any(logits.ndim != 1 or len(logits) < row.length for logits in ends):
        raise BadOutput(
            f"outputs of shape {outputs[0].shape} are not a start and an end for each of {row.length} tokens"
        )
    start, end = (logits[row.first_token : row.first_token + len(row.offsets)].astype(np.float64) for logits in ends)
    if not (_is_sound(start) and _is_sound(end)):
        return None
    padded = np.concatenate([end, np.full(LONGEST_ANSWER_TOKENS - 1, -np.inf)])
    spans = start[:, None] + np.lib.stride_tricks.sliding_window_view(padded, LONGEST_ANSWER_TOKENS)
    first, extent = divmod(int(spans.argmax()), LONGEST_ANSWER_TOKENS)
    text = row.passage[row.offsets[first][0] : row.offsets[first + extent][1]]
    return float(spans[first, extent]), float(ends[0][0]) + float(ends[1][0]), text


def answer_scores(answer: str, accepted: Sequence[str]) -> tuple[float, float]:
    """Compute exact match and F1 against the nearest accepted answer, as SQuAD does (Rajpurkar et al., 2016)."""
    words = _answer_words(answer)
    golds = [gold for gold in map(_answer_words, accepted) if gold] or [[]]
    return float(words in golds), max(_overlap(words, gold) for gold in golds)


def _answer_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _overlap(words: list[str], gold: list[str]) -> float:
    shared = sum((Counter(words) & Counter(gold)).values())
    return 2 * shared / (len(words) + len(gold)) if words or gold else 1.0


class _Similarities:
    def __init__(self, reading: ScoringRule) -> None:
        self._pooling = reading.pooling
        self._waiting: dict[int, Array] = {}
        self._predicted = array("d")
        self._expected = array("d")

    def add(self, row: RowTarget, outputs: Sequence[Array]) -> None:
        vector = self._pooled(outputs[0].astype(np.float64), row)
        if row.parts == 1 and vector.size == 1:  # a cross-encoder scores the pair itself
            self._record(float(vector[0]), row)
        elif row.parts == 1 or vector.size == 1:
            raise BadOutput(f"each text's output has the shape {outputs[0].shape}, which the graph does not declare")
        elif (other := self._waiting.pop(row.sample, None)) is None:
            self._waiting[row.sample] = vector
        elif other.shape != vector.shape:
            raise BadOutput(f"two embeddings have the lengths {len(other)} and {len(vector)}")
        else:
            self._record(float(vector @ other / (np.linalg.norm(vector) * np.linalg.norm(other) or 1)), row)
        if not np.isfinite(vector).all():
            raise _NotFinite

    def _record(self, similarity: float, row: RowTarget) -> None:
        self._predicted.append(similarity if np.isfinite(similarity) else 0.0)
        self._expected.append(row.target)

    def _pooled(self, output: Array, row: RowTarget) -> Array:
        if output.ndim < 2 or len(output) == 1:
            return output.reshape(-1)
        if output.ndim > 2 or len(output) < row.length:
            raise UnsuitedOutput(
                f"an output of shape {output.shape} is no vector for a text or its {row.length} tokens"
            )
        tokens = output[: row.length]
        if self._pooling in ("cls", "last"):
            return np.asarray(tokens[0 if self._pooling == "cls" else -1])
        return np.asarray(tokens.max(axis=0) if self._pooling == "max" else tokens.mean(axis=0))

    def scores(self) -> dict[str, float]:
        if min(self._expected) == max(self._expected):
            raise SetupError("the scored pairs all have the same label, so they have no order", "Score more pairs.")
        return {"spearman": spearman(np.asarray(self._predicted), np.asarray(self._expected))}


def spearman(first: Array, second: Array) -> float:
    """Compute the rank correlation. Tied values share their mean rank, and a constant series gives 0."""
    ranks = [ranked - ranked.mean() for ranked in map(_ranks, (first, second))]
    spread = float(np.sqrt((ranks[0] @ ranks[0]) * (ranks[1] @ ranks[1])))
    return float(ranks[0] @ ranks[1]) / spread if spread else 0.0


def _ranks(values: Array) -> Array:
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[positions])
