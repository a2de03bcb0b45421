"""Fill a cache folder with a second reference, which has an engine's known habit, for the inputs of the first."""

from __future__ import annotations

import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.model_info import FACTS_FILE, Habit, ModelInfo, Part, ReferenceRequest, sample_file
from runner.accuracy.reference.cpu_reference import open_probe, open_reference
from runner.accuracy.tolerance.rounding import measure_spread
from runner.errors import SetupError
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings
from runner.worker.values import Values, save_values

_PROBE_RUNS = 4


def fill_habit(request: ReferenceRequest, habit: Habit, first: Path, folder: Path) -> None:
    """Run the model under test with a habit, on the inputs in the folder `first`. Raises `SetupError`."""
    info = msgspec.json.decode((first / FACTS_FILE).read_bytes(), type=ModelInfo)
    properties = info.own_outputs or info.outputs
    if habit.name == "int8-activations":
        properties = {name: replace(own, precision="int8") for name, own in properties.items()}

    def save(part: Part, group: int, sample: int, values: Values) -> None:
        (folder / part).mkdir(exist_ok=True)
        save_values(folder / sample_file(part, group, sample), values)

    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            model = _optimised(Path(request.model), Path(scratch)) if habit.after_optimiser else Path(request.model)
            reference = open_reference(model, habit, request.custom_ops)
            probe = open_probe(model, request.spec.engine.precision, habit, request.custom_ops)
        for number, group in enumerate(info.all_groups):
            if group.problem:
                continue
            for sample in range(group.samples):
                feeds = map_file(first / sample_file("inputs", number, sample))
                expected = reference.run(feeds, list(properties))
                probes = (probe.run(feeds, list(properties)) for _ in range(_PROBE_RUNS))
                save("expected", number, sample, expected)
                save("spread", number, sample, measure_spread(expected, probes, properties))
    except EngineFailure as failure:
        raise SetupError(f"it cannot run the model: {failure}") from failure
    (folder / FACTS_FILE).write_bytes(msgspec.json.encode(replace(info, outputs=properties, own_outputs={})))


def _optimised(model: Path, folder: Path) -> Path:
    """Save the model after the basic optimisations, which come before a provider takes its nodes."""
    options = {
        "optimized_model_filepath": str(folder / "model.onnx"),
        "session.optimized_model_external_initializers_file_name": "weights.bin",
    }
    Session(str(model), EngineSettings(optimization="basic", session_options=options))
    return folder / "model.onnx"
