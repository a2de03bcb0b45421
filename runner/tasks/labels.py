"""Match the labels in a data set to the positions in a model's output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.errors import SetupError, suggest
from runner.tasks.tables import number_of
from runner.tasks.text_files import encoding_of, lines_of, read_json

_GIVE_LABELS = "List the classes as `labels` in the task, in the order of the model's outputs."
_TRUTHS = {"false": 0.0, "true": 1.0}
_WORDNET_ID = re.compile(r"(n\d{8})[\s:,]+(.*)")


class Labels:
    """`names` are the classes in the model's order, where they are known, and `count` is the width of its output."""

    def __init__(self, names: Sequence[str], count: int | None) -> None:
        if names and count and len(names) != count:
            cause = f"there are {len(names):,} class names, and the model has {count:,} classes"
            raise SetupError(cause, f"{_GIVE_LABELS} A background class needs a name too.")
        self.names = tuple(names)
        self.count = count or len(names) or None
        self._whole: dict[str, list[int]] = {}
        self._synonyms: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._whole.setdefault(_key(name), []).append(index)
            parts = [wordnet[1], wordnet[2], *wordnet[2].split(",")] if (wordnet := _WORDNET_ID.match(name)) else []
            for synonym in dict.fromkeys(map(_key, parts or name.split(","))):
                self._synonyms.setdefault(synonym, []).append(index)
        # Where classes are called 1 to 5, the label 0 is a fault and not the first of them.
        self._named_by_numbers = bool(names) and all(number_of(name) is not None for name in names)

    def knows(self, label: str) -> bool:
        return bool(self._candidates(label))

    def could_be(self, label: str) -> bool:
        return self.knows(label) or number_of(label) is not None or label.lower() in _TRUTHS

    def index_of(self, label: str, place: str) -> int:
        """A label is a class's name, in any case, or else its index."""
        if exact := [index for index in self._candidates(label) if self.names[index] == label]:
            return self._only(exact, label, place)
        if found := self._candidates(label):
            return self._only(found, label, place)
        number = _TRUTHS.get(label.lower()) if self.count == 2 else None
        number = number_of(label) if number is None else number
        if number is None or self._named_by_numbers:
            remedy = f"{suggest(label, self.names)} Or: {_GIVE_LABELS}" if self.names else _GIVE_LABELS
            raise SetupError(f"{place}: the label '{label[:60]}' is none of the model's classes", remedy)
        if not number.is_integer() or not 0 <= number < (self.count or 1 << 31):
            known = f"0 to {self.count - 1}" if self.count else "0 upwards"
            remedy = "A test set hides its labels as -1; use the validation set." if number == -1 else _GIVE_LABELS
            raise SetupError(f"{place}: the label {label} is not a class's index, which runs from {known}", remedy)
        return int(number)

    def _candidates(self, label: str) -> list[int]:
        return self._whole.get(_key(label)) or self._synonyms.get(_key(label), [])

    def _only(self, indexes: list[int], label: str, place: str) -> int:
        if len(indexes) > 1:
            cause = f"{place}: the label '{label}' fits the classes {indexes[0]} and {indexes[1]}"
            raise SetupError(cause, "Use the class's index instead.")
        return indexes[0]


def names_in_file(path: Path) -> tuple[str, ...]:
    """One name a line, or JSON: a list, a map from index to name, or a config.json."""
    if path.suffix.lower() == ".json":
        document = read_json(path)
        names = names_in_config(document if "id2label" in _as_map(document) else {"id2label": document})
    else:
        names = tuple(name for line in lines_of(path, encoding_of(path)) if (name := line.strip()))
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


def _key(name: str) -> str:
    number = number_of(name.strip())
    return " ".join(name.casefold().replace("_", " ").split()) if number is None else repr(number)
