"""The keys under an entry's `mad:`, which are models.json's own, and the spec that they make."""

from __future__ import annotations

import os
import posixpath

from runner.specs.base import Setting
from runner.specs.mad import WORKSPACE, MadSpec
from runner.suite.document import Node
from runner.suite.matrix_rules import WHOLE_NUMBER
from runner.suite.value_types import (
    PATH,
    RAW_TEXT,
    SWITCH,
    TEXT,
    WORDS,
    Key,
    Values,
    ValueType,
    items_of,
    list_of,
    record,
)

MODEL_FIELDS = "mad"
DOCKERFILE = "dockerfile"
"""The matrix key that keeps apart the jobs of a model with several Dockerfiles."""
_ANYTHING: ValueType[Node] = ValueType(lambda node: node, {})
_SINGLE_NODE = {"launcher": "torchrun", "nnodes": "1"}

LOG_SCAN_KEYS = (
    Key("log_error_pattern_scan", SWITCH, "Whether a log line with an error's text fails the job. Default: on."),
    Key("log_error_patterns", list_of(TEXT), "The texts to look for, in place of madengine's."),
    Key("log_error_benign_patterns", list_of(TEXT), "Lines with any of these texts are ignored."),
)
MAD_KEYS = (
    Key("scripts", TEXT, "A script, or a folder that holds run.sh.", also=("script",), required=True),
    Key("args", RAW_TEXT, "The script's arguments, as one text that bash interprets."),
    Key("dockerfile", TEXT, "The start of the Dockerfile's path, such as docker/pyt."),
    Key("dockercontext", TEXT, "The build context. Default: docker."),
    Key("url", TEXT, "A git repository to clone and run in."),
    Key("cred", TEXT, "An entry of credential.json."),
    Key("data", WORDS, "Entries of data.json."),
    Key("multiple_results", TEXT, "A CSV file of results that the script writes."),
    Key("training_precision", RAW_TEXT, "A label for perf.csv."),
    Key("additional_docker_run_options", RAW_TEXT, "Options of `docker run`.", field="docker_run_options"),
    Key("is_deprecated", SWITCH, "Skip the model, unless --ignore-deprecated is given."),
    *LOG_SCAN_KEYS,
    Key("distributed", _ANYTHING, "Only torchrun on one node is supported."),
    Key("nnodes", RAW_TEXT, "Only 1 is supported."),
    Key("slurm", _ANYTHING, "Refused: see the suite's `cluster`."),
    Key("k8s", _ANYTHING, "Refused.", also=("kubernetes",)),
    Key("folder", PATH, "The project's folder. Default: the suite's.", field="project_folder"),
)
MAD_MODEL = record(*MAD_KEYS)


def mad_spec(values: Values) -> MadSpec:
    folder = values.get("project_folder", str(values.node.origin.folder))
    scripts = project_path(values["scripts"], folder, values.nodes["scripts"])
    return values.make(MadSpec, project_folder=folder, scripts=scripts, refusal=_refusal(values))


def project_path(text: str, project_folder: str, node: Node) -> str:
    """Make a path relative to the workspace, so that the container has it too."""
    for root in (WORKSPACE, project_folder):
        if text.startswith(f"{root}/"):
            text = os.path.relpath(text, root)
    path = posixpath.normpath(text)
    if path.startswith(("/", "../")) or path == "..":
        raise node.error(f"'{text}' lies outside the project, so no container has it", "Move it into the project.")
    return path


def _refusal(values: Values) -> str:
    several_nodes = "Run it with madengine, or drop the key to run it on one machine."
    if values.get("nnodes", "1") != "1":
        return str(values.nodes["nnodes"].error("dlm runs a job on one node", several_nodes))
    for key in ("slurm", "k8s"):
        if key in values and (not values[key].is_mapping or any(values[key].items())):
            remedy = "Drop the key; `dlm run --cluster slurm` spreads jobs over a Slurm cluster."
            return str(values[key].error(f"dlm does not support madengine's {key} settings", remedy))
    if "distributed" not in values:
        return ""
    for key, node in items_of(values["distributed"]):
        if key != "enabled" and node.text != _SINGLE_NODE.get(key, ""):
            setting = f"{key} {node.text}" if node.text else key
            return str(node.error(f"dlm does not support {setting}; it runs torchrun on one node", several_nodes))
    return ""


def option_value(text: str) -> Setting:
    """The value of a matrix key. A MAD script gets its options as they were typed, so only a plain number is one."""
    return int(text) if WHOLE_NUMBER.fullmatch(text) else text
