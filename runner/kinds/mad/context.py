"""madengine's "additional context" and run flags."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import SuiteError, suggest
from runner.kinds.mad.distributed import DISTRIBUTED, GPU_FIELDS, SLURM
from runner.kinds.mad.json_files import parse_json
from runner.kinds.mad.keys import LOG_SCAN_KEYS
from runner.specs.base import Vendor
from runner.suite.document import Node, Origin
from runner.suite.value_types import (
    ENV,
    INDEXES,
    RAW_TEXT,
    SIZE,
    TEXT,
    Key,
    Values,
    ValueType,
    choice,
    items_of,
    list_of,
    mapping_of,
    record,
    whole_number,
)

_LONGEST_LITERAL = 100_000

REMARKS = ("_",)
"""A key that starts so, as `_comment` does, is a remark."""
STEPS = list_of(
    record(
        Key("path", TEXT, "A bash script.", required=True),
        Key("args", RAW_TEXT, "Its arguments."),
        free_prefixes=REMARKS,
    )
)
TOOL_KEYS = (Key("cmd", RAW_TEXT, "The command's prefix."), Key("env_vars", ENV, "Its variables."))
_CHOSEN_TOOL = record(Key("name", TEXT, "An entry of tools.json.", required=True), *TOOL_KEYS, free_prefixes=REMARKS)
_GPUS = ValueType(lambda node: None if node.text == "all" else INDEXES.read(node), INDEXES.schema)
# Each record holds the host and the image's packages, each job its whole log, and dlm needs no ROCm on the host.
_ALWAYS_SO = ("gen_sys_env_details", "generate_sys_env_details", "rocenv_mode", "debug", "MAD_ROCM_PATH")
_KEYS = (
    Key("gpu_vendor", choice(("amd", "nvidia")), "Whose GPUs and Dockerfiles to take."),
    Key("guest_os", TEXT, "Which system's Dockerfiles to take."),
    Key("docker_build_arg", ENV, "Build arguments."),
    Key("docker_env_vars", ENV, "Environment variables.", also=("env_vars",)),
    Key("docker_gpus", _GPUS, "The GPUs that may be used."),
    Key("docker_cpus", INDEXES, "The cores to run on."),
    Key("docker_mounts", mapping_of(TEXT), "The host's path for each path in the container."),
    Key("SHM_SIZE", SIZE, "The size of /dev/shm."),
    Key("MAD_CONTAINER_IMAGE", TEXT, "An image to run in, with nothing built."),
    Key("model_args", RAW_TEXT, "Replaces each model's args."),
    Key("pre_scripts", STEPS, "Run before each model."),
    Key("post_scripts", STEPS, "Run after each model that succeeded."),
    Key("encapsulate_script", RAW_TEXT, "A prefix of each model's command."),
    Key("tools", list_of(_CHOSEN_TOOL), "Tools."),
    Key("distributed", DISTRIBUTED, "The launcher, over each model's own."),
    Key("slurm", SLURM, "Runs on Slurm, with these settings over each model's own."),
    Key("ctx_test", RAW_TEXT, "Chooses between Dockerfiles. Default: the text of the file ctx_test."),
    *(Key(name, whole_number(-1), "Each model's number of GPUs.") for name in GPU_FIELDS),
    *(Key(name, RAW_TEXT, "Changes nothing.") for name in _ALWAYS_SO),
    Key("data", ValueType(lambda node: dict(items_of(node)), {}), "Replaces entries of data.json."),
    *LOG_SCAN_KEYS,
)
_BY_SPELLING = {spelling: key for key in _KEYS for spelling in (key.name, *key.also)}
_ELSEWHERE = dict.fromkeys(("k8s", "kubernetes", "deploy"), "dlm runs on one machine, or with a `slurm` key on Slurm.")


@dataclass(frozen=True)
class Context:
    values: Values = field(default_factory=lambda: Values(Node.from_option("--additional-context", "")))
    other: dict[str, Node] = field(default_factory=dict)
    """Keys of the user's own, which can only choose between Dockerfiles."""
    vendor: Vendor = "amd"
    architecture: str = ""
    build_args: dict[str, str] = field(default_factory=dict)
    """From dlm's own options, over the context's."""
    secret_names: tuple[str, ...] = ()
    uses_images: bool = False
    """Every chosen release is an image, so no Dockerfile is needed."""
    data_file: Path | None = None
    tools_file: Path | None = None
    mirror: str | None = None
    rebuild: str = ""
    keep_model_dir: bool = False
    skip_model_run: bool = False
    disable_skip_gpu_arch: bool = False
    ignore_deprecated: bool = False
    on_cluster: bool = False

    @property
    def facts(self) -> dict[str, str]:
        """What a Dockerfile's `# CONTEXT` line is compared with."""
        typed = {key: node.text or "" for key, node in (self.values.nodes | self.other).items()}
        return typed | {"gpu_vendor": self.vendor.upper(), "guest_os": self.values.get("guest_os", "UBUNTU").upper()}

    def refuse_unused(self, header_keys: Collection[str]) -> None:
        """Raise for the first key of the user's own that no Dockerfile's `# CONTEXT` line has."""
        for key, node in self.other.items():
            if key not in header_keys:
                remedy = _ELSEWHERE.get(key) or suggest(key, (known.name for known in _KEYS), most_listed=len(_KEYS))
                raise node.error("dlm does not support this key", remedy)


def read_context(*texts: tuple[str, str]) -> tuple[Values, dict[str, Node]]:
    """Read the known keys and the others from pairs of a name and a text. Later ones win; mappings are merged."""
    values, other = Values(Node.from_option("--additional-context", "")), {}
    for name, text in texts:
        for spelling, node in items_of(Node.from_data(parse_literal(text, name), Origin(name, Path.cwd()))):
            if spelling.startswith(REMARKS):
                continue
            if (key := _BY_SPELLING.get(spelling)) is None:
                other[spelling] = node
            elif not node.is_null:
                value = key.shape.read(node)
                if type(value) is dict:
                    given = {name: one for name, one in value.items() if name != "_comment"}
                    value = values.get(key.name, {}) | given
                values.put(key.name, value, node)
    return values, other


def parse_literal(text: str, name: str) -> Any:
    """Parse JSON, or the same written in Python. Nothing is evaluated."""
    try:
        return parse_json(text.strip() or "{}", name)
    except SuiteError:
        if len(text) > _LONGEST_LITERAL:
            raise
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
        raise
