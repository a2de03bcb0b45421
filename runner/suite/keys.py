"""The keys of a suite. This one description serves the reader and the JSON Schema."""

from __future__ import annotations

import os
import re
from typing import Any, Literal

from runner.kinds.mad.keys import MAD_MODEL, MODEL_FIELDS
from runner.kinds.model.keys import MODEL_KEYS
from runner.records import Status
from runner.specs.job import ClusterSpec, Mount, ReleaseSkip
from runner.suite.document import Node
from runner.suite.source_keys import REQUIREMENTS, SOURCE, SOURCE_SCHEMA
from runner.suite.value_types import (
    ARGUMENTS,
    DURATION,
    ENV,
    INDEXES,
    NUMBER,
    PATH,
    RAW_TEXT,
    SHARE,
    SIZE,
    SWITCH,
    SWITCH_WORDS,
    TEXT,
    WORDS,
    Key,
    Schema,
    Values,
    ValueType,
    between,
    choice,
    either,
    elements_of,
    items_of,
    list_of,
    mapping_of,
    record,
    shown,
    variable_name,
    whole_number,
)

LONGEST_NAME = 200


_VARIABLE_NAMES = list_of(ValueType(lambda node: variable_name(TEXT.read(node), node), TEXT.schema), split=True)


def checked_name(text: str) -> str:
    if len(text) > LONGEST_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError(f"a name is one line of at most {LONGEST_NAME} printable characters")
    return text


NAME = TEXT.then(checked_name)
TAGS = WORDS.then(lambda texts: tuple(tag.strip() for text in texts for tag in text.split(",") if tag.strip()))


def _read_gpus(node: Node) -> int | Literal["all"]:
    text = TEXT.read(node).lower()
    if text in ("all", "-1"):
        return "all"
    if not (text.isdecimal() and len(text) < 6):
        raise node.error(f"{shown(node)} is not a number of GPUs", "Write how many, or all. --gpus chooses which.")
    return int(text)


def _read_short_mount(node: Node) -> Mount:
    parts = TEXT.read(node).split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
    if len(parts) > 2 or not all(parts):
        raise node.error(f"{shown(node)} is not a mount", "Write HOST:INSIDE[:rw], or {source, target, writable}.")
    source = PATH.read(node.part(parts[0]))
    return Mount(source, _INSIDE.read(node.part(parts[1])) if parts[1:] else source, writable=mode == "rw")


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"'{text}' is not an absolute path; a path in the container starts with /")
    return text


_INSIDE = TEXT.then(_absolute)
_MOUNT = either(
    scalar=ValueType(_read_short_mount, {"type": "string"}),
    mapping=record(
        Key("source", PATH, "The path on the host.", also=("src", "host"), required=True),
        Key("target", _INSIDE, "The path in the container. Default: the same.", also=("dst", "destination")),
        Key("writable", SWITCH, "Default: off.", also=("rw",)),
    ).then(lambda values: Mount(**{"target": values["source"], **values})),
)


def _read_ulimit(node: Node) -> tuple[int, int]:
    ends = elements_of(node.part(node.text.replace(":", ",")) if node.text else node, split=True)
    limits = [-1 if end.text == "unlimited" else whole_number(-1).read(end) for end in ends]
    if len(limits) not in (1, 2):
        raise node.error("this is not a limit", "Write one number, or [soft, hard]; -1 is no limit.")
    return limits[0], limits[-1]


def _read_value_nodes(node: Node) -> tuple[Node, ...]:
    """What the values mean depends on the key and the entry, so `settings` reads them."""
    if node.is_null or not (nodes := tuple(elements_of(node, split=True))):
        raise node.error("there are no values", "List at least one, or remove the key.")
    for element in nodes:
        RAW_TEXT.read(element)
    return nodes


_SETTINGS = mapping_of(ValueType(_read_value_nodes, list_of(TEXT).schema))
_CHANGE = between(SHARE, 0, 1, remedy="Write a share such as 0.05, or a percentage such as 5%.")


def _metric(values: Values) -> dict[str, Any]:
    if "min" in values and "max" in values and values["min"] > values["max"]:
        raise values.node.error("min is above max, so nothing could pass", "Swap them.")
    return dict(values)


_METRIC = record(
    Key("max", NUMBER, "The job fails above this value.", also=("maximum",)),
    Key("min", NUMBER, "The job fails below this value.", also=("minimum",)),
    Key("unit", RAW_TEXT, "The unit of a script's metric.", also=("units",)),
    Key("better", choice(("lower", "higher"), {"low": "lower", "high": "higher"}), "The good direction."),
    Key("min_change", _CHANGE, "The smallest relative change of this metric that matters."),
).then(_metric)


def _read_bare_reason(node: Node) -> Values:
    if TEXT.read(node).lower() in SWITCH_WORDS:
        raise node.error("a known failure needs its reason", "Write it, such as `xfail: TICKET-12`, or remove the key.")
    values = Values(node)
    values.put("reason", TEXT.read(node), node)
    return values


_FAILURES = choice(status.value for status in Status if status.is_red or status is Status.INCONCLUSIVE)
_KNOWN_FAILURE = either(
    scalar=ValueType(_read_bare_reason, TEXT.schema),
    mapping=record(
        Key("reason", TEXT, "Why it fails, such as a ticket.", required=True),
        Key("release", WORDS, "Only on these releases. Patterns are allowed.", ("releases",), "releases"),
        Key("arch", WORDS, "Only on these GPU architectures.", ("archs", "gpu_arch", "architecture"), "archs"),
        Key("variant", _SETTINGS, "Only at these points of the matrix.", also=("matrix",)),
        Key("test", WORDS, "Only these tests. Patterns are allowed.", ("tests",), "tests"),
        Key(
            "status", list_of(_FAILURES, split=True), "The kinds of failure. Default: fail.", ("statuses",), "statuses"
        ),
        Key("match", TEXT, "Text that the failure's reason must hold."),
    ),
)


def _release_skip(values: Values) -> ReleaseSkip:
    if not values["releases"]:
        raise values.nodes["releases"].error("it names no release", "Name some, or use `skip` for all.")
    return values.make(ReleaseSkip)


_RELEASE_SKIP = record(
    Key("reason", TEXT, "What the release lacks, and what to run instead.", required=True),
    Key("release", WORDS, "The releases. Patterns are allowed.", ("releases",), "releases", required=True),
    Key("device", choice(("cpu", "gpu")), "Only where the job runs on this."),
).then(_release_skip)


def _read_skip(node: Node) -> str:
    switch = SWITCH_WORDS.get(TEXT.read(node).lower())
    return TEXT.read(node) if switch is None else "the suite skips it" * switch


def _read_exclusions(node: Node) -> tuple[str, ...]:
    """Patterns, or the path of a file of them, which `ScriptSpec` marks with @."""
    exclusions = []
    for element in elements_of(node, split=True):
        text = TEXT.read(element)
        path = PATH.read(element.part(text.removeprefix("@") or "@"))
        is_file = text.startswith("@") or text.endswith(".txt") or os.path.isfile(path)
        exclusions.append(f"@{path}" if is_file else text)
    return tuple(exclusions)


COMMON_KEYS = (
    Key("tags", TAGS, "Words that --tags selects by.", also=("tag",)),
    Key("description", RAW_TEXT, "A line for `dlm list`."),
    Key("owner", TEXT, "Who to ask about this entry."),
    Key(
        "timeout", DURATION, "The time limit of one launch, such as 90 or 10m. 0 is none. Default: 2h.", (), "timeout_s"
    ),
    Key("env", ENV, "Environment variables. Values arrive as typed.", also=("environment", "env_vars")),
    Key("secrets", _VARIABLE_NAMES, "Variables whose values no log or record may show.", also=("secret",)),
    Key("gpus", ValueType(_read_gpus, {"type": ["integer", "string"]}), "How many GPUs, or all.", also=("n_gpus",)),
    Key("matrix", _SETTINGS, "Lists of values. Each combination is a job."),
    Key("fast_math", SWITCH, "Let the engine trade accuracy for speed. Default: off."),
    Key("requires", WORDS, "Skip the job on a release that does not provide all of these.", also=("require",)),
    Key("skip", ValueType(_read_skip, TEXT.schema), "Skip the job, with this reason.", field="skip_reason"),
    Key("skip_archs", WORDS, "Skip the job on these GPU architectures.", also=("skip_arch", "skip_gpu_arch")),
    Key("skip_on", list_of(_RELEASE_SKIP), "Skip the job on these releases, with a reason."),
    Key("xfail", list_of(_KNOWN_FAILURE), "Known failures: a reason, conditions, or a list of those."),
    Key("metrics", mapping_of(_METRIC), "The unit and direction of a script's metrics."),
    Key("limits", mapping_of(_METRIC), "Absolute limits by metric, such as {latency_p50: {max: 5}}."),
    Key("min_change", _CHANGE, "The smallest relative change that matters in a comparison."),
    Key("wrap", ARGUMENTS, "A command, such as a profiler, to run the job under.", ("wrapper",), "wrapper"),
    Key("network", TEXT, "The container's network, such as host or none."),
    Key("user", TEXT, "The container's user, such as root. Default: the caller."),
    Key("mounts", list_of(_MOUNT), "HOST:INSIDE, read-only unless :rw follows.", also=("mount", "volumes")),
    Key("memory", SIZE, "The memory limit, such as 8g.", also=("mem",), field="memory_bytes"),
    Key("shm_size", SIZE, "The size of /dev/shm.", also=("shm",), field="shm_bytes"),
    Key("cpus", INDEXES, "Which cores to run on, such as 0-3,8.", also=("cpuset",)),
    Key("ipc", TEXT, "The container's IPC namespace, such as host."),
    Key("cap_add", WORDS, "Linux capabilities to add."),
    Key("security_opt", list_of(TEXT), "Docker security options."),
    Key("devices", WORDS, "Further device nodes for the container."),
    Key(
        "ulimits", mapping_of(ValueType(_read_ulimit, list_of(TEXT).schema)), "Resource limits, such as {memlock: -1}."
    ),
)

SCRIPT_KEYS = (
    Key("script", PATH, "The script or program to run.", also=("scripts",)),
    Key("args", ARGUMENTS, "Its arguments: a list, or one text.", also=("arguments",)),
    Key("exit_code_only", SWITCH, "Pass on exit status 0, though nothing was reported."),
    Key(
        "exclude_tests", ValueType(_read_exclusions, WORDS.schema), "Patterns of tests to leave out, or a file of them."
    ),
    Key("files", mapping_of(SOURCE, variable_name), "Files that it needs, by the variable that gets each one's path."),
)

MAD_KEY = Key(MODEL_FIELDS, MAD_MODEL, "A model in madengine's form, with the fields of models.json.")
_ENTRY_KEYS = (*COMMON_KEYS, *MODEL_KEYS, *SCRIPT_KEYS, MAD_KEY)
ENTRY = record(Key("name", NAME, "A name that no other entry has.", required=True), *_ENTRY_KEYS)
_RELEASE_NAMES = list_of(ValueType(lambda node: (TEXT.read(node), node), TEXT.schema), split=True)
_DEFAULTS = record(
    Key("release", _RELEASE_NAMES, "The releases to run on where no option names any.", also=("releases",)),
    *_ENTRY_KEYS,
)


def _read_interpreter(node: Node) -> str:
    return PATH.read(node) if "/" in TEXT.read(node) else TEXT.read(node)


def _rocm_version(text: str) -> str:
    if not re.fullmatch(r"\d{1,3}\.\d{1,3}(\.\d{1,3})?", text, re.ASCII):
        raise ValueError(f"'{text}' is not a version of ROCm, such as 6.4 or 6.4.1")
    return text


def _architecture(text: str) -> str:
    if not re.fullmatch(r"gfx[0-9a-f]{3,4}|sm_\d{2,3}", text.lower(), re.ASCII):
        raise ValueError(f"'{text}' is not a GPU architecture, such as gfx90a; `dlm doctor` shows this machine's")
    return text.lower()


_RELEASE = record(
    Key("image", TEXT, "An image, which is pulled when absent."),
    Key("dockerfile", PATH, "A Dockerfile to build."),
    Key("pip", REQUIREMENTS, "Packages for a cached environment."),
    Key("python", ValueType(_read_interpreter, {"type": "string"}), "The Python of an environment that exists."),
    Key("context", PATH, "The build context. Default: the Dockerfile's folder."),
    Key("args", ENV, "Build arguments.", also=("build_args",)),
    Key("secret_args", _VARIABLE_NAMES, "Build arguments whose values are secrets.", also=("secrets",)),
    Key("gpu", choice(("amd", "nvidia", "none"), {"rocm": "amd", "cuda": "nvidia"}), "Whose GPUs it needs."),
    Key("rocm", TEXT.then(_rocm_version), "The version of ROCm in it, which is held against the driver."),
    Key(
        "archs",
        list_of(TEXT.then(_architecture), split=True),
        "The GPU architectures that it has kernels for. Other GPUs are left out.",
        also=("arch", "architectures"),
    ),
    Key("provides", WORDS, "What entries may name in `requires`."),
    Key("env", ENV, "Environment variables of every job.", also=("environment",)),
    *(key for key in MODEL_KEYS if key.name in ("engine", "target")),
)

_CLUSTER = record(
    Key("partition", TEXT, "The Slurm partition."),
    Key("constraint", TEXT, "The features that a node must have."),
    Key("account", TEXT, "The account to charge."),
    Key("options", ARGUMENTS, "Further sbatch options.", also=("sbatch", "sbatch_options", "sbatch_args")),
    Key("registry", TEXT, "Where `dlm build --push` put the images."),
).then(lambda values: ClusterSpec(**values))


def _read_cluster(node: Node) -> ClusterSpec:
    inner = dict(items_of(node, "{partition: NAME}"))
    return _CLUSTER.read(inner["slurm"] if list(inner) == ["slurm"] else node)


def _read_entries(node: Node) -> list[Values]:
    if not node.is_list:
        raise node.error(f"a list of entries belongs here, not {shown(node)}", "Start each entry with `- name: ...`.")
    return [ENTRY.read(element) for element in node.elements()]


_POSITION = ValueType(lambda node: {} if node.is_null else ENV.read(node), {"anyOf": [ENV.schema, {"type": "null"}]})

SUITE = record(
    Key("models", ValueType(_read_entries, {"type": "array", "items": ENTRY.schema}), "The entries.", required=True),
    Key("default_tags", TAGS, "What to run where no --tags is given. Default: everything."),
    Key("defaults", _DEFAULTS, "Keys that every entry gets, where they fit its kind.", also=("default",)),
    Key("releases", mapping_of(_RELEASE), "Releases of your own, by name."),
    Key("toggles", mapping_of(mapping_of(_POSITION)), "Switches for a matrix: the variables of each position."),
    Key("data", mapping_of(PATH), "Where named data sets lie, as `--data NAME=PATH` would say.", also=("datasets",)),
    Key("cluster", ValueType(_read_cluster, _CLUSTER.schema), "Settings for `--cluster slurm`.", also=("slurm",)),
    free_prefixes=("x-", "."),
)


def json_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A dlm suite (models.yaml)",
        **SUITE.schema,
        "$defs": {"source": SOURCE_SCHEMA},
    }
