"""The options of `dlm check`, those of MIGraphX's accuracy_checker.py among them. Values are read as a suite's are."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.cli import values
from runner.errors import SuiteError, UsageError
from runner.kinds.model.keys import MODEL_KEYS
from runner.kinds.model.mode_keys import GENERATE_KEYS, SCENARIO_KEYS
from runner.kinds.model.named_models import models_named
from runner.specs.generation import GenerateSpec
from runner.specs.load import ScenarioSpec
from runner.specs.model import EngineSpec, InputSpec, ModelSpec, SizeRange, TimingSpec, Tolerance
from runner.specs.request import CheckOptions
from runner.specs.sources import PathSource
from runner.suite.document import Node, Origin, parse_document

_KEYS = {key.name: key for key in (*GENERATE_KEYS, *SCENARIO_KEYS, *MODEL_KEYS)}

_Add = Callable[..., object]


def add_check_options(parser: argparse.ArgumentParser) -> None:
    summary = "an ONNX or .ort file, a folder with one and its test_data_set_N folders, or a folder of such folders"
    parser.add_argument("paths", nargs="*", metavar="MODEL", help=summary)
    _add_input_options(parser.add_argument_group("inputs").add_argument)
    _add_verdict_options(parser.add_argument_group("verdict").add_argument)
    _add_engine_options(parser.add_argument_group("engine").add_argument)
    _add_mode_options(parser.add_argument_group("generation, load and profile").add_argument)
    _add_checker_options(parser.add_argument_group("as in MIGraphX's accuracy_checker.py").add_argument)


def _add_input_options(add: _Add) -> None:
    add("--batch", **_like("batch", "N"), help="the size of the inputs' open batch axis (default: 1)")
    add("--input-dim", **_many("NAME:D0,D1", _shape), help="an input's shape. Any input's NAME may hold * and ?")
    add("--dim", **_many("NAME=SIZE", _dimension), help="the size of a named dimension")
    add("--range", **_many("NAME=LOW,HIGH", _content("range")), help="where an input's random values lie")
    add("--values", **_many("NAME=V1,V2", _content("values")), help="every element of an input")
    add("--fill", **_many("[NAME=]V", _fill), help="one value for all of an input, or of every input")
    add(
        "--inputs",
        dest="inputs_file",
        type=_existing,
        metavar="FILE.npz",
        help="inputs by name; the rest are generated",
    )
    add("--samples", **_like("samples", "N"), help="how many sets of inputs to generate (default: 3)")
    add(
        "--edge-cases",
        **_like("edge_cases", "on|off"),
        help="untimed odd shapes and values (default: on for generated inputs)",
    )
    add("--seed", **_like("seed", "N"), default=0, help="the seed of the inputs (default: 0)")
    add(
        "--dynamic-batch",
        "--default-dyn-dim",
        type=_size_range,
        metavar="MIN-MAX",
        help="compile once, check each size",
    )
    add(
        "--dyn-input-dim",
        nargs=2,
        action="append",
        default=[],
        metavar=("@NAME", "DIMS"),
        help="the same for one input, as in migraphx-driver: '[{min:1, max:4}, 3, 224, 224]'",
    )
    add("--split-single-dyn-dim", action="store_true", help="has no effect; MIGraphX always does this")


def _add_verdict_options(add: _Add) -> None:
    add(
        "--tolerance", **_many("[OUTPUT=]X", _tolerance), help="atol and rtol, or {rms: X, ...} (default: by precision)"
    )
    add("--atol", type=_limit("atol"), metavar="X", help="the absolute difference allowed")
    add("--rtol", type=_limit("rtol"), metavar="X", help="the difference allowed relative to the reference")
    add("--argmax", action="store_true", help="compare only the position of each row's largest value")
    add("--layers", **_like("layers", "on|off"), help="check layer by layer too (default: on if quantized or 16-bit)")
    add("--output-name", **_many("NAME", str), help="run and compare only this output; for TensorFlow, any node")
    add("--reference-model", type=_existing, metavar="FILE", help="compare with this model's outputs")
    add(
        "--reference-timeout",
        **_like("reference_timeout", "TIME"),
        help="the reference's limit (default: --timeout, and at least 20 s)",
    )
    add("--test-data", type=_existing, metavar="DIR", help="take inputs and outputs from its test_data_set_N folders")
    add("--golden", type=_existing, metavar="DIR", help="compare with what --save-golden kept")
    add("--save-golden", **_like("save_golden", "DIR"), help="keep the inputs and the engine's outputs as test data")


def _add_engine_options(add: _Add) -> None:
    add(
        "--engine",
        **_like("engine", "NAME"),
        help="ort, migraphx, onnx-mlir, MODULE:CLASS or FILE.py (default: by --target or release, else ort)",
    )
    add("--provider", **_like("provider", "NAME"), help="on ort, the one under test; on MIGraphX, the reference's")
    add("--provider-option", **_many("K=V", values.assignment), help="an option of that provider")
    add("--session-option", **_many("K=V", values.assignment), help="an option of onnxruntime's session")
    add("--custom-ops", **_many("LIBRARY", _existing), help="a library of operators, for the engine and the reference")
    add("--optimization", **_like("optimization", "LEVEL"), default="all", help="off, basic, extended or all (default)")
    add(
        "--precision",
        **_like("precision", "TYPE"),
        help="the engine converts the model to tf32, fp16, bf16 or int8",
    )
    add("--int8", dest="precision", action="store_const", const="int8", help="short for --precision int8")
    add("--calibration-table", type=_existing, metavar="FILE", help="for int8 on the MIGraphX provider")
    add(
        "--fast-math",
        action=argparse.BooleanOptionalAction,
        help="trade accuracy for speed (default: off, but on with --onnx or --tf)",
    )
    add("--threads", **_like("threads", "N"), help="threads within an operator, on the CPU")
    add("--max-cpu-share", **_like("max_cpu_share", "SHARE"), help="the time that may fall to the CPU (default: 0.5)")
    add("--compile-arg", **_many("ARG", str), help="a further argument of onnx-mlir; write --compile-arg=-O2")
    add("--recompile", action="store_true", help="compile in every launch, and load no saved program")
    add("--nchw", dest="nhwc", action="store_false", help="a TensorFlow graph's images have their channels first")
    add("--warmup", **_like("warmup", "N"), help="untimed runs (default: by the model's speed)")
    add("--iterations", **_like("iterations", "N"), help="timed runs (default: by the model's speed)")
    add("--duration", **_like("duration", "TIME"), help="how long to keep timing")


def _add_mode_options(add: _Add) -> None:
    add("--generate", action="store_true", help="run a decoder as a generator; each of the next six implies it")
    add("--prompt-tokens", **_like("prompt_tokens", "N"), help="the prompt's length (default: --prompt's, or 32)")
    add("--new-tokens", **_like("new_tokens", "N"), help="the tokens to generate (default: 32)")
    add("--prompt", type=_prompt, metavar="TEXT", help="a text to go on from (default: dlm's, or seeded token ids)")
    add("--tokenizer", type=_existing, metavar="FILE", help="tokenizer.json (default: the one beside the model)")
    add("--with-past", type=_existing, metavar="FILE", help="the graph for later tokens, where that is a second file")
    add("--max-kl", **_like("max_kl", "X"), help="a limit on the mean KL divergence, in place of dlm's own limits")
    add(
        "--scenario",
        type=lambda text: _read_yaml("scenario", _as_yaml(text)),
        metavar="NAME",
        help="MLPerf LoadGen's single-stream, multi-stream, server or offline; or {kind: NAME, official: on, ...}",
    )
    add("--latency-bound", **_like("latency_bound", "TIME"), help="what 99%% of a server's queries must keep: 15ms")
    add("--profile", action="store_true", help="show the time of each operator and node, and keep a trace")


def _add_checker_options(add: _Add) -> None:
    add("--onnx", metavar="FILE", help="the model, on MIGraphX and with fast math")
    add("--tf", metavar="FILE", help="a frozen TensorFlow graph, likewise; TensorFlow is the reference")
    add("--target", **_like("target", "NAME"), help="MIGraphX's target: gpu, cpu or ref")
    add("--fill0", action="store_true", help="short for --fill 0")
    add("--fill1", action="store_true", help="short for --fill 1")
    add("--fp16", dest="precision", action="store_const", const="fp16", help="short for --precision fp16")
    add("--disable-fast-math", dest="fast_math", action="store_false", default=None, help="same as --no-fast-math")
    add("--disable-offload-copy", dest="offload_copy", action="store_false", help="time without copies to the GPU")
    add("--exhaustive_tune", "--exhaustive-tune", action="store_true", help="let MIGraphX try every kernel")
    add("--ort-run", action="store_true", help="run the model on onnxruntime only")
    add("--ort-logging", action="store_true", help="turn on onnxruntime's verbose log")
    add("--ort-disable-affinity", dest="threads", **_like("threads", "N"), help="same as --threads")
    add("--verbose", action="store_true", help="show how the inputs were made, and the values that are wrong")
    add("--show-test-data", action="store_true", help="show the inputs and the reference's outputs")


def check_options_of(options: argparse.Namespace) -> CheckOptions:
    models = models_named([*options.paths, *filter(None, (options.onnx, options.tf))])
    return replace(options_for_any_model(options), models=tuple(models))


def options_for_any_model(options: argparse.Namespace) -> CheckOptions:
    """What the options say, apart from which models to check."""
    _refuse_conflicts(options)
    is_like_checker = bool(options.onnx or options.tf)
    fast_math = is_like_checker if options.fast_math is None else options.fast_math
    return CheckOptions(models=(), spec=_spec(options), fast_math=fast_math, prefers_gpu=is_like_checker)


def _spec(options: argparse.Namespace) -> ModelSpec:
    dims = dict(options.dim)
    if options.batch is not None:
        dims["batch"] = options.batch
    tolerances = dict(options.tolerance)
    tolerance = tolerances.pop("", Tolerance())
    if options.atol is not None:
        tolerance = replace(tolerance, atol=options.atol)
    if options.rtol is not None:
        tolerance = replace(tolerance, rtol=options.rtol)
    return ModelSpec(
        source=PathSource(""),
        format="tf" if options.tf else "onnx",
        engine=_engine(options),
        timing=TimingSpec(options.warmup, options.iterations, options.duration),
        inputs=_inputs(options),
        dims=dims,
        dynamic_batch=options.dynamic_batch,
        fill=_fill_of_every_input(options),
        inputs_file=options.inputs_file,
        test_data=options.test_data,
        samples=options.samples,
        seed=options.seed,
        outputs=tuple(dict.fromkeys(options.output_name)),
        nhwc=options.nhwc,
        tolerance=tolerance,
        output_tolerances=tolerances,
        argmax=options.argmax,
        reference_model=PathSource(options.reference_model) if options.reference_model else None,
        reference_timeout_s=options.reference_timeout,
        golden=options.golden,
        save_golden=options.save_golden,
        layers=options.layers,
        edge_cases=options.edge_cases,
        custom_ops=tuple(map(PathSource, options.custom_ops)),
        generate=_generate(options),
        scenario=_scenario(options),
        profile=options.profile,
        recompile=options.recompile,
    )


def _generate(options: argparse.Namespace) -> GenerateSpec | None:
    given = {key.name: value for key in GENERATE_KEYS if (value := getattr(options, key.name)) is not None}
    given.update({name: PathSource(given[name]) for name in ("tokenizer", "with_past") if name in given})
    return GenerateSpec(**given) if given or options.generate else None


def _scenario(options: argparse.Namespace) -> ScenarioSpec | None:
    scenario: ScenarioSpec | None = options.scenario
    if options.latency_bound is None:
        return scenario
    if scenario is None or scenario.kind != "server":
        raise UsageError("--latency-bound is for the scenario server", "Give --scenario server, or leave it out.")
    return replace(scenario, latency_bound_s=options.latency_bound)


def _fill_of_every_input(options: argparse.Namespace) -> float | None:
    if options.fill0:
        return 0.0
    if options.fill1:
        return 1.0
    fills: dict[str, InputSpec] = dict(options.fill)
    return fills[""].fill if "" in fills else None


def _refuse_conflicts(options: argparse.Namespace) -> None:
    if options.tf and (options.onnx or options.paths):
        raise UsageError("--tf cannot be checked together with ONNX models", "Check them one after the other.")
    if options.tf and (options.ort_run or options.engine not in (None, "migraphx")):
        raise UsageError("only MIGraphX reads TensorFlow graphs", "Leave out --engine and --ort-run.")
    if options.ort_run and options.engine not in (None, "ort"):
        raise UsageError(f"--ort-run contradicts --engine {options.engine}", "Give one of them.")


def _engine(options: argparse.Namespace) -> EngineSpec:
    name = options.engine
    if options.ort_run:
        name = "ort"
    elif name is None and (options.onnx or options.tf):
        name = "migraphx"
    shares = {} if options.max_cpu_share is None else {"max_cpu_share": options.max_cpu_share}
    return EngineSpec(
        name=name,
        provider=options.provider,
        target=options.target,
        precision=None if options.ort_run else options.precision,
        optimization=options.optimization,
        provider_options=dict(options.provider_option),
        session_options=dict(options.session_option),
        threads=options.threads,
        offload_copy=options.offload_copy,
        exhaustive_tune=options.exhaustive_tune,
        calibration_table=PathSource(options.calibration_table) if options.calibration_table else None,
        compile_args=tuple(options.compile_arg),
        verbose=options.ort_logging,
        **shares,
    )


def _inputs(options: argparse.Namespace) -> dict[str, InputSpec]:
    shapes = dict(options.input_dim)
    for name, dims in options.dyn_input_dim:
        try:
            shapes[name.removeprefix("@")] = _read_input({"shape": _as_yaml(dims)}).shape
        except argparse.ArgumentTypeError as error:
            remedy = 'Write --dyn-input-dim @NAME "[{min:1, max:4}, 3, 224, 224]".'
            raise UsageError(f"--dyn-input-dim {name}: {error}", remedy) from error
    contents: dict[str, InputSpec] = {}
    for name, content in (*options.range, *options.values, *options.fill):
        if name and contents.setdefault(name, content) != content:
            raise UsageError(f"two options say what the input '{name}' holds", "Keep one.")
    return {name: replace(contents.get(name, InputSpec()), shape=shapes.get(name)) for name in (*shapes, *contents)}


def _like(key: str, metavar: str) -> dict[str, Any]:
    return {"type": lambda text: _read(key, lambda: Node.from_option("", text)), "metavar": metavar}


def _many(metavar: str, parse: Callable[[str], object]) -> dict[str, Any]:
    return {"type": parse, "action": "append", "default": [], "metavar": metavar}


def _read(key: str, node: Callable[[], Node]) -> Any:
    try:
        return _KEYS[key].shape.read(node())
    except SuiteError as error:  # its place is one in a document that the user never saw
        raise argparse.ArgumentTypeError(str(UsageError(error.fault, error.remedy))) from error


def _read_yaml(key: str, text: str) -> Any:
    return _read(key, lambda: parse_document(text, Origin("", Path.cwd())))


def _as_yaml(text: str) -> str:
    """Make a list or mapping valid YAML, which needs a space in MIGraphX's `{min:1}`. Anything else stays text."""
    is_nested = text.lstrip().startswith(("[", "{"))
    return re.sub(r":(?=\S)", ": ", " ".join(text.split())) if is_nested else json.dumps(text)


def _read_input(fields: dict[str, str]) -> InputSpec:
    lines = "".join(f"\n  {name}: {value}" for name, value in fields.items())
    spec: InputSpec = _read_yaml("inputs", f"input:{lines}")["input"]
    return spec


def _named(text: str, example: str) -> tuple[str, str]:
    """Split NAME=VALUE at the last `=`, since the name of an input may hold one too."""
    name, _, value = text.rpartition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form {example}")
    return name.removeprefix("@"), value


def _shape(text: str) -> tuple[str, tuple[int | str | SizeRange, ...] | None]:
    name, dims = _named(re.sub(r":(?=[^:=]*$)", "=", text), "NAME:1,3,224,224")
    return name, _read_input({"shape": _as_yaml(dims)}).shape


def _dimension(text: str) -> tuple[str, int]:
    name, size = _named(text, "NAME=SIZE")
    return name, _read_yaml("dims", f"size: {json.dumps(size)}")["size"]


def _content(key: str) -> Callable[[str], tuple[str, InputSpec]]:
    def parse(text: str) -> tuple[str, InputSpec]:
        name, numbers = _named(text, "NAME=1,2")
        return name, _read_input({key: _as_yaml(numbers)})

    return parse


def _fill(text: str) -> tuple[str, InputSpec]:
    name, _, number = text.rpartition("=")
    return name, _read_input({"fill": json.dumps(number)})


def _size_range(text: str) -> SizeRange:
    span: SizeRange = _read_yaml("dynamic_batch", _as_yaml(text))
    return span


def _tolerance(text: str) -> tuple[str, Tolerance]:
    name, _, limits = text.rpartition("=")
    tolerance, by_output = _read_yaml("tolerance", _as_yaml(limits))
    if by_output or tolerance == Tolerance():
        raise argparse.ArgumentTypeError(f"'{limits}' is not a number, nor limits such as {{atol: 1e-3, cosine: 0.99}}")
    return name, tolerance


def _limit(name: str) -> Callable[[str], float]:
    return lambda text: getattr(_read_yaml("tolerance", f"{name}: {json.dumps(text)}")[0], name)


def _prompt(text: str) -> str:
    prompt: str = _read("prompt", lambda: Node.from_data(text, Origin("", Path.cwd())))
    return prompt


def _existing(text: str) -> str:
    path = os.path.abspath(os.path.expanduser(text))
    if not (text and os.path.exists(path)):
        raise argparse.ArgumentTypeError(f"'{text}' does not exist")
    return path
