"""The files and the entry point of the child processes of 1.0."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from runner.errors import SetupError
from runner.support.cached_child import write_refusal
from runner.tasks.messages import BatchRequest, ChildRequest

ORDER_FILE = "order.json"


def task_child_main(action: Any, folder: Path, *model: str) -> None:
    """Answer the `order.json` in a folder, or leave a refusal there."""
    from runner.tasks.child import fill

    try:
        batches = None if action == "outline" else _read_order(folder)
        fill(ChildRequest(action, model[0] if model else "", batches), folder)
    except SetupError as error:
        write_refusal(error, folder)


def _read_order(folder: Path) -> BatchRequest:
    try:
        return msgspec.json.decode((folder / ORDER_FILE).read_bytes(), type=BatchRequest)
    except OSError as error:
        raise SetupError(f"cannot use {error.filename}: {error.strerror}") from error
