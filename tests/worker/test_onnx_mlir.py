"""No build of onnx-mlir is to be had, so a stand-in plays its documented interface."""

import os
import sys

import numpy as np
import pytest
from onnx import helper

from tests.rigs.models import QUICK, save_model
from tests.rigs.worker import ask, make_model, normal, tensor

COMPILER = """
import os, shutil, sys
if sys.argv[1] == "--version":
    print("onnx-mlir version 0.5.0, onnx version 1.17.0")
elif sys.argv[1] == "--help":
    print(os.environ.get("OPTIONS", ""))
elif b"QLinearAdd" in open(sys.argv[-1], "rb").read():
    sys.exit("Warning: something else\\nloc(\\"add\\"): error: not ranked")
else:
    print("compiling with", *sys.argv[1:-3])
    shutil.copy(sys.argv[-1], sys.argv[sys.argv.index("-o") + 1] + ".so")
"""
RUNTIME = """
import json, onnxruntime
class OMExecutionSession:
    def __init__(self, shared_lib_path):
        self._session = onnxruntime.InferenceSession(open(shared_lib_path, "rb").read())
        self._names = [entry.name for entry in self._session.get_inputs()]
    def input_signature(self):
        return json.dumps([{"type": "f32", "dims": [-1], "name": name} for name in self._names])
    def run(self, inputs):
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
"""
INPUTS = {"b": normal(3), "a": normal(3, seed=1)}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "onnx-mlir").write_text(f"#!{sys.executable}{COMPILER}")
    (tmp_path / "onnx-mlir").chmod(0o755)
    (tmp_path / "PyRuntime.py").write_text(RUNTIME)

    def run(operator="Sub", env=None, **engine):
        model = make_model(
            [helper.make_node(operator, ["a", "b"], ["y"])], [tensor(n, [3]) for n in "ab"], [tensor("y", [3])]
        )
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path), **(env or {})}
        return ask(tmp_path, model, INPUTS, engine={"name": "onnx-mlir", "threads": None, **engine}, env=env)

    return run


def test_inputs_go_in_the_signatures_order(run):
    answer = run(fast_math=True)
    np.testing.assert_array_equal(answer.outputs()["y"], INPUTS["a"] - INPUTS["b"])
    assert "compiling with -O3 --EmitLib" in answer.log
    assert answer.response.software["onnx-mlir"] == "0.5.0"
    assert "no fast-math switch" in answer.response.notes[0]


def test_the_users_flags_and_fast_math_reach_the_compiler(run):
    answer = run(fast_math=True, compile_args=("-O1", "--parallel"), env={"OPTIONS": "--enable-fast-math"})
    assert "compiling with --enable-fast-math -O1 --parallel --EmitLib" in answer.log
    assert answer.response.notes == ()


def test_a_model_that_does_not_compile_is_unsupported(run):
    failure = run("QLinearAdd").response.failure
    assert (failure.kind, failure.phase, failure.message) == ("unsupported", "compile", 'loc("add"): error: not ranked')


def test_a_second_round_opens_the_saved_library(run, dlm, tmp_path, empty_cache):
    model = save_model(tmp_path / "m.onnx", "(float[3] x) => (float[3] y) { y = Tanh(x) }")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path), "DLM_PROGRAM_LIMIT": "1m"}
    job = dlm("check", model, *QUICK, "--engine", "onnx-mlir", "--rounds", 2, "--format", "json", env=env).job
    assert job["status"] == "pass", job["reason"]
    logs = sorted(tmp_path.glob("dlm-results/2*/**/log*"))
    assert ["compiling with" in log.read_text() for log in logs] == [True, False]


def test_a_release_without_it_is_an_error(run):
    failure = run(env={"PATH": "/nonexistent"}).response.failure
    assert failure.kind == "error"
    assert "--engine ort" in failure.message
