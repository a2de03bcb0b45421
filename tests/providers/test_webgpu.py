"""A real plug-in provider, with device buffers, an asynchronous queue and fp16 arithmetic."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from runner.support.environments import python_with
from tests.rigs.models import save_model, weights
from tests.rigs.webgpu import PACKAGES, webgpu_env

pytestmark = pytest.mark.slow

BINDING = """
import sys
import numpy as np
from runner.worker.engines.ort_session import Session
from runner.worker.protocol import EngineSettings

session = Session(sys.argv[1], EngineSettings(provider="WebGpuExecutionProvider"))
binding, x = session.native.io_binding(), np.ones((4, 64), np.float32)
binding.bind_cpu_input("x", x)
session.provider.bind_on_gpu(binding, "y")
session.native.run_with_iobinding(binding)
is_right = np.array_equal(binding.copy_outputs_to_cpu()[0], session.run({"x": x})["y"])
print(binding.get_outputs()[0].device_name(), is_right)
"""


def product(folder, length=64, kind="float"):
    text = f"({kind}[4,{length}] x) => ({kind}[4,32] y) {{ y = MatMul(x, w) }}"
    matrix = weights(length, 32).astype(np.float16 if kind == "float16" else np.float32)
    return save_model(folder / f"{kind}.onnx", text, w=matrix)


def test_a_plug_in_is_registered_and_its_rows_say_what_it_did(run_suite, tmp_path):
    plain = {"onnx": product(tmp_path), "provider": "webgpu"}
    entries = {
        "plain": plain,
        "resident": {**plain, "offload_copy": False},
        "long-sums": {"onnx": product(tmp_path, 4096, "float16"), "provider": "webgpu"},
        "absent": {**plain, "provider": "migraphx"},
    }
    jobs = run_suite({"pip": PACKAGES, "env": webgpu_env()}, entries)
    assert [job["status"] for job in jobs.values()] == ["pass", "pass", "fail", "error"], jobs["plain"]["reason"]
    assert jobs["plain"]["ran_on"] == "WebGpu"
    assert jobs["resident"]["details"]["options"]["timed"] == "with copies of the outputs"
    assert "sums are kept in fp16" in jobs["long-sums"]["reason"]
    assert "WebGpuExecutionProvider" in jobs["absent"]["reason"]


def test_a_plug_in_without_a_device_is_an_error(run_suite, tmp_path):
    job = run_suite({"pip": PACKAGES}, {"m": {"onnx": product(tmp_path), "provider": "webgpu"}})["m"]
    assert (job["status"], job["ran_on"]) == ("error", "")
    assert "finds no device" in job["reason"]


def test_outputs_are_bound_by_the_plug_ins_own_vendor(tmp_path):
    """Its memory is not NVIDIA's, so binding to "cuda" fails here as it does on AMD."""
    env = {**os.environ, **webgpu_env(), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [python_with(PACKAGES, timeout_s=500), "-c", BINDING, product(tmp_path)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["webgpu", "True"], done.stderr
