"""madengine's `distributed` and `slurm` settings, and what they ask of a job: nodes, GPUs and sbatch options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from runner.errors import UsageError, did_you_mean
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.suite.document import Node
from runner.suite.value_types import RAW_TEXT, SWITCH, WORDS, ValueType, choice, items_of, whole_number

SELF_MANAGED = "slurm_multi"
GPU_FIELDS = ("gpus_per_node", "gpu_count", "n_gpus", "num_gpus", "ngpus")
"""The first that is given counts."""
LAUNCHERS = ("torchrun", "megatron-lm", "torchtitan", "deepspeed", "vllm", "sglang", "sglang-disagg", "primus")

_LAUNCHER = choice((*LAUNCHERS, SELF_MANAGED), {"slurm-multi": SELF_MANAGED, "megatron": "megatron-lm"})
_COUNT = whole_number(1)
_NAMES = WORDS.then(",".join)
_SBATCH_KEYS = ("partition", "time", "qos", "account", "constraint", "nodelist", "exclude", "reservation")
_DISTRIBUTED: dict[str, ValueType[Any]] = {
    "enabled": SWITCH,
    "launcher": _LAUNCHER,
    **dict.fromkeys(("nnodes", "nproc_per_node", "port", "master_port"), _COUNT),
    **dict.fromkeys(("sglang_disagg.prefill_nodes", "sglang_disagg.decode_nodes"), _COUNT),
    **dict.fromkeys(("backend", "primus.config_path", "primus.cli_extra", "primus.backend"), RAW_TEXT),
}
_SLURM: dict[str, ValueType[Any]] = {
    "nodes": _COUNT,
    "exclusive": SWITCH,
    **dict.fromkeys(GPU_FIELDS, whole_number(-1)),
    **dict.fromkeys(_SBATCH_KEYS, _NAMES),
    **dict.fromkeys(("network_interface", "results_dir"), RAW_TEXT),
}
# Logs and files are in the run's folder, and a GPU that is busy is flagged on the row.
_NOT_NEEDED = ("output_dir", "shared_workspace", "enable_node_check", "auto_cleanup_nodes", "verbose_node_check")


def _settings(known: Mapping[str, ValueType[Any]]) -> ValueType[dict[str, str]]:
    def read(node: Node) -> dict[str, str]:
        return {key: str(known[key].read(value)) if key in known else "" for key, value in _flattened(node, "")}

    return ValueType(read, {"type": "object"})


def _flattened(node: Node, prefix: str) -> Iterator[tuple[str, Node]]:
    for key, value in items_of(node):
        is_empty = value.is_null or value.text == "" or (value.is_list and not any(value.elements()))
        if key.startswith("_") or is_empty:
            continue
        if value.is_mapping:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


DISTRIBUTED = _settings(_DISTRIBUTED)
SLURM = _settings(_SLURM)


def ignored_settings(spec: MadSpec) -> Iterator[str]:
    """Warn of each setting that has no effect."""
    for group, given, known in (("distributed", spec.distributed, _DISTRIBUTED), ("slurm", spec.slurm, _SLURM)):
        for key in given:
            if key not in known and key not in _NOT_NEEDED:
                hint = "Load them before you start dlm." if key == "modules" else did_you_mean(key, known)
                yield f"{group}.{key} has no effect in dlm. {hint}".strip()


def gpu_count(settings: Mapping[str, object]) -> int | None:
    return next((int(str(settings[key])) for key in GPU_FIELDS if key in settings), None)


def with_distribution(job: Job, spec: MadSpec, context: Mapping[str, Any], *, on_cluster: bool) -> Job:
    """Lay the context's settings over the model's, and give the job what they ask for. Raises `UsageError`."""
    given, given_slurm = context.get("distributed", {}), context.get("slurm", {})
    distributed = spec.distributed | given
    if distributed.get("enabled") == "False":
        distributed, given, spec = {}, {}, replace(spec, distributed={})
    nodes = _node_count(given, given_slurm) or _node_count(spec.distributed, spec.slurm) or 1
    slurm = spec.slurm | given_slurm if on_cluster else {}
    spec = replace(spec, distributed=distributed, slurm=slurm)
    if spec.launcher == "sglang-disagg":
        split_of_nodes(spec, nodes)

    counts = (gpu_count(settings) for settings in (context, given_slurm, slurm))
    count = next((count for count in counts if count is not None), None)
    if count is not None:
        job = replace(job, gpus="all" if count < 0 else count)
    options = [f"--{key}={slurm[key]}" for key in _SBATCH_KEYS if key in slurm]
    is_self_managed = spec.launcher == SELF_MANAGED
    if on_cluster and slurm.get("exclusive", str(bool(slurm) or nodes > 1 or is_self_managed)) == "True":
        options.append("--exclusive")
    return replace(job, work=spec, nodes=nodes, starts_own_tasks=is_self_managed, cluster_options=tuple(options))


def _node_count(distributed: Mapping[str, str], slurm: Mapping[str, str]) -> int | None:
    counts = {int(text) for text in (distributed.get("nnodes"), slurm.get("nodes")) if text}
    if len(counts) > 1:
        cause = f"distributed.nnodes is {distributed['nnodes']}, and slurm.nodes is {slurm['nodes']}"
        raise UsageError(cause, "Make them equal, or leave one out.")
    return min(counts, default=None)


def split_of_nodes(spec: MadSpec, nodes: int) -> tuple[int, int]:
    """How many nodes prefill and how many decode under `sglang-disagg`. Raises `UsageError`."""
    prefill, decode = (int(spec.distributed.get(f"sglang_disagg.{role}_nodes", 0)) for role in ("prefill", "decode"))
    workers = max(2, nodes - 1)  # with two nodes, the proxy shares one
    prefill = prefill or (workers - decode if decode else max(1, 2 * workers // 5))
    decode = decode or workers - prefill
    if min(prefill, decode) < 1 or prefill + decode not in (nodes - 1, nodes):
        cause = (
            f"sglang-disagg cannot split {nodes} node(s) into a proxy, {prefill} for prefill and {decode} for decode"
        )
        raise UsageError(cause, "Change distributed.nnodes or distributed.sglang_disagg.")
    return prefill, decode
