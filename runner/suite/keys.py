"""The keys of a whole suite, with those of each kind. One description serves the reader, the schema and the docs."""

from __future__ import annotations

import re

from runner.specs.images import with_whole_path
from runner.specs.job import ClusterSpec
from runner.suite.common_keys import COMMON_KEYS, NAME, TAGS, VARIABLE_NAMES
from runner.suite.document import Node
from runner.suite.rules import all_rules
from runner.suite.source_keys import REQUIREMENTS, SOURCE_SCHEMA
from runner.suite.value_types import (
    ARGUMENTS,
    ENV,
    PATH,
    TEXT,
    WORDS,
    Key,
    Schema,
    Values,
    ValueType,
    choice,
    items_of,
    list_of,
    mapping_of,
    record,
    shown,
)

_ENTRY_KEYS = (*COMMON_KEYS, *(key for rules in all_rules() for key in rules.keys))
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


_IMAGE = ValueType(lambda node: with_whole_path(TEXT.read(node), node.origin.folder), TEXT.schema)
_RELEASE = record(
    Key("image", _IMAGE, "An image, which is pulled when absent; or a .sif file or an archive, for Apptainer."),
    Key("dockerfile", PATH, "A Dockerfile to build."),
    Key("pip", REQUIREMENTS, "Packages for a cached environment."),
    Key("python", ValueType(_read_interpreter, {"type": "string"}), "The Python of an environment that exists."),
    Key("context", PATH, "The build context. Default: the Dockerfile's folder."),
    Key("args", ENV, "Build arguments.", also=("build_args",)),
    Key("secret_args", VARIABLE_NAMES, "Build arguments whose values are secrets.", also=("secrets",)),
    Key("gpu", choice(("amd", "nvidia", "none"), {"rocm": "amd", "cuda": "nvidia"}), "Whose GPUs it needs."),
    Key("rocm", TEXT.then(_rocm_version), "The version of ROCm in it, which is checked against the driver."),
    Key(
        "archs",
        list_of(TEXT.then(_architecture), split=True),
        "The GPU architectures that it has kernels for. Other GPUs are left out.",
        also=("arch", "architectures"),
    ),
    Key("provides", WORDS, "What entries may name in `requires`."),
    Key("env", ENV, "Environment variables of every job.", also=("environment",)),
    *(key for rules in all_rules() for key in rules.keys if key.name in rules.release_keys),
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
    Key("data", mapping_of(PATH), "The paths of named data sets, as `--data NAME=PATH` would say.", also=("datasets",)),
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
