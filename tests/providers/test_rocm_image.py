"""The README's first command: the real Dockerfile, containers pinned to stand-in GPUs, and the real provider."""

import re
import uuid
from pathlib import Path

import pytest

from tests.rigs.gpus import GpuHost
from tests.rigs.rocm_on_cpu import ensure_provider_base, provider_wheel

SEEDS = range(3)  # benchmarks/migraphx_verdicts.py runs ten


@pytest.mark.timeout(1200)
def test_the_int8_smoke_set_is_green_on_rocm_7_1(dlm, docker_client, base_image, tmp_path):
    host = GpuHost(tmp_path / "host", 2, gfx_target_version=90402, driver="6.16.6")
    base = ensure_provider_base(docker_client, base_image)
    env = {**host.env, "DLM_BASE_IMAGE": base, "DLM_WHEEL_URL": provider_wheel()}
    references = set()
    for seed in SEEDS:
        result = dlm("run", "--tags", "int8+smoke", "--rocm", "7.1", "--seed", seed, "--format", "json", env=env)
        assert result.statuses == {"smoke-conv-int8": "pass", "smoke-transformer-int8": "pass"}, result
        assert result.status == 0
        for job in result.jobs:
            gpu = int(re.fullmatch(r"MIGraphX gpu(\d)", job["ran_on"])[1])
            assert set(re.findall(r"HIP sees (\S+)", Path(job["log"]).read_text())) == {host.render_node(gpu)}
            assert job["details"]["layers"]["checked"]
            kernels = job["details"]["int8_products"]
            assert (job["details"]["precision"], kernels["ran"]) == ("int8", kernels["of"])
            (reference,) = (note.partition(":")[0] for note in job["notes"] if note.startswith("matched"))
            references.add(reference)
    assert "matched the reference without clamps" in references

    # In a container too, a second round loads its program. The variable keeps those of earlier tests away.
    options = ("--rounds", 2, "--env", f"TEST={uuid.uuid4().hex}", "--format", "json")
    job = dlm("run", "--tags", "smoke-conv-fp32", "--rocm", "7.1", *options, env={**env, "DLM_PROGRAM_LIMIT": "1g"}).job
    logs = sorted(Path(job["log"]).parents[1].glob("*/log*"))
    assert (job["status"], ["Model Compile" in log.read_text() for log in logs]) == ("pass", [True, False])
