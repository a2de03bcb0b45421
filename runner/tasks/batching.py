"""Make a task's data into batches for one model, holding only a few at a time."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from runner.accuracy.model_info import Port
from runner.accuracy.tensors import is_real
from runner.errors import SetupError, suggest
from runner.specs.task import Pooling
from runner.support.units import count_text
from runner.tasks.datasets import LabelledSample, samples_of, subset
from runner.tasks.labels import Labels, names_in_config, names_in_file
from runner.tasks.messages import Batches, BatchRequest, RowTarget, ScoringRule
from runner.tasks.text_files import read_json
from runner.worker.values import Values

if TYPE_CHECKING:
    from runner.tasks.images import ImageEncoder
    from runner.tasks.texts import TextEncoder

DEFAULT_BATCH = 8
DEFAULT_MAX_LENGTH = 512

# Rows of like length are batched together within this many, so that little of a batch is padding.
_SORTED_ROWS = 512
_MAX_DECODERS = 16
_IMAGES_PER_DECODER = 4
_POOLING_KEYS: dict[str, Pooling] = {"cls_token": "cls", "max_tokens": "max", "lasttoken": "last"}
_Item = TypeVar("_Item")


class Batcher:
    """Turns a task's samples into batches.

    It reads all labels when it is made, so that a fault in the last row is found before any costly work.
    """

    def __init__(self, request: BatchRequest) -> None:
        self._request = request
        self._task = task = request.task
        self._outputs = _scored_outputs(request)
        self._label_notes: list[str] = []
        self._labels = self._find_labels()
        self._data = samples_of(task, Path(request.data), self._labels)
        self._available, self._may_abstain = _survey(self._data, request)
        self.samples = min(task.limit or self._available, self._available)
        self._digest = hashlib.sha256()
        self._count = 0
        self.samples_done = 0.0
        self._encoder: ImageEncoder | TextEncoder
        fixed = {port.dims[0] for port in request.inputs if port.dims and isinstance(port.dims[0], int)}
        self._size = max(fixed, default=task.batch or request.batch or DEFAULT_BATCH)
        self._fills_batches = bool(fixed) or request.one_shape
        self._sorted_rows = 1
        self.least_bytes = 0
        if task.kind == "image-classification":
            self._encoder = self._image_encoder()
            self.least_bytes = self.samples * self._encoder.row_bytes
        else:
            self._encoder = self._text_encoder()
            if not self._encoder.has_mask and self._encoder.fixed_length is None and not fixed:
                self._size = 1  # such a model would take padding for words
            self._sorted_rows = _SORTED_ROWS

    @property
    def reading(self) -> ScoringRule:
        pooling = self._task.pooling or _configured_pooling(self._settings("1_Pooling/config.json"))
        return ScoringRule(self._task.kind, tuple(port.name for port in self._outputs), pooling, self._may_abstain)

    def __iter__(self) -> Iterator[tuple[Values, list[RowTarget]]]:
        """Yield each batch's inputs and rows. One that must be full repeats its last row, with no `RowTarget`."""
        for window in _chunks(self._rows(), self._size * math.ceil(self._sorted_rows / self._size)):
            window.sort(key=lambda pair: pair[0].length)
            for batch in _chunks(window, self._size):
                contents = [content for _, content in batch]
                if self._fills_batches:
                    contents += contents[-1:] * (self._size - len(batch))
                self._count += 1
                self.samples_done += sum(1 / row.parts for row, _ in batch)
                yield self._encoder.feeds(contents), [row for row, _ in batch]

    def summary(self) -> Batches:
        """Describe the batches. Call it after the last one."""
        notes = [*self._encoder.notes, *self._data.notes, *self._label_notes]
        settings = {"batch": str(self._size), **self._encoder.settings}
        digest = self._digest.hexdigest()[:16]
        classes = self._labels.count
        return Batches(
            self._count, self.samples, self._available, digest, self.reading, classes, tuple(notes), settings
        )

    def _chosen(self) -> Iterator[LabelledSample]:
        return subset(self._data, self.samples, self._available, self._request.seed)

    def _rows(self) -> Iterator[tuple[RowTarget, Any]]:
        for sample, rows in self._encoded():
            yield from rows
            self._digest.update(repr((sample.texts, float(sample.target), sample.answers)).encode())
            if sample.image:
                self._digest.update(sample.image.read_bytes())

    def _encoded(self) -> Iterator[tuple[LabelledSample, Iterable[tuple[RowTarget, Any]]]]:
        """Yield each sample with its rows. Images are decoded on every core, since a GPU may be waiting for them."""
        samples = enumerate(self._chosen())
        if self._task.kind != "image-classification":
            yield from ((sample, self._encoder.rows(number, sample)) for number, sample in samples)
            return
        decoders = min(len(os.sched_getaffinity(0)), _MAX_DECODERS)
        with ThreadPoolExecutor(decoders) as pool:
            for chunk in _chunks(samples, decoders * _IMAGES_PER_DECODER):
                decoded = [pool.submit(list, self._encoder.rows(number, sample)) for number, sample in chunk]
                for (_, sample), rows in zip(chunk, decoded, strict=True):
                    yield sample, rows.result()

    def _find_labels(self) -> Labels:
        if not self._task.kind.endswith("classification"):
            return Labels((), None)
        count = _class_count(self._outputs[0])
        if self._task.labels:
            return Labels(self._task.labels, count)
        if "labels" in self._request.files:
            return Labels(names_in_file(Path(self._request.files["labels"]), self._label_notes), count)
        names = names_in_config(self._settings("config.json"))
        is_placeholder = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
        fits = count in (None, len(names)) and not (is_placeholder and self._task.kind == "image-classification")
        return Labels(names if fits else (), count)

    def _image_encoder(self) -> ImageEncoder:
        from runner.tasks.images import ImageEncoder

        config = self._settings("preprocessor_config.json") or self._settings("config.json").get("pretrained_cfg", {})
        return ImageEncoder(self._request.inputs, self._task.preprocess, config)

    def _text_encoder(self) -> TextEncoder:
        from runner.tasks.texts import QUESTION_ROW_TOKENS, Form, TextEncoder, load_tokenizer

        form: Form = "together"
        if self._task.kind == "question-answering":
            form = "question"
        elif self._task.kind == "sentence-similarity" and _class_count(self._outputs[0], single=1) != 1:
            form = "apart"  # the model gives a vector for each text, not a score for the pair
        limits = (
            QUESTION_ROW_TOKENS if form == "question" else DEFAULT_MAX_LENGTH,
            self._settings("sentence_bert_config.json").get("max_seq_length"),
            self._settings("config.json").get("max_position_embeddings"),
        )
        max_length = self._task.max_length or min(limit for limit in limits if isinstance(limit, int) and limit > 0)
        tokenizer = load_tokenizer(Path(self._request.files["tokenizer"]), self._settings("tokenizer_config.json"))
        encoder = TextEncoder(self._request.inputs, tokenizer, form, max_length)
        if self._request.one_shape and encoder.has_mask:
            encoder.pad_to_longest(self._chosen())
        return encoder

    def _settings(self, name: str) -> dict[str, Any]:
        document = read_json(Path(self._request.files[name])) if name in self._request.files else {}
        return document if isinstance(document, dict) else {}


def _survey(samples: Iterable[LabelledSample], request: BatchRequest) -> tuple[int, bool]:
    """Count the samples, and tell whether some questions have no answer."""
    count = unanswered = 0
    for sample in samples:
        count += 1
        unanswered += not sample.answers
    if not count:
        raise SetupError(f"{request.data} holds no samples")
    if request.task.kind != "question-answering":
        return count, False
    if unanswered == count:
        raise SetupError(f"none of the {count_text(count, 'question')} in {request.data} has an answer")
    return count, unanswered > 0


def _scored_outputs(request: BatchRequest) -> list[Port]:
    """Find the outputs that the task is scored on: those that the entry names, or else the likeliest."""
    task = request.task
    ports = {port.name: port for port in request.outputs}
    max_outputs = 2 if task.kind == "question-answering" else 1
    if task.output:
        named = _outputs_named(task.output, ports)
        if len(named) > max_outputs:
            raise SetupError(f"`output` names {len(named)} outputs, more than {task.kind} reads")
        return named
    tensors = [port for port in ports.values() if "(" not in port.type and port.type != "string"]
    numbers = [port for port in tensors if is_real(port.type)] or tensors
    if task.kind == "question-answering":
        found = _answer_outputs(numbers)
    elif task.kind == "sentence-similarity":
        found = _embedding_outputs(numbers)[:1]
    else:
        found = _named(numbers, "logit|prob|softmax|score|class|pred")[:1] or numbers
    if not found or len(found) > max_outputs:
        raise SetupError(f"dlm cannot tell which to score of the outputs {', '.join(ports)}", "Name it as `output`.")
    return found


def _outputs_named(typed: str, ports: dict[str, Port]) -> list[Port]:
    names = [typed] if typed in ports else [name.strip() for name in typed.split(",")]
    for name in names:
        if name not in ports:
            raise SetupError(f"the model has no output '{name}'", suggest(name, ports))
    return [ports[name] for name in names]


def _answer_outputs(ports: list[Port]) -> list[Port]:
    """Put the logits of an answer's start before those of its end."""
    found = _named(ports, "start")[:1] + _named(ports, "end")[:1]
    if len(found) == 2:
        return found
    # TensorFlow's exports call them unstack:0 and unstack:1, and list them in any order.
    if len({port.name.partition(":")[0] for port in ports}) == 1:
        return sorted(ports, key=lambda port: port.name)
    return ports


def _embedding_outputs(ports: list[Port]) -> list[Port]:
    # BERT's pooler_output was trained for another purpose, and is a poor sentence embedding.
    by_token = [port for port in ports if len(port.dims or ()) == 3]
    return _named(ports, "sentence_embedding|text_embeds") or by_token or ports


def _named(ports: Sequence[Port], pattern: str) -> list[Port]:
    return [port for port in ports if re.search(pattern, port.name, re.IGNORECASE)]


def _class_count(port: Port, single: int | None = None) -> int | None:
    """Count the values that each row of an output has, where the graph says."""
    sizes = [size for size in (port.dims or ())[1:] if isinstance(size, int)]
    if not is_real(port.type) or port.dims is None or len(sizes) < len(port.dims) - 1:
        return None
    return math.prod(sizes) if math.prod(sizes) > 1 else single


def _configured_pooling(config: dict[str, Any]) -> Pooling:
    return next((mode for key, mode in _POOLING_KEYS.items() if config.get(f"pooling_mode_{key}")), "mean")


def _chunks(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
