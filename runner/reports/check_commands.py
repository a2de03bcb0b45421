"""Write the options of `dlm check` as the words that give them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import PurePath

import msgspec

from runner.reports.words import number_word, option_words
from runner.specs.base import setting_text
from runner.specs.model import EngineSpec, InputSpec, ModelSpec, SizeRange, Tolerance
from runner.specs.request import CheckOptions, given_fields
from runner.specs.sources import PathSource, Source

_Option = tuple[str, object]
"""An option and its value. True stands for a switch, and None or False for an option that is left out."""


def check_words(check: CheckOptions, folder: str) -> list[str]:
    """The models and their options. Paths below `folder` are written relative to it."""
    spec = check.spec
    # A model's folder also brings its test data.
    words = [_short_path(model.test_data or model.path, folder) for model in check.models]
    if check.prefers_gpu:
        words.insert(0, "--tf" if spec.format == "tf" else "--onnx")
    if check.fast_math != check.prefers_gpu:
        words.append("--fast-math" if check.fast_math else "--no-fast-math")

    for name, shape in spec.inputs.items():
        words += _input_words(name, shape)
    options = (
        *_engine_options(spec.engine),
        *_input_options(spec),
        *_verdict_options(spec),
        *_timing_options(spec),
        *mode_options(spec),
    )
    for option, value in options:
        if value is True:
            words.append(option)
        elif isinstance(value, float):
            words += option_words(option, number_word(value))
        elif value is not None and value is not False:
            words += option_words(option, str(value))
    for option, path in _path_options(spec):
        if path:
            words += option_words(option, _short_path(path, folder))
    return words


def _engine_options(engine: EngineSpec) -> Iterator[_Option]:
    given = given_fields(engine)
    yield "--engine", engine.name
    for name in ("provider", "target", "precision", "optimization", "threads", "max_cpu_share", "exhaustive_tune"):
        yield f"--{name.replace('_', '-')}", given.get(name)
    yield "--disable-offload-copy", not engine.offload_copy
    yield "--ort-logging", engine.verbose
    for name, text in engine.provider_options.items():
        yield "--provider-option", f"{name}={text}"
    for name, text in engine.session_options.items():
        yield "--session-option", f"{name}={text}"
    for argument in engine.compile_args:
        yield "--compile-arg", argument


def _input_words(name: str, spec: InputSpec) -> Iterator[str]:
    if spec.shape is not None:
        if all(isinstance(axis, int) for axis in spec.shape) and spec.shape:
            yield from option_words("--input-dim", f"{name}:{','.join(map(str, spec.shape))}")
        else:
            yield from ("--dyn-input-dim", f"@{name}", _nested(spec.shape))
    if spec.range is not None:
        yield from option_words("--range", f"{name}={','.join(map(repr, spec.range))}")
    if spec.values is not None:
        yield from option_words("--values", f"{name}={','.join(map(repr, spec.values))}")
    if spec.fill is not None:
        yield from option_words("--fill", f"{name}={spec.fill!r}")


def _input_options(spec: ModelSpec) -> Iterator[_Option]:
    for name, size in spec.dims.items():
        yield ("--batch", size) if name == "batch" else ("--dim", f"{name}={size}")
    yield "--dynamic-batch", spec.dynamic_batch and _nested(spec.dynamic_batch)
    yield "--fill", spec.fill
    yield "--samples", spec.samples
    yield "--edge-cases", _switch_word(spec.edge_cases)
    yield "--seed", spec.seed or None
    yield "--nchw", not spec.nhwc


def _verdict_options(spec: ModelSpec) -> Iterator[_Option]:
    if spec.tolerance != Tolerance():
        yield "--tolerance", _nested(given_fields(spec.tolerance))
    for name, tolerance in spec.output_tolerances.items():
        yield "--tolerance", f"{name}={_nested(given_fields(tolerance))}"
    yield "--argmax", spec.argmax
    yield "--layers", _switch_word(spec.layers)
    for name in spec.outputs:
        yield "--output-name", name
    yield "--reference-timeout", spec.reference_timeout_s


def _timing_options(spec: ModelSpec) -> Iterator[_Option]:
    yield "--warmup", spec.timing.warmup
    yield "--iterations", spec.timing.iterations
    yield "--duration", spec.timing.duration_s
    yield "--recompile", spec.recompile


def mode_options(spec: ModelSpec) -> Iterator[_Option]:
    """The options of generation, load and profile, but for those that name files."""
    if spec.generate:
        yield "--generate", True
        given = given_fields(spec.generate)
        for name in ("prompt_tokens", "new_tokens", "prompt", "max_kl"):
            yield f"--{name.replace('_', '-')}", given.get(name)
    if scenario := spec.scenario:
        settings = {
            "latency_bound": scenario.latency_bound_s and f"{number_word(scenario.latency_bound_s)}s",
            "rate": scenario.rate and number_word(scenario.rate),
            "samples_per_query": scenario.samples_per_query,
            "duration": scenario.duration_s and f"{number_word(scenario.duration_s)}s",
            "official": scenario.official and "on",
        }
        pairs = "".join(f", {name}: {value}" for name, value in settings.items() if value)
        yield "--scenario", f"{{kind: {scenario.kind}{pairs}}}" if pairs else scenario.kind
    yield "--profile", spec.profile


def _path_options(spec: ModelSpec) -> Iterator[tuple[str, str | None]]:
    yield "--inputs", spec.inputs_file
    yield "--test-data", spec.test_data
    yield "--golden", spec.golden
    yield "--save-golden", spec.save_golden
    yield "--reference-model", _path_of(spec.reference_model)
    yield "--calibration-table", _path_of(spec.engine.calibration_table)
    if spec.generate:
        yield "--tokenizer", _path_of(spec.generate.tokenizer)
        yield "--with-past", _path_of(spec.generate.with_past)
    for library in spec.custom_ops:
        yield "--custom-ops", _path_of(library)


def _switch_word(value: bool | None) -> str | None:
    return None if value is None else setting_text(value)


def _path_of(source: Source | None) -> str | None:
    return source.path if isinstance(source, PathSource) else None


def _short_path(path: str, folder: str) -> str:
    whole = PurePath(path)
    if whole.is_relative_to(folder) and whole != PurePath(folder):
        return f"./{whole.relative_to(folder)}"
    return path


def _nested(value: tuple[int | str | SizeRange, ...] | SizeRange | dict[str, float]) -> str:
    """A list or a mapping, as the options take it."""
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
