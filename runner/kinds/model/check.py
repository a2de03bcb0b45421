"""What the options of `dlm check` mean on each release."""

from __future__ import annotations

from msgspec.structs import replace

from runner.errors import UsageError
from runner.kinds.model.engine_choice import chosen_engine
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.request import CheckOptions, NamedModel
from runner.specs.sources import PathSource
from runner.worker.protocol import CPU_PROVIDER


def spec_on(release: Release, check: CheckOptions, *, on_cpu: bool) -> ModelSpec:
    """The spec with the engine's options as this release's engine takes them."""
    spec, engine = check.spec, check.spec.engine
    _refuse_conflicts(spec)
    if engine.target and not engine.name:  # an option comes before the release's own engine
        engine = replace(engine, name="migraphx")
    if chosen_engine(engine, spec.format, release) == "ort":
        return replace(spec, engine=replace(engine, target=None))

    if check.prefers_gpu and not (engine.target or release.target or on_cpu):
        engine = replace(engine, target="gpu")
    # As in MIGraphX's accuracy_checker.py, --provider then says what makes the reference.
    if engine.provider != CPU_PROVIDER and spec.format != "tf":
        spec = replace(spec, reference_provider=engine.provider)
    return replace(spec, engine=replace(engine, provider=None))


def with_model(spec: ModelSpec, model: NamedModel) -> ModelSpec:
    """The spec for one model. The test data beside it is used unless an option gives the inputs."""
    if not (spec.inputs_file or spec.golden or spec.test_data):
        spec = replace(spec, test_data=model.test_data)
    return replace(spec, source=PathSource(model.path))


def needs_gpu(spec: ModelSpec) -> bool:
    return spec.engine.target == "gpu" or spec.engine.provider not in (None, CPU_PROVIDER)


def _refuse_conflicts(spec: ModelSpec) -> None:
    if sum(map(bool, (spec.inputs_file, spec.test_data, spec.golden))) > 1:
        raise UsageError("--inputs, --test-data and --golden each give the inputs", "Give one of them.")
    if spec.golden and spec.reference_model:
        raise UsageError("--golden and --reference-model each give the reference", "Give one of them.")
