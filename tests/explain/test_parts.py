"""What needs a GPU or a slow release to happen for real."""

import shlex
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from runner.analysis.changes import Change
from runner.cli.check_options import fast_math_of, spec_of
from runner.cli.main import build_parser
from runner.explain.cases import cases_of
from runner.explain.records import ConfirmedCase, Notes, Observation
from runner.explain.settings import find_cure
from runner.explain.symptoms import SlowdownSymptom
from runner.kinds.model.explain.check_command import check_command, is_portable
from runner.kinds.model.explain.operators import compare_operators
from runner.records import Attempt, Plan, Row, Run, Status, Verdict
from runner.releases.table import find_release
from runner.specs.job import Job
from runner.specs.model import EngineSpec, ModelSpec, Tolerance
from runner.specs.release import Release
from runner.specs.sources import PathSource

FAILED = Attempt("m", Verdict(Status.FAIL))
DIGEST = "registry.example/ort@sha256:0123456789abcdef"


def job_on(release, vendor=None, **engine):
    release = find_release(release, {}) if isinstance(release, str) else release
    work = ModelSpec(PathSource("/m.onnx"), engine=EngineSpec(**engine))
    return Job("m", "m", release, work, executor=release.default_executor, vendor=vendor)


@pytest.mark.parametrize(
    ("engine", "is_cured", "summary"),
    [
        ({"precision": "fp16"}, lambda spec: spec.precision == "fp32", "Passes with precision=fp32."),
        ({}, lambda spec: spec.optimization in ("basic", "off"), "Passes with optimization=basic."),
        ({}, lambda spec: spec.provider is not None, "Passes with provider=ROCMExecutionProvider."),
        ({}, lambda spec: spec.provider == "CPUExecutionProvider", "Passes with provider=CPUExecutionProvider."),
        ({"name": "migraphx"}, lambda spec: spec.target == "ref", "Passes with target=ref."),
        (
            {"exhaustive_tune": True},
            lambda spec: not spec.exhaustive_tune or spec.optimization == "off" or spec.provider,
            "Passes with exhaustive_tune=off.",
        ),
    ],
)
def test_the_narrowest_cure_of_a_gpu_job_is_chosen(engine, is_cured, summary):
    job = job_on("rocm-6.0", "amd", **engine)
    symptom = SimpleNamespace(
        look=lambda tried, _: Observation("absent" if is_cured(tried.work.engine) else "present", "", None, "Passes"),
        separates=lambda *_: "again",
    )
    notes = Notes(job)
    find_cure(ConfirmedCase(None, None, job, symptom, None, {}), notes)
    assert [finding.summary for finding in notes.findings] == [summary]


def operator_notes(old, new):
    baseline, job = job_on("ort-1.19.2"), job_on("ort-1.20.1")

    def run(tried, _title, number):
        assert tried.work.profile_operators
        profiles = new if tried.release == job.release else old
        return SimpleNamespace(verdict=Verdict(Status.PASS, details={"operator_ms": profiles[number]}))

    notes = Notes(job)
    compare_operators(
        ConfirmedCase(SimpleNamespace(run=run), None, job, SlowdownSymptom(None, baseline, None), None, {}), notes
    )
    return notes


def test_the_operator_whose_time_grew_is_named():
    notes = operator_notes([{"FusedConv": 5, "Gemm": 9}] * 3, [{"Conv": 7, "Relu": 1, "Gemm": 9.1}] * 3)
    (finding,) = notes.findings
    assert (finding.kind, finding.subject) == ("operator", "Conv")
    assert finding.evidence[:2] == ("Conv: 0 -> 7 ms", "FusedConv: 5 -> 0 ms")


@pytest.mark.parametrize(
    ("new", "complaint"), [([{"Conv": 5.5}, {"Conv": 9}, {"Conv": 8}], "no operator stands out"), ([{}], "gives no")]
)
def test_no_operator_is_named_without_evidence(new, complaint):
    notes = operator_notes([{"Conv": 5}, {"Conv": 6}, {"Conv": 5}], new)
    assert not notes.findings
    assert complaint in notes.tried[0]


def test_the_check_command_means_the_same_job():
    settings = {"provider_options": {"a": "$(b) c"}, "session_options": {"x.y": "1"}, "compile_args": ("-O1",)}
    job = job_on("rocm-6.0", "amd", precision="fp16", optimization="basic", offload_copy=False, threads=2, **settings)
    job = replace(
        job, fast_math=True, env={"A": "it's"}, work=replace(job.work, tolerance=Tolerance(atol=1e-5, rms=0.1))
    )
    options = build_parser(["check"]).parse_args(shlex.split(check_command(job, FAILED))[1:])
    assert replace(spec_of(options, job.release), source=job.work.source) == job.work
    assert (fast_math_of(options), options.env, options.release_choices) == (True, [("A", "it's")], ["rocm-6.0"])


@pytest.mark.parametrize(
    ("job", "image", "options"),
    [
        (job_on("rocm-6.0"), {"image": "dlm/rocm:1"}, " --release rocm-6.0 --device cpu"),
        (
            job_on(Release("rc", "x:rc", gpu="amd"), "amd"),
            {"image": "x:rc", "image_digest": DIGEST},
            f" --image {DIGEST} --device gpu",
        ),
        (job_on(Release("old", pip=("onnxruntime==1.17.3", "numpy<2"))), {}, " --release ort-1.17.3"),
        (job_on(Release("mine", python="/opt/python")), {}, ""),
    ],
)
def test_the_check_command_names_a_release_without_the_suite(job, image, options):
    attempt = replace(FAILED, **image)
    assert check_command(job, attempt) == f"dlm check .{options}"
    assert is_portable(job, attempt) == bool(options)


def test_the_check_command_keeps_an_outside_engine_and_its_target():
    job = job_on("local", name="vendor.engines:Npu", target="gpu")
    assert check_command(job, FAILED) == "dlm check . --release local --engine vendor.engines:Npu --target gpu"


def test_last_nights_image_is_asked_for_by_its_digest():
    job = job_on(Release("nightly", "x:nightly"))

    def run_with(digest):
        row = Row(job, Status.PASS, shown=replace(FAILED, image_digest=digest))
        return Run(Plan("run", "", (job,), command=("dlm", "run")), "", (row,))

    change = Change("m", {}, "nightly", "metric", "latency_p50", "regressed", baseline_job="m", candidate_job="m")
    (case,) = cases_of(run_with("x@sha256:new"), None, [], [change], run_with(DIGEST))
    assert [(release.name, release.image) for release in case.earlier] == [("nightly@0123456789ab", DIGEST)]
    assert [baseline.release for baseline in case.baselines] == list(case.earlier)
