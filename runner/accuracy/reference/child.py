"""The process that makes a job's inputs and reference, in the folder that it starts in.

It is apart from dlm so that a model that hangs or crashes the reference costs only its own verdict.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

import msgspec

from runner.accuracy.model_info import ORDER_FILE, REFUSAL_FILE, ReferenceRequest
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.from_drawn import fill_drawn
from runner.accuracy.reference.from_stored import fill_stored
from runner.errors import SetupError


def make(order: ReferenceRequest, folder: Path) -> None:
    """Raises `SetupError`."""
    try:
        if order.habit:
            from runner.accuracy.reference.with_habit import fill_habit  # stored outputs seldom need onnxruntime

            fill_habit(order, order.habit, Path(order.first_entry), folder)
            return
        entry = ReferenceBuilder(order, folder)
        if order.stored:
            fill_stored(entry, Path(order.stored))
        else:
            fill_drawn(entry)
    except OSError as error:
        raise SetupError(f"cannot make the inputs and reference: {error}") from error


def _main() -> int:
    order = msgspec.json.decode(Path(ORDER_FILE).read_bytes(), type=ReferenceRequest)
    if order.spec.engine.verbose:
        import onnxruntime

        onnxruntime.set_default_logger_severity(0)
    try:
        make(order, Path.cwd())
    except SetupError as error:
        refusal = [text.encode(errors="replace").decode() for text in (error.cause, error.remedy)]
        Path(REFUSAL_FILE).write_bytes(msgspec.json.encode(refusal))
        return 1
    return 0


if __name__ == "__main__":
    _status = _main()
    sys.stdout.flush()
    os._exit(_status)  # tearing down a large session takes long, and serves nothing
