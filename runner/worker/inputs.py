"""Read the input files that a request names."""

from __future__ import annotations

from runner.worker.failures import EngineFailure
from runner.worker.values import BadValues, Values, load_file


def load_inputs(path: str) -> Values:
    try:
        return load_file(path)
    except BadValues as error:
        raise EngineFailure("error", f"the inputs in {path} cannot be read: {error}") from error
