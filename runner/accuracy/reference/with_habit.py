"""Fill an entry with a second reference, which has a known habit of an engine, for the inputs of the first."""

from __future__ import annotations

import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.accuracy.model_info import FACTS_FILE, Habit, ModelInfo, Part, ReferenceRequest, sample_file
from runner.accuracy.reference.cpu_reference import open_probe, open_reference
from runner.accuracy.tolerance.rounding import measure_spread
from runner.errors import SetupError
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings
from runner.worker.values import Values, load_file, save_values

_PROBE_RUNS = 4


def fill_habit(order: ReferenceRequest, habit: Habit, first: Path, folder: Path) -> None:
    """`first` is the entry that has the inputs. The model is always the one under test. Raises `SetupError`."""
    facts = msgspec.json.decode((first / FACTS_FILE).read_bytes(), type=ModelInfo)
    traits = facts.own_outputs or facts.outputs

    def save(part: Part, group: int, sample: int, values: Values) -> None:
        (folder / part).mkdir(exist_ok=True)
        save_values(folder / sample_file(part, group, sample), values)

    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            model = _optimised(Path(order.model), Path(scratch)) if habit.after_optimiser else Path(order.model)
            reference = open_reference(model, habit)
            probe = open_probe(model, order.spec.engine.precision, habit)
        for number, group in enumerate(facts.groups):
            if group.problem:
                continue
            for sample in range(group.samples):
                feeds = load_file(first / sample_file("inputs", number, sample))
                expected = reference.run(feeds, list(traits))
                probes = (probe.run(feeds, list(traits)) for _ in range(_PROBE_RUNS))
                save("expected", number, sample, expected)
                save("spread", number, sample, measure_spread(expected, probes, traits))
    except EngineFailure as failure:
        raise SetupError(f"it cannot run the model: {failure}") from failure
    (folder / FACTS_FILE).write_bytes(msgspec.json.encode(replace(facts, outputs=traits, own_outputs={})))


def _optimised(model: Path, folder: Path) -> Path:
    """After the basic optimisations, which are those that come before a provider takes its nodes."""
    options = {
        "optimized_model_filepath": str(folder / "model.onnx"),
        "session.optimized_model_external_initializers_file_name": "weights.bin",
    }
    Session(str(model), EngineSettings(optimization="basic", session_options=options))
    return folder / "model.onnx"
