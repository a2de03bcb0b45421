"""Remember which lines of a perf.csv came from a run. The file cannot tell: two runs may give equal lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from runner.records import Row, Run
from runner.support.cache import content_key
from runner.support.files import write_atomically

_FOLDER = "exported"


class Exported:
    """For one perf.csv, the marks of the lines that each row has added to it. They lie in the row's run folder."""

    def __init__(self, run: Run, path: Path) -> None:
        self._run = run
        self._name = f"{content_key(ascii(str(path)))}.json"
        self._marks: dict[Path, dict[str, list[str]]] = {}

    def is_among(self, row: Row, present: Counter[str]) -> bool:
        """Whether the row was added before and its lines are still there. They are then taken out of `present`."""
        marks = Counter(self._of(row).get(row.job.title, ()))
        if not marks or any(present[mark] < count for mark, count in marks.items()):
            return False
        present.subtract(marks)
        return True

    def has(self, row: Row) -> bool:
        return row.job.title in self._of(row)

    def add(self, row: Row, marks: Iterable[str]) -> None:
        self._of(row)[row.job.title] = list(marks)

    def store(self) -> None:
        for file, marks in self._marks.items():
            with suppress(OSError):  # in results that are only readable, a second report adds its lines again
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, msgspec.json.encode(marks))

    def _of(self, row: Row) -> dict[str, list[str]]:
        file = Path(row.rerun.folder if row.rerun else self._run.folder, _FOLDER, self._name)
        if file not in self._marks:
            self._marks[file] = {}
            with suppress(OSError, msgspec.DecodeError):
                self._marks[file] = msgspec.json.decode(file.read_bytes(), type=dict[str, list[str]])
        return self._marks[file]


def mark_of(cells: Mapping[str, str]) -> str:
    """Name a line by its filled cells, so that a column which is added later changes nothing."""
    return content_key({column: ascii(cell.strip()) for column, cell in cells.items() if cell.strip()})
