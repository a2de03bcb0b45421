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
    """Return the folder of a job's golden files. Each variant has its own, since it has its own inputs."""
    variant = re.sub(r"[^\w=,.+-]", "_", variant_text(job.variant).replace(" ", ","))
    return Path(named, variant)


def save_golden(job: Job, named: str, info: ModelInfo, samples: Iterable[tuple[Values, Values]]) -> str:
    """Save inputs and outputs as golden files, and return a note for the row. Raises `OSError`."""
    from runner.accuracy.inputs.stored import write_test_data

    types = {port.name: port.type for port in info.inputs} | {name: each.type for name, each in info.outputs.items()}
    folder = golden_folder(job, named)
    write_test_data(folder, samples, types)
    return f"its outputs are saved in {folder}"
