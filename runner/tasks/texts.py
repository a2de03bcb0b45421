"""Turn sentences, and questions with their passages, into a model's input."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tokenizers

from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, tensor_from
from runner.errors import SetupError
from runner.support.text import decode
from runner.support.units import count_text
from runner.tasks.datasets import LabelledSample
from runner.tasks.messages import RowTarget
from runner.worker.values import Values

Form = Literal["together", "apart", "question"]
"""Whether a sample's texts share one row, get a row each, or are a question and a passage."""

# BERT's recipe for SQuAD, which the published scores follow.
QUESTION_ROW_TOKENS = 384
_LONGEST_QUESTION = 64
_PASSAGE_OVERLAP = 128
_ROLES = (
    ("number", ("unique",)),
    ("mask", ("mask",)),
    ("types", ("type", "segment")),
    ("positions", ("position",)),
    ("ids", ("ids", "token")),
)


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    types: list[int]


def load_tokenizer(path: Path, config: Mapping[str, Any]) -> Any:
    """Load a tokenizer from tokenizer.json, or from a BERT's vocab.txt and its tokenizer_config.json."""
    text = decode(path.read_bytes(), str(path)).text
    try:
        if path.suffix == ".txt":
            words = [line.rstrip() for line in io.StringIO(text, newline="\n")]
            is_uncased = not any(word.isascii() and word.istitle() and word.isalpha() for word in words)
            lowercase = config.get("do_lower_case", is_uncased)
            vocabulary = {word: index for index, word in enumerate(words)}
            return tokenizers.BertWordPieceTokenizer(vocabulary, lowercase=lowercase)
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise SetupError(f"{path} is not a tokenizer: {error}", "Give a tokenizer.json or a vocab.txt.") from error


def load_whole_text_tokenizer(path: Path) -> Any:
    """Load a tokenizer that neither cuts nor pads, whatever its file says."""
    tokenizer = load_tokenizer(path, {})
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class TextEncoder:
    def __init__(self, inputs: Sequence[Port], tokenizer: Any, form: Form, max_length: int) -> None:
        self._roles = _roles_of(inputs)
        self._tokenizer = tokenizer
        self._form = form
        ids = next(port for port, role in self._roles.items() if role == "ids")
        self.fixed_length = ids.dims[-1] if ids.dims and isinstance(ids.dims[-1], int) else None
        self.max_length = min(max_length, self.fixed_length or max_length)
        self.has_mask = "mask" in self._roles.values()
        self._cut_short = 0
        pads = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>", "<|endoftext|>"))
        self._pad = (tokenizer.padding or {}).get("pad_id") or next((pad for pad in pads if pad is not None), 0)
        tokenizer.no_padding()
        tokenizer.no_truncation()

    @property
    def notes(self) -> list[str]:
        return [f"{count_text(self._cut_short, 'text')} cut to {self.max_length} tokens"] if self._cut_short else []

    @property
    def settings(self) -> dict[str, str]:
        return {"max_length": str(self.max_length), "padded_to": str(self.fixed_length or "the batch's longest")}

    def pad_to_longest(self, samples: Iterable[LabelledSample]) -> None:
        """Give every batch the same shape."""
        lengths = (row.length for sample in samples for row, _ in self.rows(0, sample))
        self.fixed_length = self.fixed_length or max(lengths)
        self._cut_short = 0

    def rows(self, number: int, sample: LabelledSample) -> Iterator[tuple[RowTarget, Tokens]]:
        if self._form == "question":
            yield from self._question_rows(number, sample)
            return
        groups = [sample.texts] if self._form == "together" else [(text,) for text in sample.texts]
        for texts in groups:
            encoding = self._encode(texts, sample)
            tokens = self._kept(encoding, self._within_limit(encoding.sequence_ids, sample))
            yield RowTarget(number, len(groups), sample.target, len(tokens.ids)), tokens

    def feeds(self, contents: Sequence[Tokens]) -> Values:
        shape = (len(contents), self.fixed_length or max(len(tokens.ids) for tokens in contents))
        arrays: dict[str, Array] = {
            role: np.full(shape, self._pad if role == "ids" else 0) for role in ("ids", "mask", "types")
        }
        for row, tokens in enumerate(contents):
            for role, values in (("ids", tokens.ids), ("mask", 1), ("types", tokens.types)):
                arrays[role][row, : len(tokens.ids)] = values
        arrays.update(positions=np.tile(np.arange(shape[1]), (shape[0], 1)), number=np.arange(shape[0]))
        return {port.name: tensor_from(arrays[role], port.type) for port, role in self._roles.items()}

    def _encode(self, texts: Sequence[str], sample: LabelledSample) -> Any:
        try:
            encoding = self._tokenizer.encode(*texts)
        except Exception as error:  # the library raises nothing narrower
            raise SetupError(f"{sample.place}: the tokenizer refuses this text: {error}") from error
        if not len(encoding):
            raise SetupError(f"{sample.place}: the text is empty", "Fix or remove this sample.")
        return encoding

    def _within_limit(self, owners: list[int | None], sample: LabelledSample) -> list[int]:
        """Choose the positions to keep. The longer text loses its end first, and special tokens stay."""
        first, second = ([at for at, owner in enumerate(owners) if owner == text] for text in (0, 1))
        room = self._room(len(owners) - len(first) - len(second), sample)
        self._cut_short += len(first) + len(second) > room
        first_room = max((room + 1) // 2, room - len(second))
        dropped = {*first[first_room:], *second[room - min(first_room, len(first)) :]}
        return [at for at in range(len(owners)) if at not in dropped]

    def _question_rows(self, number: int, sample: LabelledSample) -> Iterator[tuple[RowTarget, Tokens]]:
        """Cut a long passage into windows that overlap, each with the question before it."""
        encoding = self._encode(sample.texts, sample)
        owners, offsets = encoding.sequence_ids, encoding.offsets
        question, passage = ([at for at, owner in enumerate(owners) if owner == text] for text in (0, 1))
        if not passage:
            raise SetupError(f"{sample.place}: the passage is empty", "Fix or remove this question.")
        dropped = set(question[min(_LONGEST_QUESTION, self.max_length // 2) :])
        before, after = [at for at in range(passage[0]) if at not in dropped], range(passage[-1] + 1, len(owners))
        room = self._room(len(before) + len(after), sample)
        step = room - min(_PASSAGE_OVERLAP, room // 2)
        starts = range(0, max(0, len(passage) - room) + step, step)
        for window in (passage[start : start + room] for start in starts):
            tokens = self._kept(encoding, [*before, *window, *after])
            begin, end = offsets[window[0]][0], offsets[window[-1]][1]
            within = tuple((offsets[at][0] - begin, offsets[at][1] - begin) for at in window)
            text = sample.texts[1][begin:end]
            yield (
                RowTarget(number, len(starts), 0.0, len(tokens.ids), sample.answers, text, len(before), within),
                tokens,
            )

    def _room(self, taken: int, sample: LabelledSample) -> int:
        if taken >= self.max_length:
            raise SetupError(f"{sample.place}: {self.max_length} tokens leave no room for text", "Raise `max_length`.")
        return self.max_length - taken

    def _kept(self, encoding: Any, positions: Sequence[int]) -> Tokens:
        ids, types = encoding.ids, encoding.type_ids
        return Tokens([ids[at] for at in positions], [types[at] for at in positions])


def _can_feed(port: Port, role: str) -> bool:
    rank = len(port.dims) if port.dims else 2
    return port.type != "string" and rank == (1 if role == "number" else 2)


def _roles_of(inputs: Sequence[Port]) -> dict[Port, str]:
    roles = {}
    for port in inputs:
        fitting = (role for role, words in _ROLES if any(word in port.name.lower() for word in words))
        roles[port] = next(fitting, "ids")
    usable = all(_can_feed(port, role) for port, role in roles.items())
    if list(roles.values()).count("ids") != 1 or not usable:
        cause = f"dlm cannot feed text to the inputs {', '.join(f'{port.name} {port.dims}' for port in inputs)}"
        raise SetupError(
            cause, "It knows input_ids, attention_mask, token_type_ids and position_ids, by batch and token."
        )
    return roles
