"""The keys under an entry's `mad:`, which are models.json's own, and the spec that they make."""

from __future__ import annotations

import os
import posixpath

from runner.kinds.mad.distributed import DISTRIBUTED, SLURM
from runner.specs.base import Setting
from runner.specs.mad import WORKSPACE, MadSpec
from runner.suite.document import Node
from runner.suite.matrix_rules import WHOLE_NUMBER
from runner.suite.value_types import (
    ENV,
    PATH,
    RAW_TEXT,
    SWITCH,
    TEXT,
    WORDS,
    Key,
    Values,
    ValueType,
    list_of,
    record,
    whole_number,
)

MODEL_FIELDS = "mad"
DOCKERFILE = "dockerfile"
"""The matrix key that keeps apart the jobs of a model with several Dockerfiles."""
_ANYTHING: ValueType[Node] = ValueType(lambda node: node, {})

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
    Key("docker_build_arg", ENV, "Build arguments of its own."),
    Key("distributed", DISTRIBUTED, "Its `launcher`, `nnodes`, `nproc_per_node` and `port`."),
    Key("nnodes", whole_number(1), "Short for distributed.nnodes."),
    Key("slurm", SLURM, "What it asks of Slurm under --cluster, such as `nodes`, `gpus_per_node` and `time`."),
    Key("k8s", _ANYTHING, "Refused.", also=("kubernetes",)),
    Key("folder", PATH, "The project's folder. Default: the suite's.", field="project_folder"),
)
MAD_MODEL = record(*MAD_KEYS)


def mad_spec(values: Values) -> MadSpec:
    folder = values.get("project_folder", str(values.node.origin.folder))
    scripts = project_path(values["scripts"], folder, values.nodes["scripts"])
    distributed = ({"nnodes": str(values["nnodes"])} if "nnodes" in values else {}) | values.get("distributed", {})
    return values.make(
        MadSpec, project_folder=folder, scripts=scripts, distributed=distributed, refusal=_refusal(values)
    )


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
    if "k8s" in values and (not values["k8s"].is_mapping or any(values["k8s"].items())):
        return str(values["k8s"].error("dlm does not support madengine's k8s settings", "Drop the key."))
    return ""


def option_value(text: str) -> Setting:
    """The value of a matrix key. A MAD script gets its options as they were typed, so only a plain number is one."""
    return int(text) if WHOLE_NUMBER.fullmatch(text) else text
