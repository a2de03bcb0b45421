"""madengine's rules for a log and a results file, and the private workspace."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.kinds.mad import workspace as mad_workspace
from runner.kinds.mad.output import MadOutput
from runner.kinds.mad.results_file import read_results
from runner.kinds.mad.workspace import Workspace
from runner.kinds.script.evidence.collected import Evidence
from runner.records import Metric, Status
from runner.specs.mad import MadSpec


def read(*chunks, **fields):
    evidence = Evidence()
    output = MadOutput(MadSpec("/project", **fields), evidence)
    for chunk in chunks:
        output.feed(chunk if isinstance(chunk, bytes) else chunk.encode())
    output.finish()
    return output, {name: metric.value for name, metric in evidence.metrics.items()}


@pytest.mark.parametrize(
    ("log", "metrics"),
    [
        ("[rank 0] performance: -1.5e2 samples_per_second, more\n", {"samples_per_second": -150}),
        ("performance: 12.5/s, tokens\n", {"tokens": 12.5}),
        ("performance:7 fps\r\nperformance: 8 fps\nperformance: 9 ms\n", {"fps": 7, "ms": 9}),
        ("performance: 42\nnext line\n", {"performance": 42}),
        ("performance:\n42 fps\n", {}),
        ("performance: nan fps\nperformance: 1,234 fps\nperformance: 1.2.3 fps\n", {}),
        ("performance: 1,234.5 fps\nperformance: 0,25 ms\n", {"fps": 1234.5, "ms": 0.25}),
        ("{'train_samples_per_second': 3.5}\n", {"samples_per_second": 3.5}),
        ("train_samples_per_second = 3.5\nperformance: 1 fps\n", {"fps": 1}),
    ],
)
def test_metric_lines(log, metrics):
    assert read(log)[1] == metrics


def test_a_number_that_can_be_read_in_two_ways_is_named():
    evidence = Evidence()
    MadOutput(MadSpec("/project"), evidence).feed(b"performance: 1,234 fps\n")
    assert evidence.unreadable == ["'performance: 1,234' can be read in two ways; print it without a comma"]


@pytest.mark.parametrize(
    "line",
    ["10 PASSED, 0 FAILED", "10 PASSED 0 FAILED", "0 FAILED", "PASSED: 3 FAILED: 0", "FutureWarning: ValueError: x"],
)
def test_lines_that_pass_the_scan(line):
    assert read(f"{line}\n")[0].error_line == ""


@pytest.mark.parametrize(
    "line",
    [
        "0 PASSED, 10 FAILED",
        "GPU 0 FAILED",
        "allreduce on cuda:0 FAILED",
        "check rank=0 FAILED",
        "with seed 0 FAILED",
        "Command 0 FAILED",
        "ranks 1,0 FAILED",
        "FAILED: 0 != 1",
        "FAILED: 0.5",
        "0 FAILED, RuntimeError: x",
        "HIP out of memory",
    ],
)
def test_lines_that_fail_the_scan(line):
    assert read("fine\n", f"{line}\nfine\n")[0].error_line == line


def test_the_scans_settings():
    log = "FAILED to warm up\nnot a number\n"
    assert read(log, log_error_pattern_scan=False)[0].error_line == ""
    assert read(log, log_error_benign_patterns=("warm up",))[0].error_line == ""
    assert read(log, log_error_patterns=("not a",))[0].error_line == "not a number"


def test_a_results_file():
    evidence = Evidence()
    text = "\ufeffmodel, performance ,metric,status\r\na,1,latency_ms\r\n\r\na,2,latency_ms,\r\n"
    text += "b,nan,x\r\nc,3,x,FAILURE\r\n"
    rows = read_results(text.encode(), "r.csv", evidence)
    assert evidence.metrics == {"a: latency_ms": Metric(1, "ms", "lower"), "a: latency_ms #2": Metric(2, "ms", "lower")}
    assert [test.status for test in evidence.tests.values()] == [Status.PASS, Status.PASS, Status.FAIL, Status.FAIL]
    assert [row["status"] for row in rows] == ["SUCCESS", "SUCCESS", "FAILURE", "FAILURE"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model,value\n", "no column performance or metric"),
        ("model,performance,metric\n", "no rows"),
        ("model,performance,metric\na,1,234,fps\n", "line 2 has more cells"),
        ("model,performance,metric\n" + "a,1,x\n" * 10_001, "limit of 10,000 rows"),
    ],
    ids=range(4),
)
def test_a_results_file_that_cannot_be_believed_fails(text, said):
    evidence = Evidence()
    assert read_results(text.encode(), "r.csv", evidence) == []
    assert said in evidence.failures[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ['model,performance,metric\ncafé,"1,234.5",x', "Model;PERFORMANCE;metric\ncafé;1234,5;x"]
)
def test_a_results_file_however_it_was_saved(text, encoding):
    evidence = Evidence()
    (row,) = read_results(text.encode(encoding), "r.csv", evidence)
    assert (row["performance"], evidence.metrics["café: x"].value) == ("1234.5", 1234.5)


def test_a_result_that_can_be_read_in_two_ways_fails():
    evidence = Evidence()
    read_results(b'model,performance,metric\na,"1,234",x\n', "r.csv", evidence)
    assert not evidence.metrics
    assert evidence.tests["a: x"].message == "its performance is 1,234, which could be 1234 or 1.234"


def test_a_point_among_decimal_commas_gives_no_metric():
    evidence = Evidence()
    assert read_results(b"model;performance;metric\na;0,5;x\nb;20.345;x\n", "r.csv", evidence) == []
    assert evidence.unreadable == ["r.csv has decimal commas, so its '20.345' could be 20345 or 20.345"]


PIECES = st.sampled_from(
    [b"performance: ", b"[dlm] run", b"FAILED", b"1e999", b"0", b" ", b",", b'"', b"\n", b"\r", b"\xff"]
)
NOISE = st.lists(PIECES | st.binary(max_size=3)).map(b"".join)


@given(st.lists(NOISE))
def test_the_result_does_not_depend_on_how_the_lines_arrive(lines):
    lines = [line + b"\n" for line in lines]
    (whole, whole_metrics), (parts, metrics) = read(b"".join(lines)), read(*lines)
    assert (whole.error_line, whole.step, whole_metrics) == (parts.error_line, parts.step, metrics)


@given(NOISE)
def test_any_results_file_gives_a_test_for_each_row_or_a_failure(noise):
    evidence = Evidence()
    rows = read_results(b"model,performance,metric\n" + noise, "r.csv", evidence)
    assert len(evidence.tests) == len(rows)
    assert rows or evidence.failures


def test_a_workspace_links_to_what_is_large_or_private_and_leaves_out_results(project, tmp_path, monkeypatch):
    monkeypatch.setattr(mad_workspace, "LARGEST_COPIED_BYTES", 100)
    for name in ("credential.json", ".git/HEAD", "runs/1/plan.json", "runs/1/owner.lock", "run_directory/old"):
        project.write(name, "x")
    project.write("weights.bin", "x" * 101)
    os.mkfifo(tmp_path / "pipe")
    root = tmp_path / "scratch/out"
    root.mkdir(parents=True)
    Workspace.copy_of(tmp_path, root, work_folder="run_directory", private=["credential.json"])
    found = {str(path.relative_to(root)): path.is_symlink() for path in root.rglob("*") if not path.is_dir()}
    links = dict.fromkeys(("credential.json", ".git", "weights.bin"), True)
    assert found == {"docker/plain.ubuntu.amd.Dockerfile": False, **links}


def test_tidying_follows_no_link_that_the_job_left(project, tmp_path, tmp_path_factory):
    root = tmp_path_factory.mktemp("attempt") / "out"
    root.mkdir()
    workspace = Workspace.copy_of(tmp_path, root, work_folder="run_directory", private=[])
    kept = project.write("a_output.csv", "mine")
    (root / "run_directory").symlink_to(tmp_path)
    (root / "docker").rename(root / "moved")
    (root / "docker").symlink_to(tmp_path / "docker")
    workspace.tidy("run_directory", keep_work=False, results=[])
    assert kept.exists()
    assert (tmp_path / "docker/plain.ubuntu.amd.Dockerfile").exists()
