"""The keys of an `onnx` or `tf` entry."""

from __future__ import annotations

import re
from typing import get_args

from runner.errors import did_you_mean, suggest
from runner.kinds.model.external_engine import FILE_FORM, MODULE_FORM
from runner.kinds.model.mode_keys import GENERATE, SCENARIO
from runner.specs.model import EngineName, InputSpec, Optimization, Precision, SizeRange, Tolerance
from runner.specs.task import Interpolation, Pooling, Preprocess, TaskKind
from runner.suite.document import Node
from runner.suite.source_keys import SOURCE
from runner.suite.value_types import (
    ARGUMENTS,
    DURATION,
    NUMBER,
    PATH,
    RAW_TEXT,
    SHARE,
    SWITCH,
    TEXT,
    WORDS,
    Key,
    Values,
    ValueType,
    between,
    choice,
    either,
    elements_of,
    is_number,
    items_of,
    list_of,
    mapping_of,
    record,
    shown,
    whole_number,
)

DIMENSION = whole_number(1)
AXIS_SIZE = whole_number(0)
"""An axis may be empty, as a decoder's past is at first."""
_FRACTION = between(SHARE, 0, 1, remedy="Write a share from 0 to 1, or a percentage such as 5%.")
_LIMIT = between(NUMBER, 0)

_PROVIDERS = ("CPU", "CUDA", "Dnnl", "MIGraphX", "OpenVINO", "ROCM", "Tensorrt", "VitisAI", "WebGpu", "Xnnpack")
_PROVIDER_SUFFIX = "ExecutionProvider"


def _read_provider(node: Node) -> str:
    text = TEXT.read(node)
    short = text.lower().removesuffix(_PROVIDER_SUFFIX.lower())
    for known in _PROVIDERS:
        if short == known.lower():
            return known + _PROVIDER_SUFFIX
    if not text.endswith(_PROVIDER_SUFFIX):
        raise node.error(f"{shown(node)} is not a provider", suggest(text, (name.lower() for name in _PROVIDERS)))
    return text


_BUILT_IN_ENGINE = choice(get_args(EngineName), {"onnxruntime": "ort"})


def _read_engine(node: Node) -> str:
    """Read a built-in engine's name or an external one. A file's path becomes absolute, and nothing is imported."""
    text = TEXT.read(node)
    if file := re.fullmatch(FILE_FORM, text):
        return PATH.read(node.part(file[1])) + (file[2] or "")
    if re.fullmatch(MODULE_FORM, text):
        return text
    if re.search(r"[.:/]", text):
        remedy = "Write package.module:Class, file.py or file.py:Class."
        raise node.error(f"{shown(node)} does not name an external engine", remedy)
    return _BUILT_IN_ENGINE.read(node)


_ENGINE = ValueType(
    _read_engine,
    {"anyOf": [_BUILT_IN_ENGINE.schema, {"type": "string", "pattern": f"^({FILE_FORM}|{MODULE_FORM})$"}]},
)

_RANGE_KEYS = record(
    Key("min", DIMENSION, "The smallest size.", required=True),
    Key("max", DIMENSION, "The largest size.", required=True),
    Key("optimals", list_of(DIMENSION, split=True), "Sizes to tune for.", also=("opt", "optimal")),
)


def _read_size_range(node: Node) -> SizeRange:
    if node.is_mapping:
        sizes = SizeRange(**_RANGE_KEYS.read(node))
    else:
        ends = list(node.elements()) if node.is_list else [*map(node.part, re.split(r"-|\.\.|,", TEXT.read(node)))]
        if len(ends) != 2:
            raise node.error(f"{shown(node)} is not a range of sizes", "Write {min: 1, max: 4}.")
        sizes = SizeRange(*map(DIMENSION.read, ends))  # type: ignore[arg-type]
    if not all(sizes.min <= size <= sizes.max for size in (sizes.min, *sizes.optimals)):
        raise node.error("the sizes are out of order", "Keep min below max, and the optimals between them.")
    return sizes


_SIZE_RANGE = ValueType(_read_size_range, {"anyOf": [_RANGE_KEYS.schema, {"type": ["string", "array"]}]})


def _read_axis(node: Node) -> int | str | SizeRange:
    if node.is_mapping:
        return _read_size_range(node)
    text = TEXT.read(node)
    if text.startswith("-") or text == "?":
        raise node.error(f"{shown(node)} leaves the size open", "Write a size, or a name such as batch.")
    return AXIS_SIZE.read(node) if is_number(text) else text


def _read_shape(node: Node) -> tuple[int | str | SizeRange, ...]:
    if node.text and re.fullmatch(r"\d+(x\d+)+", node.text):
        node = node.part(node.text.replace("x", ","))
    elif node.text:
        node = node.part(node.text.strip("()[] "))
    return tuple(map(_read_axis, elements_of(node, split=True)))


def _two_ends(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError("this is not a range; write [lowest, highest]")
    return ends


def _read_values(node: Node) -> tuple[float, ...]:
    """Nested lists are flattened, since the input has its shape."""
    if not node.is_list:
        return list_of(NUMBER, split=True).read(node)
    return tuple(value for element in node.elements() for value in _read_values(element))


def _input_spec(values: Values) -> InputSpec:
    if len(given := [key for key in ("range", "fill", "values") if key in values]) > 1:
        raise values.node.error(f"{' and '.join(given)} each say what the input holds", "Keep one.")
    return InputSpec(**values)


_SHAPE = ValueType(_read_shape, list_of(ValueType(_read_axis, {"anyOf": [TEXT.schema, _RANGE_KEYS.schema]})).schema)
_INPUT = either(
    scalar=_SHAPE.then(lambda shape: InputSpec(shape=shape)),
    mapping=record(
        Key("shape", _SHAPE, "Sizes, names of dimensions, or {min, max} for a dynamic axis.", also=("dims",)),
        Key("range", list_of(NUMBER, split=True).then(_two_ends), "The lowest and highest random value."),
        Key("fill", NUMBER, "One value for every element."),
        Key(
            "values",
            ValueType(_read_values, {"type": ["array", "number", "string"]}),
            "Every element.",
            also=("value",),
        ),
    ).then(_input_spec),
)

_TOLERANCE_KEYS = (
    Key("atol", _LIMIT, "The absolute difference allowed.", also=("abs", "absolute")),
    Key("rtol", _LIMIT, "The difference allowed relative to the reference.", also=("rel", "relative")),
    Key("rms", _LIMIT, "The largest normalised RMS error.", also=("rms_error",)),
    Key("cosine", between(NUMBER, -1, 1), "The smallest cosine similarity.", also=("min_cosine",)),
    Key("top1", _FRACTION, "The smallest share of rows with the same largest element.", also=("top1_agreement",)),
    Key("mismatch", _FRACTION, "The share of values that may lie outside atol and rtol.", also=("mismatches",)),
)
_ONE_TOLERANCE = either(
    scalar=_LIMIT.then(lambda limit: Tolerance(atol=limit, rtol=limit)),
    mapping=record(*_TOLERANCE_KEYS).then(lambda values: Tolerance(**values)),
)
_OUTPUT_TOLERANCES = mapping_of(_ONE_TOLERANCE)
_TOLERANCE_BY_SPELLING = {spelling: key for key in _TOLERANCE_KEYS for spelling in (key.name, *key.also)}


def _read_tolerances(node: Node) -> tuple[Tolerance, dict[str, Tolerance]]:
    """The tolerance of all outputs, and of single ones: under `outputs`, or directly by their names."""
    if not node.is_mapping:
        return _ONE_TOLERANCE.read(node), {}
    limits: dict[str, float] = {}
    by_output: dict[str, Tolerance] = {}
    for name, value in items_of(node):
        if key := _TOLERANCE_BY_SPELLING.get(name):
            limits[key.name] = key.shape.read(value)
        elif name in ("outputs", "per_output"):
            by_output |= _OUTPUT_TOLERANCES.read(value)
        elif not value.is_mapping and (hint := did_you_mean(name, (key.name for key in _TOLERANCE_KEYS))):
            raise value.error(f"there is no key '{name}' here", f"{hint} An output of that name goes under 'outputs'.")
        else:
            by_output[name] = _ONE_TOLERANCE.read(value)
    return Tolerance(**limits), by_output


_TOLERANCES_SCHEMA = record(*_TOLERANCE_KEYS, Key("outputs", _OUTPUT_TOLERANCES, "Tolerances by output.")).schema
_TOLERANCES = ValueType(
    _read_tolerances, {"anyOf": [_LIMIT.schema, {**_TOLERANCES_SCHEMA, "additionalProperties": _ONE_TOLERANCE.schema}]}
)

_PREPROCESS = record(
    Key("size", list_of(DIMENSION, split=True), "What the model sees: one side, or height and width.", also=("crop",)),
    Key("resize", whole_number(0), "The shorter side before cropping. 0 stretches the image."),
    Key("interpolation", choice(get_args(Interpolation)), "How images are resized."),
    Key("scale", NUMBER, "A value is (pixel * scale - mean) / std."),
    Key("mean", list_of(NUMBER, split=True), "One number, or one for each channel."),
    Key("std", list_of(NUMBER, split=True), "One number, or one for each channel."),
    Key("channels", choice(("rgb", "bgr")), "The order of the colours."),
    Key("layout", choice(("nchw", "nhwc")), "The order of the axes."),
).then(lambda values: Preprocess(**values))

_LABELS: ValueType[tuple[str, ...] | Values] = ValueType(
    lambda node: WORDS.read(node) if node.is_list or "," in (node.text or "") else SOURCE.read(node),
    {"anyOf": [WORDS.schema, SOURCE.schema]},
)

COLUMN_KEYS = {f"{role}_column": role for role in ("text", "text2", "label", "image")}
_TASK = record(
    Key(
        "kind",
        choice(get_args(TaskKind), {"language-modelling": "language-modeling"}),
        "What the model does.",
        also=("type",),
        required=True,
    ),
    Key("data", PATH, "The labelled data: a file or folder."),
    Key("dataset", TEXT, "The name under which `--data NAME=PATH` supplies the data. Without it: not scored."),
    Key("images", PATH, "The folder of the images that a label list names."),
    Key("tokenizer", SOURCE, "tokenizer.json or vocab.txt. Default: the one beside the model."),
    Key("labels", _LABELS, "Class names in the order of the model's outputs, or a file of them.", also=("classes",)),
    Key("labels_file", SOURCE, "A file of class names."),
    Key("columns", mapping_of(TEXT), "The data's column for each of text, text2, label and image."),
    *(Key(name, TEXT, f"Short for columns: {{{role}: ...}}.") for name, role in COLUMN_KEYS.items()),
    Key("output", TEXT, "The model's output that is scored."),
    Key("pooling", choice(get_args(Pooling)), "How tokens become one sentence embedding."),
    Key("max_length", DIMENSION, "The most tokens in one example."),
    Key("batch", DIMENSION, "Examples in one batch.", also=("batch_size",)),
    Key("preprocess", _PREPROCESS, "How an image becomes a tensor."),
    Key("limit", DIMENSION, "Score a seeded subset of this many examples."),
    Key("metric", TEXT, "The score that the gates apply to. Default: the kind's main one."),
    Key("min", SHARE, "The lowest score that passes.", also=("minimum", "min_score")),
    Key("max", NUMBER, "The highest perplexity that passes.", also=("maximum", "max_perplexity")),
    Key("min_relative", SHARE, "The lowest share of the baseline's score that passes."),
    Key("baseline", SOURCE, "The entry or model file that min_relative refers to. Default: this one on the reference."),
)

_OPTIMIZATION_WORDS = {"none": "off", "disable": "off", "disabled": "off", "false": "off", "on": "all", "true": "all"}
_PRECISION_WORDS = {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}

MODEL_KEYS = (
    Key("onnx", SOURCE, "The ONNX or .ort model: a path, or {url}, {hub, file}, {prepare} or {model}."),
    Key("tf", SOURCE, "A frozen TensorFlow graph, in place of onnx.", also=("tensorflow",)),
    Key("engine", _ENGINE, "What executes the model: ort (the default), migraphx, onnx-mlir, file.py or module:Class."),
    Key("provider", ValueType(_read_provider, {"type": "string"}), "onnxruntime's execution provider.", also=("ep",)),
    Key("target", choice(("gpu", "cpu", "ref")), "MIGraphX's target."),
    Key("precision", choice(get_args(Precision), _PRECISION_WORDS), "What the engine converts the model to."),
    Key(
        "optimization",
        choice(get_args(Optimization), _OPTIMIZATION_WORDS),
        "onnxruntime's graph optimisation level. Default: all.",
        also=("optimisation", "optimization_level", "graph_optimization_level"),
    ),
    Key("provider_options", mapping_of(RAW_TEXT), "Options of the execution provider."),
    Key("session_options", mapping_of(RAW_TEXT), "Options of onnxruntime's session."),
    Key("threads", DIMENSION, "Threads within an operator, on the CPU."),
    Key("offload_copy", SWITCH, "Let MIGraphX copy inputs and outputs to and from the GPU. Default: on."),
    Key("exhaustive_tune", SWITCH, "Let MIGraphX try every kernel. Default: off."),
    Key("calibration_table", SOURCE, "The int8 calibration table for the MIGraphX provider."),
    Key("compile_args", ARGUMENTS, "Further arguments of onnx-mlir."),
    Key("custom_ops", list_of(SOURCE), "Libraries of custom onnxruntime operators, for the engine and the reference."),
    Key("max_cpu_share", _FRACTION, "The share of time that may fall back to the CPU. Default: 0.5."),
    Key("warmup", whole_number(0), "Untimed runs before the timed ones.", also=("warm_up", "warmups")),
    Key("iterations", DIMENSION, "Timed runs.", also=("iters",)),
    Key("duration", DURATION, "How long to keep timing.", field="duration_s"),
    Key("inputs", mapping_of(_INPUT), "The shape and content of inputs, by name or by a pattern with * and ?."),
    Key("dims", mapping_of(AXIS_SIZE), "The sizes of named dimensions.", also=("dimensions",)),
    Key("batch", DIMENSION, "The batch size.", also=("batch_size",)),
    Key("dynamic_batch", _SIZE_RANGE, "Compile once for batches from min to max, and check each size."),
    Key("fill", NUMBER, "One value for every element of every input."),
    Key("inputs_file", PATH, "An .npz file of inputs."),
    Key("test_data", PATH, "A folder of test_data_set_N folders, with inputs and stored outputs."),
    Key("samples", DIMENSION, "How many sets of random inputs to check."),
    Key(
        "edge_cases", SWITCH, "Also check untimed samples of other shapes and values. Default: on for generated inputs."
    ),
    Key("seed", whole_number(0), "The seed of the inputs and of a task's subset. Default: 0."),
    Key("outputs", WORDS, "The outputs to run and compare. Default: all."),
    Key("nhwc", SWITCH, "Whether a TensorFlow graph's images are NHWC. Default: on."),
    Key(
        "tolerance", _TOLERANCES, "One number for atol and rtol, or a mapping. Default: by precision.", ("tolerances",)
    ),
    Key("argmax", SWITCH, "Compare the position of each row's largest value."),
    Key("layers", SWITCH, "Also check the model layer by layer. Default: on for a quantized or 16-bit model."),
    Key("reference_model", SOURCE, "Another model, whose outputs are the reference."),
    Key("reference_provider", ValueType(_read_provider, {"type": "string"}), "Make the reference on this provider."),
    Key(
        "reference_timeout",
        DURATION,
        "The time limit for making the reference. Default: the job's timeout, and at least 20 s.",
        field="reference_timeout_s",
    ),
    Key("golden", PATH, "A folder of stored outputs to use as the reference."),
    Key("save_golden", PATH, "A folder to store the outputs in."),
    Key("task", _TASK, "A score on labelled data."),
    Key("generate", GENERATE, "Run a decoder as a generator, through its key-value cache: on, or a mapping."),
    Key("scenario", SCENARIO, "Put the model under MLPerf LoadGen's load: a scenario's name, or a mapping."),
    Key("profile", SWITCH, "Record the time of each operator and node, from an untimed run. Default: off."),
    Key("recompile", SWITCH, "Compile in every launch, and load no saved program. Default: off."),
)
