import argparse
import re

import pytest

from runner.cli.requests import run_request
from runner.cli.selection import add_selection_options
from runner.runs.selection import select_jobs
from runner.specs.model import ModelSpec
from runner.specs.sources import HubSource, PreparedSource, UrlSource

DYNAMIC_INT8 = {"minilm-int8", "distilbert-squad-int8", "distilbert-sst2-int8"}


def jobs_of(*args):
    parser = argparse.ArgumentParser()
    add_selection_options(parser)
    return select_jobs(run_request(parser.parse_args(args))).jobs


def origins(source):
    yield source
    for inner in getattr(source, "sources", {}).values():
        yield from origins(inner)


def sources_of(job):
    return list(origins(job.work.source)) if isinstance(job.work, ModelSpec) else []


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_bare_run_is_green_from_an_empty_cache_and_fetches_nothing(dlm, empty_cache):
    result = dlm("run", "--format", "json")
    assert [(job["model"], job["reason"]) for job in result.jobs if job["status"] != "pass"] == []
    assert (result.status, len(result.jobs)) == (0, 11)
    assert {"downloads", "environments"}.isdisjoint(folder.name for folder in empty_cache.iterdir())
    gelu = [job for job in result.jobs if job["model"] == "smoke-gelu"]
    differences = {job["variant"]["fast_math"]: job["metrics"]["max_diff"]["value"] for job in gelu}
    assert differences[False] < 1e-5
    assert 1e-4 < differences[True] < 1e-3


@pytest.mark.slow
def test_all_that_the_steps_write_passes_on_the_oldest_release(dlm):
    result = dlm("run", "--tags", "generated", "--release", "ort-1.16.3", "--format", "json")
    assert [(job["model"], job["reason"]) for job in result.jobs if job["status"] != "pass"] == []
    assert len(result.jobs) == 16


@pytest.mark.slow
def test_the_default_set_holds_a_real_fault_of_onnxruntime(dlm):
    assert "smoke-pad-avgpool" in {job.model for job in jobs_of()}
    releases = ("--release", "ort-1.19.2", "--release", "ort-1.20.1")
    result = dlm("run", "--tags", "smoke-pad-avgpool", *releases, "--format", "json")
    assert {job["release"]: job["status"] for job in result.jobs} == {"ort-1.19.2": "pass", "ort-1.20.1": "fail"}


@pytest.mark.slow
def test_the_real_int8_minilm_passes(dlm):
    result = dlm("run", "--tags", "int8+minilm", "--format", "json")
    assert result.statuses == {"minilm-int8": "pass", "minilm-int8-qdq": "pass"}, result.jobs


def test_tags_select_what_they_say():
    assert [job.model for job in jobs_of("--tags", "int8+smoke")] == ["smoke-conv-int8", "smoke-transformer-int8"]
    for job in jobs_of("--tags", "all"):
        packages = " ".join(" ".join(source.pip) for source in sources_of(job) if isinstance(source, PreparedSource))
        assert ("torch" in packages) == ("pytorch" in job.tags), job.model
        assert ("smoke" in job.tags) != ("nightly" in job.tags), job.model
        for precision in ("fp32", "fp16", "int8"):
            assert precision in job.tags or precision not in job.model, job.model


@pytest.mark.parametrize(
    ("options", "skipped"),
    [
        (("--rocm", "6.0"), DYNAMIC_INT8),
        (("--rocm", "6.2"), DYNAMIC_INT8),
        (("--rocm", "6.2.4"), set()),
        (("--rocm", "10.1"), set()),
        (("--rocm", "6.0", "--device", "cpu"), set()),
        (("--release", "cuda"), {*DYNAMIC_INT8, "generated-shufflenet-int8"}),
    ],
)
def test_an_int8_entry_that_a_release_cannot_take_is_skipped_with_a_remedy(options, skipped):
    reasons = {job.model: job.skip_reason for job in jobs_of("--tags", "int8", *options)}
    assert {"minilm-int8-qdq", "resnet50-int8-per-tensor"} <= reasons.keys()
    assert {model for model, reason in reasons.items() if reason} == skipped
    assert all("Run " in reasons[model] for model in skipped)


@pytest.mark.slow
def test_migraphxs_known_faults_are_xfail_with_their_source(dlm):
    tags = ("generated-shufflenet-int8", "generated-detector")
    jobs = dlm("run", "--tags", *tags, "--release", "migraphx-ref", "--format", "json").jobs
    assert [(job["status"], "fixed by" in job["reason"]) for job in jobs] == [("xfail", True)] * 2


def test_every_built_in_download_is_pinned():
    downloads = [s for job in jobs_of("--tags", "all") for s in sources_of(job) if isinstance(s, HubSource | UrlSource)]
    assert downloads
    assert all(re.fullmatch("[0-9a-f]{40}", s.revision) and s.sha256 and s.size_bytes for s in downloads)


def test_the_zoo_has_checksums_for_all_but_mlperfs_file():
    assert [job.model for job in jobs_of("--models", "zoo") if not job.work.source.sha256] == ["unet3d-mlperf"]
