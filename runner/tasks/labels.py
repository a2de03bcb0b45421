"""Match the labels in a data set to the positions in a model's output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.errors import SetupError, suggest
from runner.support.numbers import AmbiguousNumber
from runner.support.text import TextFile, encoding_note
from runner.tasks.tables import number_in
from runner.tasks.text_files import read_json

_GIVE_LABELS = "List the classes as `labels` in the task, in the order of the model's outputs."
_TRUTHS = {"false": 0.0, "true": 1.0}
_WORDNET_ID = re.compile(r"(n\d{8})[\s:,]+(.*)")


class Labels:
    """A model's classes. `names` are in its order, where they are known, and `count` is the width of its output."""

    def __init__(self, names: Sequence[str], count: int | None) -> None:
        if names and count and len(names) != count:
            cause = f"there are {len(names):,} class names, and the model has {count:,} classes"
            raise SetupError(cause, f"{_GIVE_LABELS} A background class needs a name too.")
        self.names = tuple(names)
        self.count = count or len(names) or None
        numbers = [number for name in names if (number := number_in(name, decimal_comma=True)) is not None]
        # Where classes are called 1 to 5, the label 0 is a fault and not the first of them.
        self._named_by_numbers = bool(names) and len(numbers) == len(names)
        # Where no class has a number in the thousands, the comma of `1,000` can only be a decimal one.
        self._decimal_comma = self.count is not None and max([self.count - 1, *map(abs, numbers)]) < 1000
        self._whole: dict[str, list[int]] = {}
        self._synonyms: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._whole.setdefault(self._key(name), []).append(index)
            for synonym in dict.fromkeys(map(self._key, _synonyms_in(name))):
                self._synonyms.setdefault(synonym, []).append(index)

    def knows(self, label: str) -> bool:
        return bool(self._candidates(label))

    def could_be(self, label: str) -> bool:
        return self.knows(label) or number_in(label, decimal_comma=True) is not None or label.lower() in _TRUTHS

    def index_of(self, label: str, place: str) -> int:
        """Find the class of a label, which is its name, in any case, or else its index."""
        if found := self._candidates(label):
            exact = [index for index in found if self.names[index] == label]
            return self._only(exact or found, label, place)
        number = self._number_of(label, place)
        if number is None or self._named_by_numbers:
            remedy = f"{suggest(label, self.names)} Or: {_GIVE_LABELS}" if self.names else _GIVE_LABELS
            raise SetupError(f"{place}: the label '{label[:60]}' is none of the model's classes", remedy)
        if not number.is_integer() or not 0 <= number < (self.count or 1 << 31):
            known = f"0 to {self.count - 1}" if self.count else "0 upwards"
            remedy = "A test set hides its labels as -1; use the validation set." if number == -1 else _GIVE_LABELS
            raise SetupError(f"{place}: the label {label} is not a class's index, which runs from {known}", remedy)
        return int(number)

    def _number_of(self, label: str, place: str) -> float | None:
        if self.count == 2 and label.lower() in _TRUTHS:
            return _TRUTHS[label.lower()]
        try:
            return number_in(label, decimal_comma=self._decimal_comma)
        except AmbiguousNumber as error:
            raise SetupError(f"{place}: the label '{label}' {error}", "Write it without a comma.") from error

    def _key(self, name: str) -> str:
        """Give every spelling of a name or a number the same text."""
        with suppress(AmbiguousNumber):
            if (number := number_in(name.strip(), decimal_comma=self._decimal_comma)) is not None:
                return repr(number)
        return " ".join(name.casefold().replace("_", " ").split())

    def _candidates(self, label: str) -> list[int]:
        key = self._key(label)
        return self._whole.get(key) or self._synonyms.get(key, [])

    def _only(self, indexes: list[int], label: str, place: str) -> int:
        if len(indexes) > 1:
            cause = f"{place}: the label '{label}' fits the classes {indexes[0]} and {indexes[1]}"
            raise SetupError(cause, "Use the class's index instead.")
        return indexes[0]


def names_in_file(path: Path, notes: list[str] | None = None) -> tuple[str, ...]:
    """Read class names: one a line, or JSON with a list, a map from index to name, or a config.json's `id2label`.

    If the encoding of the lines was a guess, `notes` gets a sentence that says so.
    """
    if path.suffix.lower() == ".json":
        document = read_json(path)
        names = names_in_config(document if "id2label" in _as_map(document) else {"id2label": document})
    else:
        file = TextFile.from_path(path)
        names = tuple(line.strip() for line in file.lines() if line.strip())
        if notes is not None and (note := encoding_note("the file of class names", file.encoding)):
            notes.append(note)
    if not names:
        raise SetupError(f"{path} lists no class names", "Write one a line, in the order of the model's outputs.")
    return names


def names_in_config(config: Mapping[str, Any]) -> tuple[str, ...]:
    by_index = _as_map(config.get("id2label"))
    if set(by_index) != set(map(str, range(len(by_index)))):
        return ()
    names = (by_index[str(index)] for index in range(len(by_index)))
    return tuple(" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in names)


def _as_map(listed: Any) -> Mapping[str, Any]:
    if isinstance(listed, list):
        return {str(index): name for index, name in enumerate(listed)}
    return listed if isinstance(listed, dict) else {}


def _synonyms_in(name: str) -> list[str]:
    if wordnet := _WORDNET_ID.match(name):
        return [wordnet[1], wordnet[2], *wordnet[2].split(",")]
    return name.split(",")
