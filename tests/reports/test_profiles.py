"""`profile`: what a job keeps and shows of where its time goes, and what a comparison makes of two."""

import json
from pathlib import Path

import msgspec
import onnx
import pytest

from runner.kinds.model.profile_changes import account_for
from runner.kinds.model.profiles import NodeShare, TimeProfile
from runner.records import Status, Verdict
from runner.worker.engines.ort_profile import take_profile
from tests.rigs.models import save_model, weights

NET = "(float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) b = Softmax(a) y = Tanh(b) }"
ENGINE = """
    import os
    import time

    import onnxruntime

    class Slowed:
        def __init__(self, path):
            self.session, self.softmax_ms = onnxruntime.InferenceSession(path), float(os.environ["SOFTMAX_MS"])

        def run(self, inputs):
            time.sleep(self.softmax_ms / 1000)
            return self.session.run(None, inputs)

        def profile(self, inputs):
            return {"MatMul": 2.0, "Softmax": self.softmax_ms}
"""


def test_a_profile_is_kept_and_shown_and_its_absence_is_said(dlm, tmp_path):
    model = onnx.load(save_model(tmp_path / "m.onnx", NET, w=weights(64, 64)))
    model.graph.node[1].name = 'soft "<b>max\\'
    onnx.save(model, tmp_path / "m.onnx")
    dlm.write("broken.py", ENGINE.replace("2.0", "2 / 0"))
    dlm.write("mute.py", ENGINE.partition("        def profile")[0])
    dlm.write(
        "models.yaml",
        """
        defaults: {iterations: 2, edge_cases: off}
        models:
          - {name: asked, onnx: m.onnx, profile: on}
          - {name: by-option, onnx: m.onnx, session_options: {enable_profiling: true}}
          - {name: sizes, onnx: m.onnx, profile: on, dynamic_batch: 1-2}
          - {name: broken, onnx: m.onnx, profile: on, engine: broken.py, env: {SOFTMAX_MS: 0}}
          - {name: mute, onnx: m.onnx, profile: on, engine: mute.py, env: {SOFTMAX_MS: 0}}
        """,
    )
    shown = dlm("run", "-o", "run.json", "-o", "run.html").stdout
    *profiled, sizes, broken, mute = json.loads((tmp_path / "run.json").read_text())["jobs"]
    for job in profiled:
        profile = job["details"]["profile"]["run"]
        assert (set(profile["operators"]), list(profile["providers"])) == ({"MatMul", "Softmax", "Tanh"}, ["CPU"])
        assert sum(node["ms"] for node in profile["nodes"]) == pytest.approx(profile["total_ms"])
        whole, *nodes = json.loads((Path(job["log"]).parent / job["details"]["trace"]).read_text())["traceEvents"]
        assert [node["name"] for node in nodes][1] == 'soft "<b>max\\_kernel_time'
        assert all(node["ph"] == "X" and 0 <= node["ts"] <= whole["dur"] for node in nodes)
    assert list(sizes["details"]["profile"]) == ["batch=1", "batch=2"]
    assert shown.index("Time by operator (batch=2)") < shown.index("Time by operator (batch=1)")
    assert (broken["status"], "ZeroDivisionError" in " ".join(broken["notes"])) == ("pass", True)
    assert (mute["status"], "profile" in mute["details"]) == ("pass", False)
    assert "no profile: the engine mute.py:Slowed has no `profile` method" in shown
    assert "Time by operator\n- asked on local: " in shown
    page = (tmp_path / "run.html").read_text()
    assert ("Time by node" in page, "&lt;b&gt;max" in page, "<b>max" in page) == (True, True, False)


def test_a_comparison_names_the_operator_that_was_slowed(dlm, tmp_path):
    save_model(tmp_path / "m.onnx", NET, w=weights(64, 64))
    dlm.write("slowed.py", ENGINE)
    options = ["m.onnx", "--engine", "slowed.py", "--profile", "--iterations", 3, "--warmup", 0, "--edge-cases", "off"]
    dlm("check", *options, "--env", "SOFTMAX_MS=0.5", "--label", "side=old")
    dlm("check", *options, "--env", "SOFTMAX_MS=150")
    changes = dlm("compare", "side=old", "latest", "--format", "json").json["changes"]
    causes = {change["metric"]: change["cause"] for change in changes if change["cause"]}
    # The stand-in's profile is exact. Of the clock it takes only that a sleep of 150 ms shows.
    assert causes == {"latency_p50": "the operators went from 2.5 to 152 ms. Slower: Softmax (0.5 to 150 ms)"}
    assert "Slower: Softmax" in dlm("compare", "side=old", "latest").stdout


def launches(**node_ms):
    nodes = tuple(NodeShare(name, name.partition("_")[0], "CPU", ms) for name, ms in node_ms.items())
    operators = {node.operator: sum(each.ms for each in nodes if each.operator == node.operator) for node in nodes}
    profile = TimeProfile(sum(node_ms.values()), operators, {}, nodes, len(nodes))
    return [Verdict(Status.PASS, details={"profile": {"run": msgspec.to_builtins(profile)}})]


@pytest.mark.parametrize(
    ("after", "slowdown", "words"),
    [
        ({"Conv_1": 4, "Conv_2": 9, "Gelu_1": 2}, 1.5, "Slower: Conv (8 to 13 ms), mostly in the node 'Conv_2'"),
        ({"Conv_1": 4, "Conv_2": 4, "Erf_1": 4, "Mul_1": 3}, 1.5, "Slower: Erf (new, 4 ms)"),
        ({"Conv_1": 4, "Conv_2": 4, "Gelu_1": 0.5}, 0.85, "Faster: Gelu (2 to 0.5 ms)"),
        (
            {"Fused_1": 4, "Fused_2": 4, "Gelu_1": 5},
            1.3,
            "Slower: Gelu (2 to 5 ms), mostly in the node 'Gelu_1'; Conv is gone",
        ),
        ({"Conv_1": 6, "Conv_2": 6, "Gelu_1": 3.1}, 1.5, "no operator stands out"),
        ({"Conv_1": 4, "Conv_2": 4.2, "Gelu_1": 2}, 1.5, "the operators do not account for it"),
    ],
)
def test_operators_are_named_only_where_they_account_for_the_change(after, slowdown, words):
    before = launches(Conv_1=4, Conv_2=4, Gelu_1=2)
    assert words in account_for("latency_p50", slowdown, before, launches(**after))
    assert account_for("latency_p50", slowdown, before, [Verdict(Status.PASS)]) == ""


def test_a_machine_that_was_faster_or_busy_hides_no_slowdown():
    before = launches(Conv_1=0.52, Squash_1=0.36, Reorder_1=0.06, MaxPool_1=0.06)
    faster = launches(Conv_1=0.31, Squash_1=0.77, Reorder_1=0.036, MaxPool_1=0.036)
    busy = launches(Conv_1=9, Squash_1=1.5, Reorder_1=0.06, MaxPool_1=0.06)
    cause = account_for("latency_p50", 2.1, before, faster + busy)
    assert "Slower beyond the -40% that most share: Squash (0.36 to 0.77 ms)" in cause


def test_a_branch_is_not_counted_again_in_its_if(tmp_path):
    def event(category, name, start, length, operator=""):
        arguments = json.dumps({"op_name": operator, "provider": "CPUExecutionProvider"})
        return f'\n{{"cat" :"{category}","tid" :1,"dur" :{length},"ts" :{start},"name" :"{name}","args" :{arguments}}},'

    nodes = [("inner", 20, 700, "MatMul"), ("choice", 10, 800, "If"), ("last", 810, 50, "Relu")]
    events = [event("Node", f"{name}_kernel_time", *rest) for name, *rest in nodes]
    (tmp_path / "profile.json").write_text("[" + "".join(events) + event("Session", "model_run", 0, 900))
    assert take_profile(str(tmp_path / "profile.json")).operator_ms() == {"MatMul": 0.7, "If": 0.1, "Relu": 0.05}
