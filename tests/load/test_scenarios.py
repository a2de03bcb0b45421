"""MLPerf's real LoadGen, through `dlm run`."""

import json
import shlex
import sysconfig
from pathlib import Path

import pytest

from tests.rigs.models import save_model, weights

pytestmark = pytest.mark.slow

ENGINE = """
    import os

    import onnxruntime

    class Tiring:
        def __init__(self, path):
            self.session, self.calls = onnxruntime.InferenceSession(path), 0

        def run(self, inputs):
            self.calls += 1
            (y,) = self.session.run(None, inputs)
            if os.path.exists("loadgen"):  # only once LoadGen has started
                if os.environ["FAULT"] == "raises":
                    raise RuntimeError("the queue is full")
                y = y * 1.01
            return [y]
"""


@pytest.fixture
def run_suite(dlm, tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[4,64] x) => (float[4,8] y) { y = MatMul(x, w) }", w=weights(64, 8))

    def run(entries, *options):
        defaults = {"onnx": str(model), "iterations": 2, "warmup": 0, "threads": 1, "edge_cases": False}
        models = [{"name": name, **defaults, **entry} for name, entry in entries.items()]
        dlm.write("models.yaml", json.dumps({"models": models}))
        return {job["model"]: job for job in dlm("run", "--format", "json", *options).jobs}

    return run


def brief(kind, **settings):
    return {"scenario": {"kind": kind, "duration": "100ms", **settings}}


def summary_of(job):
    return (Path(job["log"]).parent / job["details"]["scenario"]["logs"] / "mlperf_log_summary.txt").read_text()


def test_all_four_scenarios_are_valid_and_report_loadgens_own_figure(run_suite):
    # No busy machine breaks this bound.
    entries = {kind: brief(kind) for kind in ("single-stream", "multi-stream", "offline")}
    jobs = run_suite({**entries, "server": brief("server", latency_bound="1m")})
    assert {name: (job["status"], job["reason"]) for name, job in jobs.items()} == dict.fromkeys(jobs, ("pass", ""))
    assert all("Result is : VALID" in summary_of(job) for job in jobs.values())

    def figure(name, label):
        return float(summary_of(jobs[name]).partition(label)[2].split()[0])

    def metric(name, metric_name):
        return pytest.approx(jobs[name]["metrics"][metric_name]["value"], rel=1e-4)

    assert figure("single-stream", "90.0th percentile estimate:") / 1e6 == metric(
        "single-stream", "single_stream_latency"
    )
    assert figure("multi-stream", "99.0th percentile estimate:") / 1e6 == metric("multi-stream", "multi_stream_latency")
    assert figure("server", "Completed samples per second    :") == metric("server", "server_throughput")
    assert figure("offline", "Samples per second:") * 4 == metric("offline", "offline_throughput")
    assert len(jobs["server"]["details"]["scenario"]["trials"]) > 3


def test_a_dynamic_batch_is_loaded_at_its_largest_size_and_has_an_html_report(run_suite, dlm, tmp_path):
    model = save_model(tmp_path / "open.onnx", "(float[n,8] x) => (float[n,8] y) { y = Tanh(x) }")
    entry = {**brief("offline"), "onnx": str(model), "dynamic_batch": "1-3"}
    (job,) = run_suite({"sizes": entry}).values()
    calls_a_second = float(summary_of(job).partition("Samples per second:")[2].split()[0])
    assert job["metrics"]["offline_throughput"]["value"] == pytest.approx(3 * calls_a_second, rel=1e-4)
    assert "Scenario offline" in dlm("report", "--format", "html").stdout


def test_loadgen_is_mounted_into_an_image_that_lacks_it(run_suite, base_image, docker_client):
    packages = sysconfig.get_path("purelib")
    entry = {**brief("offline"), "mounts": [f"{packages}:/packages"], "env": {"PYTHONPATH": "/packages"}}
    (job,) = run_suite({"offline": entry}, "--image", base_image).values()
    assert (job["status"], job["executor"], job["reason"]) == ("pass", "docker", "")
    assert "Result is : VALID" in summary_of(job)
    assert "mlcommons-loadgen" not in job["packages"]
    assert not list(Path(packages).glob("mlperf_loadgen*"))


def test_what_goes_wrong_under_load_is_never_a_pass(run_suite, dlm):
    dlm.write("tiring.py", ENGINE)
    jobs = run_suite(
        {
            "bound": brief("server", latency_bound="0.0001ms"),
            "wrong": {**brief("multi-stream"), "engine": "tiring.py", "env": {"FAULT": "wrong"}},
            "raises": {**brief("server", rate=5000), "engine": "tiring.py", "env": {"FAULT": "raises"}},
            "too-long": {"scenario": {"kind": "offline", "official": True}, "timeout": "5m"},
            "overload": {**brief("server", latency_bound="1m"), "matrix": {"rate": [300_000]}},
        }
    )
    assert [job["status"] for job in jobs.values()] == ["fail", "fail", "error", "error", "fail"]
    assert "Result is : INVALID" in summary_of(jobs["bound"])
    assert jobs["bound"]["reason"].startswith("LoadGen calls the server test INVALID")
    assert "No rate can hold it" in jobs["bound"]["reason"]
    assert "server_throughput" not in jobs["bound"]["metrics"]
    assert jobs["wrong"]["reason"].startswith("under load, though not on the first call: output 'y'")
    assert "so the queue grows" in jobs["overload"]["reason"]
    assert "the queue is full" in jobs["raises"]["reason"]
    assert "more than is left of the job's timeout" in jobs["too-long"]["reason"]


def test_the_option_is_a_variant_of_models_only_and_a_check_can_be_repeated(dlm, run_suite):
    dlm.write("models.yaml", "models: [{name: m, onnx: m.onnx}, {name: s, script: s.sh}]")
    dlm.write("s.sh", "")
    listed = dlm("run", "--scenario", "offline", "--dry-run")
    assert listed.stdout.count("scenario=offline") == 1
    assert "has no effect on s" in listed.stderr
    assert dlm("run", "--scenario", "offline", "--tags", "s").status == 2

    options = ["--scenario", "{kind: server, rate: 1000, duration: 0.1}", "--latency-bound", "1m", "--iterations", 1]
    job = dlm("check", "m.onnx", *options, "--format", "json").job
    assert (job["status"], "server_latency" in job["metrics"]) == ("pass", True)
    assert shlex.split(job["repeat"])[-1] == "{kind: server, latency_bound: 60s, rate: 1000, duration: 0.1s}"
