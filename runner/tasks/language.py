"""Cut the user's text into windows of tokens, for a language model's perplexity."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.accuracy.generation.layout import GraphPorts, decoder_of, head_size_in, positions_in
from runner.errors import SetupError, suggest
from runner.support.text import TextFile, encoding_note
from runner.tasks.batching import DEFAULT_MAX_LENGTH
from runner.tasks.messages import Batches, BatchRequest, RowTarget, ScoringRule
from runner.tasks.tables import DataColumn, SampleTable
from runner.tasks.text_files import read_json
from runner.tasks.texts import load_whole_text_tokenizer
from runner.worker.generation.loop import feeds_for
from runner.worker.values import Values

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_TEXT = DataColumn("text", ("text", "sentence", "content", "context", "document"))


class WindowBatcher:
    """Has the interface of `Batcher`. A sample is a window, and no two overlap."""

    least_bytes = 0

    def __init__(self, request: BatchRequest) -> None:
        self._request, task = request, request.task
        settings = self._settings("config.json")
        head_size = head_size_in(self._settings("genai_config.json")) or head_size_in(settings)
        ports = GraphPorts("the model", request.inputs, request.outputs)
        self._decoder = decoder_of([ports], request.dims, head_size, needs_cache=False)
        names = [port.name for port in request.outputs]
        if task.output and task.output not in names:
            raise SetupError(f"the model has no output '{task.output}'", suggest(task.output, names))
        tokens = next(port.name for port in self._decoder.graphs[0].inputs if port.role == "tokens")
        self.reading = ScoringRule(task.kind, (task.output or self._decoder.logits,), tokens_input=tokens)

        dims = next(port.dims for port in request.inputs if port.name == tokens) or (None, None)
        fixed_batch, fixed_length = (size if isinstance(size, int) else None for size in (dims[0], dims[-1]))
        positions = positions_in(settings) or positions_in(self._settings("genai_config.json"))
        self._length = fixed_length or task.max_length or min(DEFAULT_MAX_LENGTH, positions or DEFAULT_MAX_LENGTH)
        if positions and not fixed_length and self._length > positions:
            raise SetupError(
                f"`max_length` is {self._length:,}, and the model has {positions:,} positions", "Lower it."
            )
        if self._length < 2:
            raise SetupError("a window of one token has nothing to predict", "Give a `max_length` of 2 or more.")
        self._size = fixed_batch or task.batch or request.batch or 1
        self._fills_batches = bool(fixed_batch) or request.one_shape
        self._pads_windows = bool(fixed_length) or request.one_shape

        self._notes: list[str] = []
        windows = self._cut(self._text())
        self._available = len(windows)
        self.samples = min(task.limit or len(windows), len(windows))
        generator = random.Random(request.seed)
        chosen = sorted(range(len(windows)), key=lambda _: generator.random())[: self.samples]
        self._windows = [windows[number] for number in sorted(chosen)]
        self.samples_done = 0.0

    def __iter__(self) -> Iterator[tuple[Values, list[RowTarget]]]:
        """Padding comes after a window's tokens, so none of those sees it."""
        for start in range(0, self.samples, self._size):
            windows = self._windows[start : start + self._size]
            length = self._length if self._pads_windows else max(map(len, windows))
            tokens = np.zeros((self._size if self._fills_batches else len(windows), length), np.int64)
            for row, window in enumerate(windows):
                tokens[row, : len(window)] = window
            self.samples_done += len(windows)
            feeds = feeds_for(self._decoder, self._decoder.graphs[0], tokens, 0, logits_to_keep=length)
            yield feeds, [RowTarget(start + row, length=len(window)) for row, window in enumerate(windows)]

    def summary(self) -> Batches:
        digest = hashlib.sha256(repr(self._windows).encode()).hexdigest()[:16]
        scored = sum(len(window) - 1 for window in self._windows)
        settings = {"batch": str(self._size), "max_length": str(self._length), "scored_tokens": str(scored)}
        count = -(-self.samples // self._size)
        return Batches(count, self.samples, self._available, digest, self.reading, None, tuple(self._notes), settings)

    def _text(self) -> str:
        path = Path(self._request.data)
        file = TextFile.from_path(path)
        self._notes += filter(None, [encoding_note(path.name, file.encoding)])
        if path.suffix.lower() in _TABLE_SUFFIXES:
            rows = SampleTable(file, [_TEXT], self._request.task.columns, lambda _: False)
            text = "\n\n".join(row.cells["text"] for row in rows)
        else:
            with file.open() as opened:
                text = opened.read()
        return text.strip()

    def _cut(self, text: str) -> list[list[int]]:
        """A model that is trained with a first token of its own gets it at the start of every window."""
        tokenizer = load_whole_text_tokenizer(Path(self._request.files["tokenizer"]))
        marked = tokenizer.encode("a")
        start = marked.ids[:1] if marked.special_tokens_mask[:1] == [1] else []
        tokens, room = tokenizer.encode(text, add_special_tokens=False).ids, self._length - len(start)
        windows = [start + tokens[place : place + room] for place in range(0, len(tokens), room)]
        if not (windows := [window for window in windows if len(window) > 1]):
            raise SetupError(f"{self._request.data} holds too little text to score", "Give at least a sentence.")
        return windows

    def _settings(self, name: str) -> dict[str, Any]:
        document = read_json(Path(self._request.files[name])) if name in self._request.files else {}
        return document if isinstance(document, dict) else {}
