"""The variables by which a MAD script starts its processes under each of madengine's launchers."""

from __future__ import annotations

from runner.kinds.mad.distributed import split_of_nodes
from runner.kinds.work import Nodes
from runner.specs.mad import WORKSPACE, MadSpec

HOST_FILE = "deepspeed-hostfile"
_PRIMUS = {"PRIMUS_CONFIG_PATH": "config_path", "PRIMUS_CLI_EXTRA": "cli_extra", "BACKEND": "backend"}
_LARGEST_TENSOR_PARALLEL_SIZE = 8


def launcher_variables(spec: MadSpec, gpu_count: int, nodes: Nodes | None) -> dict[str, str]:
    processes = _processes(spec, gpu_count)
    variables = {"MAD_MULTI_NODE_RUNNER": _runner(spec, processes, nodes)}
    if spec.launcher == "primus":
        settings = {name: spec.distributed.get(f"primus.{key}") for name, key in _PRIMUS.items()}
        variables |= {name: value for name, value in settings.items() if value}
    if nodes or spec.slurm:
        variables |= {name: str(value) for name, value in _under_slurm(spec, processes, nodes).items()}
    return variables


def host_file_text(spec: MadSpec, gpu_count: int, nodes: Nodes) -> str:
    return "".join(f"{address} slots={_processes(spec, gpu_count)}\n" for address in nodes.addresses)


def _processes(spec: MadSpec, gpu_count: int) -> int:
    return int(spec.distributed.get("nproc_per_node", max(1, gpu_count)))


def _runner(spec: MadSpec, processes: int, nodes: Nodes | None) -> str:
    if spec.launcher not in ("torchrun", "megatron-lm", "torchtitan", "deepspeed"):
        return ""
    if nodes is None:
        if spec.launcher == "deepspeed":
            return f"deepspeed --num_gpus={processes}"
        return f"torchrun --standalone --nproc_per_node={processes}"
    meeting = f"--node_rank={nodes.rank} --master_addr={nodes.addresses[0]} --master_port={nodes.port}"
    if spec.launcher == "deepspeed":  # each node starts its own processes, as no container can ssh into another
        return f"deepspeed --hostfile={WORKSPACE}/{HOST_FILE} --no_ssh {meeting}"
    return f"torchrun --nnodes={len(nodes.addresses)} --nproc_per_node={processes} {meeting}"


def _under_slurm(spec: MadSpec, processes: int, nodes: Nodes | None) -> dict[str, object]:
    count, rank = (len(nodes.addresses), nodes.rank) if nodes else (1, 0)
    variables: dict[str, object] = {"MAD_COLLECT_METRICS": str(rank == 0).lower(), "TORCH_ELASTIC_RDZV_TIMEOUT": 3600}
    if nodes is None:
        port = spec.distributed.get("port", 29500)
        variables |= {"MASTER_ADDR": "localhost", "MASTER_PORT": port, "GPUS_PER_NODE": processes}
        variables |= {"NNODES": 1, "WORLD_SIZE": 1, "NODE_RANK": 0, "RANK": 0}
    if interface := spec.slurm.get("network_interface"):
        variables |= {"NCCL_SOCKET_IFNAME": interface, "GLOO_SOCKET_IFNAME": interface}

    if spec.launcher == "megatron-lm":
        tensors = processes if nodes else min(processes, _LARGEST_TENSOR_PARALLEL_SIZE)
        variables |= {"TENSOR_MODEL_PARALLEL_SIZE": tensors, "PIPELINE_MODEL_PARALLEL_SIZE": count}
        variables["CONTEXT_PARALLEL_SIZE"] = 1
    elif spec.launcher == "torchtitan":
        variables |= {"TORCHTITAN_TENSOR_PARALLEL_SIZE": processes, "TORCHTITAN_PIPELINE_PARALLEL_SIZE": count}
        if nodes:
            variables |= {"TORCHTITAN_FSDP_ENABLED": 1, "TORCHTITAN_CONTEXT_PARALLEL_SIZE": 1}
    elif spec.launcher == "vllm":
        variables |= {"VLLM_TENSOR_PARALLEL_SIZE": processes, "VLLM_PIPELINE_PARALLEL_SIZE": 1}
        variables["VLLM_DISTRIBUTED_BACKEND"] = "none" if nodes else "auto"
    elif spec.launcher == "sglang":
        variables |= {"SGLANG_TENSOR_PARALLEL_SIZE": processes, "SGLANG_PIPELINE_PARALLEL_SIZE": 1}
    elif spec.launcher == "sglang-disagg" and nodes:
        prefill, decode = split_of_nodes(spec, count)
        variables |= {
            "SGLANG_DISAGG_MODE": "enabled",
            "SGLANG_DISAGG_PREFILL_NODES": prefill,
            "SGLANG_DISAGG_DECODE_NODES": decode,
            "SGLANG_DISAGG_TOTAL_NODES": count,
            "SGLANG_TP_SIZE": processes,
            "SGLANG_NODE_IPS": ",".join(nodes.addresses),
            "SGLANG_NODE_RANK": rank,
        }
    return variables
