"""Find the files in a folder of ONNX test data: `test_data_set_N/input_I.pb` and `output_I.pb`."""

from __future__ import annotations

import re
from pathlib import Path


def set_folders(folder: Path) -> list[Path]:
    return [path for path in _numbered(folder, r"test_data_set_(\d{1,9})").values() if path.is_dir()]


def value_files(set_folder: Path, side: str) -> dict[int, Path]:
    return _numbered(set_folder, rf"{side}_(\d{{1,9}})\.pb")


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return dict(sorted((int(match[1]), path) for path in paths if (match := re.fullmatch(pattern, path.name))))
