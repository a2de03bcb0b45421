"""The readers of dlm 1.0 that took a path and an encoding."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.support.text import TextFile
from runner.tasks import tables
from runner.tasks.text_files import JsonRecords, holds_json

_OLD_NAMES = {"utf_8": "utf-8-sig", "utf_8_sig": "utf-8-sig", "utf_16": "utf-16", "utf_32": "utf-32"}


def encoding_of(path: Path) -> str:
    encoding = TextFile.from_path(path).encoding
    return _OLD_NAMES.get(encoding, encoding)


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    return TextFile(path, encoding).lines()


def starts_like_json(path: Path, encoding: str) -> bool:
    return holds_json(TextFile(path, encoding))


def json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for record in JsonRecords(TextFile(path, encoding)):
        yield record.line, record.members


def number_of(cell: str) -> float | None:
    return tables.number_in(cell, decimal_comma=True)


class Table(tables.SampleTable):
    def __init__(self, path: Path, columns: Any, chosen: Any, is_label: Any) -> None:
        self.encoding = encoding_of(path)
        super().__init__(TextFile(path, self.encoding), columns, chosen, is_label)
