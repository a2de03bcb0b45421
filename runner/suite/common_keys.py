"""The keys that an entry of any kind may have."""

from __future__ import annotations

import re
from typing import Any, Literal

from runner.records import Status
from runner.specs.job import Mount, ReleaseSkip
from runner.suite.document import Node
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
    Values,
    ValueType,
    between,
    choice,
    either,
    elements_of,
    list_of,
    mapping_of,
    record,
    shown,
    variable_name,
    whole_number,
)

LONGEST_NAME = 200


VARIABLE_NAMES = list_of(ValueType(lambda node: variable_name(TEXT.read(node), node), TEXT.schema), split=True)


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
        Key("writable", SWITCH, "Whether the job may write to it. Default: off.", also=("rw",)),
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
_DIFFERENCE = between(NUMBER, 0)


def _metric(values: Values) -> dict[str, Any]:
    if "min" in values and "max" in values and values["min"] > values["max"]:
        raise values.node.error("min is above max, so nothing could pass", "Swap them.")
    return dict(values)


_METRIC = record(
    Key("max", NUMBER, "The job fails above this value.", also=("maximum",)),
    Key("min", NUMBER, "The job fails below this value.", also=("minimum",)),
    Key("unit", RAW_TEXT, "The unit of its limits. A script's metric is converted to it.", also=("units",)),
    Key("better", choice(("lower", "higher"), {"low": "lower", "high": "higher"}), "The good direction."),
    Key("min_change", _CHANGE, "The smallest relative change of this metric that matters."),
    Key("min_difference", _DIFFERENCE, "The smallest absolute change of this metric that matters, in its unit."),
    Key("compare", SWITCH, "Off for a figure that only describes the job. Comparisons and the history leave it out."),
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
    text = TEXT.read(node)
    if text.lower() not in SWITCH_WORDS:
        return text
    return "the suite skips it" if SWITCH_WORDS[text.lower()] else ""


COMMON_KEYS = (
    Key("tags", TAGS, "Words that --tags selects by.", also=("tag",)),
    Key("description", RAW_TEXT, "A line for `dlm list`."),
    Key("owner", TEXT, "Who to ask about this entry."),
    Key(
        "timeout", DURATION, "The time limit of one launch, such as 90 or 10m. 0 is none. Default: 2h.", (), "timeout_s"
    ),
    Key("env", ENV, "Environment variables. Values arrive as typed.", also=("environment", "env_vars")),
    Key("secrets", VARIABLE_NAMES, "Variables whose values no log or record may show.", also=("secret",)),
    Key("gpus", ValueType(_read_gpus, {"type": ["integer", "string"]}), "How many GPUs, or all.", also=("n_gpus",)),
    Key("matrix", _SETTINGS, "Lists of values. Each combination is a job."),
    Key("fast_math", SWITCH, "Let the engine trade accuracy for speed. Default: off."),
    Key("requires", WORDS, "Skip the job on a release that does not provide all of these.", also=("require",)),
    Key("skip", ValueType(_read_skip, TEXT.schema), "Skip the job, with this reason.", field="skip_reason"),
    Key("skip_archs", WORDS, "Skip the job on these GPU architectures.", also=("skip_arch", "skip_gpu_arch")),
    Key("skip_on", list_of(_RELEASE_SKIP), "Skip the job on these releases, with a reason."),
    Key("xfail", list_of(_KNOWN_FAILURE), "Known failures: a reason, conditions, or a list of those."),
    Key("metrics", mapping_of(_METRIC), "The unit and direction of a script's metrics."),
    Key("limits", mapping_of(_METRIC), "Thresholds by metric, such as {latency_p50: {max: 5}}."),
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
