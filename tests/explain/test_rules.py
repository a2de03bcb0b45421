"""What each kind of job lets `dlm explain` try."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from runner.explain.experiments import Experiment
from runner.explain.rules import rules_of
from runner.explain.symptoms import FailureSymptom
from runner.records import Attempt, CaseResult, Status, Verdict
from runner.specs.job import CustomSpec, Job
from runner.specs.model import EngineSpec, ModelSpec
from runner.specs.release import Release
from runner.specs.sources import PathSource

MODEL = Job("m", "m", Release("local"), ModelSpec(PathSource("/m.onnx")))
FUTURE = replace(MODEL, work=CustomSpec("future"), variant={"cache": True, "fast_math": False, "size": 3}, vendor="amd")


def state_of(job, original, now):
    experiments = SimpleNamespace(run=lambda *_: Experiment(job, Attempt(job.id, now), Path()))
    return FailureSymptom(experiments, original).look(job, "").state


def test_a_job_of_an_unknown_kind_has_only_its_own_switches_flipped():
    rules = rules_of(FUTURE)

    assert rules.switches(FUTURE, {}) == [("cache", False)]
    assert rules.lower_levels(FUTURE) == rules.other_devices(FUTURE) == []
    assert rules.slowdown_searches("latency_p50") == {}
    assert not rules.is_named_by(FUTURE, "/m.onnx")
    assert rules_of(MODEL).is_named_by(MODEL, "/m.onnx")


def test_an_engine_from_outside_is_not_offered_the_providers_of_onnxruntime():
    job = replace(MODEL, vendor="amd")
    outside = replace(job, work=replace(job.work, engine=EngineSpec(name="vendor.engines:Npu")))

    assert rules_of(job).other_devices(job) == [("provider", "CPUExecutionProvider")]
    assert rules_of(outside).other_devices(outside) == []


@pytest.mark.parametrize(("job", "state"), [(FUTURE, "absent"), (MODEL, "present")])
def test_a_failure_that_moves_to_another_test_is_gone_except_in_a_model(job, state):
    def failing(name):
        tests = tuple(CaseResult(each, Status.FAIL if each == name else Status.PASS) for each in ("a", "b"))
        return Verdict(Status.FAIL, tests=tests)

    assert state_of(job, failing("a"), failing("b")) == state


def test_a_cut_is_refused_like_its_model_though_it_names_no_sizes():
    cause = "parsing failed: unknown operator 'A'"
    whole = Verdict(Status.UNSUPPORTED, f"for batch=4 to 8: {cause}", bare_reason=cause)

    assert state_of(MODEL, whole, Verdict(Status.UNSUPPORTED, "parsing failed: unknown operator 'B'")) == "present"
    assert state_of(MODEL, whole, Verdict(Status.UNSUPPORTED, "parsing failed: the opset is too new")) == "unclear"
