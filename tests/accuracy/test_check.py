"""`dlm check` and `onnx` jobs from end to end, on this machine's onnxruntime."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from runner.accuracy.inputs.stored import write_test_data
from runner.accuracy.model_info import ReferenceRequest
from runner.accuracy.reference.cached import prepare_reference
from runner.accuracy.tolerance.compare import worst_status
from runner.errors import SetupError
from runner.kinds.model import work as model_work
from runner.kinds.work import LaunchContext
from runner.records import Status
from runner.specs.job import Job
from runner.specs.model import EngineSpec, InputSpec, SizeRange
from runner.specs.release import Release, Runtime
from runner.specs.sources import PathSource
from runner.support.processes import Ending, run_process
from runner.worker import protocol
from runner.worker.engines.ort_saturation import saturates
from runner.worker.protocol import EngineSettings, Failure, GroupResult, Progress, Response
from runner.worker.values import save_values
from tests.rigs.models import (
    QUICK,
    judge_outputs,
    prepare_here,
    run_engine,
    samples_of,
    save_model,
    spec_of,
    weights,
)

DENSE = "(float[batch,8] x) => (float[batch,8] y) { y = MatMul(x, w) }"
QUANTIZED = """(float[batch,8] x) => (float[batch,8] y) {
    q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
    w = DequantizeLinear(stored, scale) y = MatMul(d, w) }"""
ENDLESS = """(float[1] x) => (float[] y) {
    y = Loop(many, yes, x) <body = b(int64 i, bool c, float[] s) => (bool d, float[] t) {
        d = Identity(c) t = Neg(s) }> }"""


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "dense.onnx", DENSE, w=weights(8, 8))


def check(dlm, *args):
    return dlm("check", *args, "--format", "json", *QUICK)


def test_the_shared_cases_give_their_stated_results(dlm, test_data):
    result = check(dlm, *sorted(test_data.glob("cases/*/model.onnx")))
    assert {name: status for name, status in result.statuses.items() if status != "pass"} == {
        "nan_reference": "inconclusive"
    }
    assert (result.status, len(result.jobs)) == (4, 11)
    (reason,) = (job["reason"] for job in result.jobs if job["model"] == "nan_reference")
    assert "'y'" in reason
    assert "--range" in reason


def test_no_wrong_twin_of_the_shared_cases_passes(test_data, tmp_path):
    twins = sorted(test_data.glob("cases/*/wrong_*.onnx"))
    assert len(twins) == 11
    for twin in twins:
        sound = twin.with_name("model.onnx")
        for inputs in (None, str(twin.with_name("inputs.npz"))):
            prepared = prepare_here(
                twin, tmp_path / f"{twin.parent.name}{twin.stem}", reference=sound, inputs_file=inputs
            )
            wrong, right = (
                worst_status(
                    each.status for each in judge_outputs(prepared, run_engine(path, samples_of(prepared, "inputs")))
                )
                for path in (twin, sound)
            )
            is_nan = twin.parent.name == "nan_reference" and not inputs
            assert (wrong, right) == ((Status.INCONCLUSIVE,) * 2 if is_nan else (Status.FAIL, Status.PASS)), twin


def test_a_row_holds_what_it_takes_to_believe_it(dlm, model):
    result = dlm("check", model, "--dynamic-batch", "1-3", "--iterations", "20", "--seed", "7", "--format", "json")
    job, metrics = result.job, {name: metric["value"] for name, metric in result.job["metrics"].items()}
    assert (result.status, [(test["name"], test["status"]) for test in job["tests"]]) == (
        0,
        [(f"batch={size}", "pass") for size in (1, 2, 3)],
    )
    assert metrics["latency_p50"] == metrics["latency_p50@3"] <= metrics["latency_p90"] <= metrics["latency_p99"]
    assert metrics["throughput@2"] == pytest.approx(2000 / metrics["latency_mean@2"])
    assert {"first_run", "peak_memory", "max_diff", "rms_error", "cosine", "top1_agreement"} < set(metrics)
    verdict = json.loads(Path(job["log"]).with_name("record.json").read_text())["verdict"]
    assert (len(verdict["samples_ms"]), verdict["details"]["seed"], verdict["workload"]["shapes"]) == (20, 7, "x=[3,8]")
    assert "the reference is the same build" in verdict["notes"][0]


def test_a_failure_exits_1_and_shows_each_output(dlm, model, tmp_path):
    wrong = save_model(tmp_path / "wrong.onnx", DENSE, w=weights(8, 8) * np.float32(1.01))
    result = dlm("check", wrong, "--reference-model", model, "--verbose", *QUICK)
    assert result.status == 1
    assert all(words in " ".join(result.stdout.split()) for words in ("output y", "RMS error", "cosine", "would pass"))
    assert "actual 'y' of sample 0" in result.stderr


def test_golden_files_are_the_reference_of_a_later_run(dlm, model, tmp_path):
    assert check(dlm, model, "--save-golden", "golden").status == 0
    wrong = save_model(tmp_path / "wrong.onnx", DENSE, w=weights(8, 8).T)
    assert check(dlm, model, wrong, "--golden", "golden").statuses == {"dense": "pass", "wrong": "fail"}


def test_a_folder_of_folders_gets_a_true_row_each(dlm, tmp_path):
    x = np.float32([1, -2])
    for name, operator, outputs in (("right", "Neg", -x), ("wrong", "Abs", -x), ("foreign", "acme.Flip", -x)):
        save_model(tmp_path / f"all/{name}/model.onnx", f"(float[2] x) => (float[2] y) {{ y = {operator}(x) }}")
        write_test_data(tmp_path / f"all/{name}", [({"x": x}, {"y": outputs})])
    dlm.write("all/pointer/model.onnx", "version https://git-lfs.github.com/spec/v1")
    jobs = {job["model"]: job for job in check(dlm, "all").jobs}
    statuses = {name: job["status"] for name, job in jobs.items()}
    assert statuses == {"right": "pass", "wrong": "fail", "foreign": "unsupported", "pointer": "error"}
    assert "Flip, domain acme" in jobs["foreign"]["reason"]
    assert "git lfs pull" in jobs["pointer"]["reason"]


def test_fast_math_changes_the_result_and_not_the_tolerance(dlm, tmp_path):
    text = """(float[1,32,64] x) => (float[1,32,64] y) {
        b = Add(x, bias) d = Div(b, root) e = Erf(d) p = Add(e, one) m = Mul(b, p) y = Mul(m, half) }"""
    save_model(tmp_path / "gelu.onnx", text, bias=weights(64, spread=2), root=2**0.5, one=1.0, half=0.5)
    dlm.write("models.yaml", "models: [{name: gelu, onnx: gelu.onnx, iterations: 1, matrix: {fast_math: [off, on]}}]")
    exact, fast = dlm("run", "--format", "json").jobs
    assert (exact["status"], fast["status"]) == ("pass", "fail")
    assert "Fast math is on" in fast["reason"]


def test_weights_are_found_through_links_and_their_change_is_seen(dlm, tmp_path):
    real = save_model(tmp_path / "store/m.onnx", DENSE, external=True, w=weights(8, 8))
    (tmp_path / "view").mkdir()
    (tmp_path / "view/m.onnx").symlink_to(real)
    (tmp_path / "view/m.onnx_data").symlink_to(real.with_name("m.onnx_data").rename(tmp_path / "blob"))
    assert check(dlm, "view/m.onnx").status == 0
    (tmp_path / "blob").write_bytes(weights(8, 8, seed=1).tobytes())
    assert check(dlm, "view/m.onnx").status == 0
    (tmp_path / "blob").unlink()
    missing = check(dlm, "view/m.onnx").job
    assert (missing["status"], "view/m.onnx_data is missing" in missing["reason"]) == ("error", True)


def test_short_weights_are_an_error_that_names_the_file(tmp_path):
    path = save_model(tmp_path / "m.onnx", DENSE, external=True, w=weights(8, 8))
    path.with_name("m.onnx_data").write_bytes(b"short")
    with pytest.raises(SetupError, match="onnx_data is cut short"):
        prepare_here(path, tmp_path / "entry")


def test_a_reference_is_made_once_and_again_when_damaged(model, empty_cache, monkeypatch):
    def prepare(**settings):
        return prepare_reference(ReferenceRequest(spec_of(model, **settings), str(model)), timeout_s=0)

    first = prepare()
    expected = first.values("expected")["y"]
    with monkeypatch.context() as patch:
        patch.setattr("runner.support.cached_child.run_process", None)
        patch.setattr("runner.support.cache.time", None)  # only hashing a file looks at the clock
        assert prepare(argmax=True, engine=EngineSpec(name="migraphx", threads=2)) == first
    first.path("expected").write_bytes(b"damaged")
    assert (prepare().values("expected")["y"] == expected).all()


def test_a_reference_that_hangs_leaves_inputs_and_is_not_kept(tmp_path, empty_cache, monkeypatch):
    def run_until_there_are_inputs(argv, *, cwd, **options):
        run_process(argv, cwd=cwd, **options | {"should_end": lambda _: (cwd / "facts.json").exists()})
        launches.append(argv)
        return Ending(timed_out=True)

    launches = []
    monkeypatch.setattr("runner.support.cached_child.run_process", run_until_there_are_inputs)
    path = save_model(tmp_path / "m.onnx", ENDLESS, many=2**62, yes=True)
    for _ in range(2):
        prepared = prepare_reference(ReferenceRequest(spec_of(path), str(path)), timeout_s=300)
    assert (len(launches), list(prepared.values("inputs"))) == (2, ["x"])
    assert "took more than 5m" in prepared.facts.groups[0].problem


class Launch:
    """A job's trial, for which the test writes the worker's files."""

    def __init__(self, model, folder, executor="local", **settings):
        job = Job("id", "m", Release("local"), spec_of(model, **settings))
        self.work = model_work.prepare(job, Runtime(executor, (sys.executable,)))
        self.place = LaunchContext(folder, Runtime(executor, (sys.executable,)))
        self.place.out.mkdir()
        self.trial = self.work.begin(self.place)

    def ran(self, group=0, change=lambda value: value, part="expected", file_name=protocol.output_file):
        for number, sample in enumerate(samples := samples_of(self.work.prepared, part, group)):
            outputs = {name: change(value) for name, value in sample.items()}
            save_values(self.place.out / file_name(group, number), outputs)
        return GroupResult(self.work.prepared.facts.groups[group].name, len(samples), 1.0, (1.0, 2.0, 3.0))

    def judge(self, *groups, ending=None, progress=None, finished=True, **response):
        (self.place.out / protocol.RESPONSE_FILE).write_bytes(
            protocol.encode(Response(finished, groups=groups, **response))
        )
        (self.place.out / protocol.PROGRESS_FILE).write_bytes(protocol.encode(progress or Progress("done")))
        return self.trial.judge(ending or Ending(exit_code=0))


def test_a_container_is_shown_neither_the_reference_nor_stored_outputs(tmp_path):
    model = save_model(tmp_path / "case/model.onnx", DENSE, external=True, w=weights(8, 8))
    write_test_data(model.parent, [({"x": weights(1, 8)}, {"y": weights(1, 8)})])
    launch = Launch(model, tmp_path, "docker", test_data=str(model.parent))
    hidden = [launch.work.prepared.path("expected"), model.parent / "test_data_set_0/output_0.pb"]
    assert all(path.exists() for path in hidden)
    assert not any(path.is_relative_to(mount.source) for path in hidden for mount in launch.place.mounts)
    assert [mount.target for mount in launch.place.mounts if mount.writable] == ["/dlm/out"]


@pytest.mark.parametrize("damage", ["link", "pipe", "cut", "absent", "response"])
def test_damaged_files_of_the_worker_never_pass(model, tmp_path, damage):

    launch = Launch(model, tmp_path)
    result, path = launch.ran(), launch.place.out / protocol.output_file(0, 1)
    content = path.read_bytes()
    path.unlink()
    if damage == "link":
        path.symlink_to(launch.work.prepared.path("expected", 0, 1))
    elif damage == "pipe":
        os.mkfifo(path)
    elif damage != "absent":
        path.write_bytes(content[:-1] if damage == "cut" else content)
    verdict = launch.judge(result, load_ms="soon" if damage == "response" else 1.0)
    assert (verdict.status, "cannot be read" in verdict.reason) == (Status.ERROR, True)


def test_a_worker_that_shows_nothing_does_not_pass(model, tmp_path):
    launch = Launch(model, tmp_path)
    assert launch.trial.judge(Ending(exit_code=0)).status is Status.ERROR
    assert launch.judge().status is Status.ERROR
    assert launch.judge(launch.ran(), ending=Ending(exit_code=3)).status is Status.CRASH


def test_each_size_of_a_dynamic_batch_has_its_own_result(model, tmp_path):
    launch = Launch(model, tmp_path, dynamic_batch=SizeRange(1, 3))
    broken = GroupResult("batch=3", failure=Failure("fail", "run", "bad launch"))
    verdict = launch.judge(launch.ran(0), launch.ran(1, lambda value: value[::-1]), broken)
    assert [test.status for test in verdict.tests] == [Status.PASS, Status.FAIL, Status.FAIL]
    assert verdict.reason.startswith("at batch=2 (and at batch=3): output 'y'")
    assert verdict.bare_reason == verdict.tests[1].message
    assert verdict.tests[2].message == "running failed: bad launch"

    refused = Failure("unsupported", "compile", "no kernel")
    verdict = launch.judge(GroupResult("batch=1"), failure=refused, progress=Progress("compile", "batch=1"))
    assert (verdict.status, verdict.reason) == (Status.UNSUPPORTED, "for batch=1 to 3: compiling failed: no kernel")
    assert verdict.bare_reason == "compiling failed: no kernel"

    died = {"ending": Ending(signal_number=11), "progress": Progress("run", "batch=2"), "finished": False}
    verdict = launch.judge(launch.ran(0), GroupResult("batch=2"), **died)
    assert [test.status for test in verdict.tests] == [Status.PASS, Status.CRASH, Status.SKIPPED]
    assert (verdict.phase, "latency_p50@1" in verdict.metrics) == ("the run phase at batch=2", True)


def test_a_model_that_the_reference_cannot_run_is_still_timed(tmp_path):
    launch = Launch(save_model(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = acme.Flip(x) }"), tmp_path)
    verdict = launch.judge(launch.ran(part="inputs"))
    assert (verdict.status, verdict.metrics["latency_p50"].value) == (Status.INCONCLUSIVE, 2)
    assert "no reference" in verdict.reason


def test_a_model_that_ignores_its_input_is_inconclusive_unless_wrong(tmp_path):
    launch = Launch(save_model(tmp_path / "m.onnx", DENSE, w=np.zeros((8, 8), np.float32)), tmp_path)
    assert launch.judge(launch.ran()).status is Status.INCONCLUSIVE
    assert launch.judge(launch.ran(0, lambda value: value + 1)).status is Status.FAIL


def test_inputs_that_the_reference_refuses_are_not_the_engines_failure(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(int64[2] i) => (float[] y) { y = Gather(w, i) }", w=weights(3))
    launch = Launch(model, tmp_path, inputs={"i": InputSpec(fill=9)})
    assert launch.judge(GroupResult(failure=Failure("fail", "run", "out of bounds"))).status is Status.ERROR


def quantized(path, levels, scale=0.03):
    stored = np.clip(np.round(weights(8, 8) / scale), -levels, levels).astype(np.int8)
    stored[0, 0] = levels
    return save_model(path, QUANTIZED, scale=scale, zero=np.uint8(128), stored=stored)


@pytest.mark.parametrize(("exact", "is_named"), [("right", True), ("wrong", False), ("not run", False)])
def test_saturation_is_named_only_where_exact_kernels_cure_it(tmp_path, exact, is_named):
    def clipped(value):
        return value.clip(-0.5, 0.5)

    launch = Launch(quantized(tmp_path / "m.onnx", 127), tmp_path)
    launch.ran(0, np.copy if exact == "right" else clipped, file_name=protocol.exact_file)
    verdict = launch.judge(launch.ran(0, clipped), software={"u8s8": "saturates"}, exact_written=exact != "not run")
    assert (verdict.status, "x64quantprecision" in verdict.reason) == (Status.FAIL, is_named)


@pytest.mark.parametrize(("levels", "can_saturate"), [(127, True), (63, False)])
def test_only_wide_weights_can_saturate(tmp_path, levels, can_saturate):
    launch = Launch(quantized(tmp_path / "m.onnx", levels), tmp_path)
    assert launch.work.prepared.facts.outputs["y"].can_saturate == can_saturate


def test_the_cost_of_quantizing_is_kept_apart_from_a_wrong_engine(model, tmp_path):
    launch = Launch(quantized(tmp_path / "coarse.onnx", 3), tmp_path, reference_model=PathSource(str(model)))
    assert "what quantizing cost" in launch.judge(launch.ran(part="own-expected")).reason
    assert "runs this model wrongly" in launch.judge(launch.ran(0, np.negative, "own-expected")).reason


def test_a_reference_from_inside_the_release_takes_the_hosts_place(model, tmp_path):
    launch = Launch(model, tmp_path, reference_provider="ROCMExecutionProvider")
    for number, sample in enumerate(samples_of(launch.work.prepared, "expected")):
        save_values(launch.place.out / protocol.reference_file(0, number), {"y": sample["y"] * 2})
    told = {"references_written": True, "software": {"reference": "onnxruntime on ROCMExecutionProvider"}}
    assert launch.judge(launch.ran(), **told).status is Status.FAIL
    verdict = launch.judge(launch.ran(0, lambda value: value * 2), **told)
    assert (verdict.status, "inside the release" in verdict.notes[0]) == (Status.PASS, True)


def test_saturation_is_named_on_a_cpu_that_has_it(dlm):
    graph = "(uint8[4,64] x) => (int32[4,64] y) { y = MatMulInteger(x, w) }"
    job = dlm(
        "check", save_model(dlm.folder / "m.onnx", graph, w=np.full((64, 64), 127, np.int8)), "--format", "json"
    ).job
    expected = ("fail", True) if saturates(EngineSettings()) else ("pass", False)
    assert (job["status"], "exact kernels run it correctly" in job["reason"]) == expected
