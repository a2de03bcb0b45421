"""Golden files: a job's inputs and the engine's outputs, kept as ONNX test data to be the reference of later runs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from runner.accuracy.model_info import ModelInfo
from runner.specs.base import variant_text
from runner.specs.job import Job
from runner.worker.values import Values


def golden_folder(job: Job, named: str) -> Path:
    """Each variant has inputs of its own, and so a folder of its own."""
    variant = re.sub(r"[^\w=,.+-]", "_", variant_text(job.variant).replace(" ", ","))
    return Path(named, variant)


def save_golden(job: Job, named: str, facts: ModelInfo, samples: Iterable[tuple[Values, Values]]) -> str:
    """Returns a note for the row. Raises `OSError`."""
    from runner.accuracy.inputs.stored import write_test_data

    types = {port.name: port.type for port in facts.inputs} | {name: each.type for name, each in facts.outputs.items()}
    folder = golden_folder(job, named)
    write_test_data(folder, samples, types)
    return f"its outputs are saved in {folder}"
