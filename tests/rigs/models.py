"""Small ONNX models, written in ONNX's text form, and the check of one without the worker's process."""

from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import numpy_helper

from runner.accuracy.model_info import FACTS_FILE, ModelInfo, ReferenceRequest
from runner.accuracy.reference import child as maker
from runner.accuracy.reference.cached import CachedReference
from runner.accuracy.tolerance.compare import compare_outputs
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.worker.engines.ort_session import Session
from runner.worker.protocol import EngineSettings

QUICK = ("--iterations", "1", "--warmup", "0")
"""Options of `dlm check` for a test that is not about timing."""
_DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3, "acme": 1}


def save_model(path, text, *, opset=17, external=False, **weights):
    """`text` is a graph such as `(float[2] x) => (float[2] y) { y = Relu(x) }`. Keywords are its initializers."""
    domains = {"": opset, **{name: version for name, version in _DOMAINS.items() if f"{name}." in text}}
    imports = ", ".join(f'"{name}": {version}' for name, version in domains.items())
    model = onnx.parser.parse_model(f"<ir_version: {8 if opset < 20 else 10}, opset_import: [{imports}]> model {text}")
    for name, value in weights.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    location = f"{path.name}_data"
    path.with_name(location).unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=location, size_threshold=0)
    return path


def weights(*shape, seed=0, spread=None):
    spread = shape[0] ** -0.5 if spread is None else spread
    return (np.random.default_rng(seed).standard_normal(shape) * spread).astype(np.float32)


def spec_of(model, **settings):
    return ModelSpec(PathSource(str(model)), **settings)


def prepare_here(model, folder, *, reference=None, stored=None, **settings):
    """The inputs and reference that a job would get, made in this process and in a folder of the caller's."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    order = ReferenceRequest(
        spec_of(model, **settings), str(model), reference and str(reference), stored and str(stored)
    )
    maker.make(order, Path(folder))
    return CachedReference(Path(folder), msgspec.json.decode(Path(folder, FACTS_FILE).read_bytes(), type=ModelInfo))


def samples_of(prepared, part, group=0):
    return [prepared.values(part, group, sample) for sample in range(prepared.facts.groups[group].samples)]


def run_engine(model, samples, **settings):
    """onnxruntime as the worker sets it up."""
    session = Session(model if isinstance(model, bytes) else str(model), EngineSettings(threads=1, **settings))
    return [session.run(feeds) for feeds in samples]


def judge_outputs(prepared, actual, **settings):
    sides = (actual, samples_of(prepared, "expected"), samples_of(prepared, "spread"))
    return compare_outputs(*sides, prepared.facts.outputs, spec_of("", **settings))
