"""`dlm explain` on real engines and their real faults."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.rigs.explain import Chain, explain
from tests.rigs.models import QUICK, save_model
from tests.rigs.needs import need_program

FIVE = "ort-1.17.3,ort-1.18.1,ort-1.19.2,ort-1.20.1,ort-1.23.2"


def operators_in(explained):
    model = onnx.load(Path(explained.document["reproducer"], "model.onnx"))
    return [node.op_type for node in model.graph.node]


def status_of_command(dlm, explained, *replacement):
    command = explained.job["command"].replace(*replacement) if replacement else explained.job["command"]
    options = ["--iterations", "1", "--results", dlm.folder / "checks", "--format", "json"]
    return dlm(*shlex.split(command)[1:], *options, cwd=explained.document["reproducer"]).job["status"]


@pytest.mark.slow
def test_a_fusion_that_one_release_gets_wrong(dlm):
    chain = Chain().blocks(8).padded_pool("AveragePool").blocks(6)
    assert len(chain.nodes) >= 50
    assert dlm("check", chain.save(dlm.folder / "buried.onnx"), "--release", "ort-1.20.1").status == 1
    explained = explain(dlm, "--releases", FIVE)

    assert explained.finding("toggle")["summary"] == "Passes with optimization=off."
    release = explained.finding("release")
    assert release["subject"] == "ort-1.20.1"
    assert "fixed in ort-1.23.2" in release["summary"]
    assert "onnxruntime: 1.19.2 -> 1.20.1" in release["evidence"]
    assert explained.finding("node")["subject"] == "Pad 'pad' + AveragePool 'pool'"
    assert explained.job["launches"] < 32

    folder = Path(explained.document["reproducer"])
    assert operators_in(explained) == ["Pad", "AveragePool"]
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert sorted(path.name for path in (folder / "test_data_set_0").iterdir()) == ["input_0.pb", "output_0.pb"]
    assert json.loads((folder / "environment.json").read_text())["packages"]["onnxruntime"] == "1.20.1"
    assert explained.job["command"] in (folder / "README.md").read_text()
    assert status_of_command(dlm, explained) == "fail"
    assert status_of_command(dlm, explained, "1.20.1", "1.19.2") == "pass"


@pytest.mark.slow
def test_migraphxs_padded_max_pool(dlm):
    need_program("apt-get")
    model = Chain().blocks(2).padded_pool("MaxPool").blocks(1).save(dlm.folder / "buried.onnx")
    assert dlm("check", model, "--release", "migraphx-ref", "--iterations", "1").status == 1
    explained = explain(dlm)
    assert explained.kinds == ["node"]
    assert operators_in(explained) == ["Pad", "MaxPool"]
    assert status_of_command(dlm, explained) == "fail"


def test_fast_math_is_blamed_for_a_gelu(dlm):
    model = Chain().gelu().add("Neg").save(dlm.folder / "gelu.onnx")
    options = ["--fast-math", "--tolerance", "1e-5", "--range", "x=-3,3", "--iterations", "1"]
    assert dlm("check", model, *options).status == 1
    explained = explain(dlm)
    toggle = explained.finding("toggle")
    assert (toggle["subject"], toggle["summary"]) == ("fast_math", "Passes with fast_math=off.")
    assert "Erf" in operators_in(explained)
    assert "Neg" not in operators_in(explained)
    assert explained.finding("node")["subject"] != "rounding"
    assert status_of_command(dlm, explained) == "fail"


def test_an_operator_that_nothing_can_load_is_isolated(dlm):
    chain = Chain().add("Relu").add("Frobnicate", name="it's <odd>", domain="org.example").add("Relu")
    assert dlm("check", chain.save(dlm.folder / "odd.onnx"), "--format", "json").job["status"] == "unsupported"
    explained = explain(dlm, "odd.onnx")
    operator = explained.finding("operator")
    assert operator["subject"] == "Frobnicate"
    assert "org.example" in operator["summary"]
    assert operators_in(explained) == ["Frobnicate"]
    assert "<odd>" not in Path(explained.document["reproducer"], "README.md").read_text()
    assert status_of_command(dlm, explained) == "unsupported"


def test_no_node_is_blamed_for_an_opset_that_is_too_new(dlm):
    model = onnx.load(Chain().add("Relu").add("Neg").save(dlm.folder / "new.onnx"))
    model.opset_import[0].version = 99
    onnx.save(model, dlm.folder / "new.onnx")
    assert dlm("check", "new.onnx", "--optimization", "off").status == 1
    explained = explain(dlm)
    assert explained.kinds == ["log"]
    assert explained.finding("log")["subject"] == "model too new"


def test_two_models_are_compared_part_by_part(dlm):
    for name, factor in (("right", 2), ("wrong", 3)):
        chain = Chain().add("Tanh")
        chain.add("Mul", chain.weight(np.float32(factor)), name="scale").add("Neg").save(dlm.folder / f"{name}.onnx")
    options = ["--reference-model", "right.onnx", "--samples", "1", "--optimization", "off", "--iterations", "1"]
    assert dlm("check", "wrong.onnx", *options).status == 1
    explained = explain(dlm)
    assert "differs from the reference model at Mul 'scale'" in explained.finding("node")["summary"]
    assert status_of_command(dlm, explained) == "fail"


def test_the_reproducer_of_an_outside_engine_holds_the_engine(dlm):
    save_model(dlm.folder / "m.onnx", "(float[8] x) => (float[8] y) { y = Relu(x) }")
    engine = dlm.write(
        "engines/wrong.py",
        """
        class Wrong:
            def __init__(self, path): pass
            def run(self, inputs): return [inputs["x"]]
        """,
    )
    assert dlm("check", "m.onnx", "--engine", engine, *QUICK).status == 1

    explained = explain(dlm)
    engine.unlink()

    assert "--engine ./wrong.py" in explained.job["command"]
    assert status_of_command(dlm, explained) == "fail"
