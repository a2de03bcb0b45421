"""The process that makes a job's inputs and reference, in the folder that it starts in.

It is apart from dlm so that a model that hangs or crashes the reference costs only its own verdict.
"""

from __future__ import annotations

from pathlib import Path

from runner.accuracy.edge_cases.building import add_edge_cases
from runner.accuracy.model_info import ReferenceRequest
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.from_drawn import fill_drawn
from runner.accuracy.reference.from_stored import fill_stored
from runner.errors import SetupError
from runner.support.cached_child import serve


def make(request: ReferenceRequest, folder: Path) -> None:
    """Write the inputs and the reference into a folder. Raises `SetupError`."""
    try:
        if request.habit:
            from runner.accuracy.reference.with_habit import fill_habit  # stored outputs seldom need onnxruntime

            fill_habit(request, request.habit, Path(request.first_entry), folder)
            return
        builder = ReferenceBuilder(request, folder)
        if request.stored:
            fill_stored(builder, Path(request.stored))
        elif drawn := fill_drawn(builder):
            add_edge_cases(builder, folder, *drawn)
    except OSError as error:
        raise SetupError(f"cannot make the inputs and reference: {error}") from error


def _fill(request: ReferenceRequest, folder: Path) -> None:
    if request.spec.engine.verbose:
        import onnxruntime

        onnxruntime.set_default_logger_severity(0)
    make(request, folder)


if __name__ == "__main__":
    serve(ReferenceRequest, _fill)
