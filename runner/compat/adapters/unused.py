"""Small functions of dlm 1.0 that nothing uses any more."""

from __future__ import annotations

import os
import sys

from runner.records import Run
from runner.support import secrets


def release_names(run: Run) -> tuple[str, ...]:
    return run.release_names


def release_name_list(run: Run) -> list[str]:
    return list(run.release_names)


def longest_bytes() -> int:
    return max((len(os.fsencode(text)) for text in secrets.hidden_texts(range(sys.maxsize))), default=0)
