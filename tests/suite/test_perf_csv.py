"""Writing madengine's perf.csv, and importing one."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runner.errors import DlmError, UsageError
from runner.kinds.mad.perf_csv import writing as perf_csv
from runner.kinds.mad.perf_csv.importing import import_perf_csv
from runner.kinds.mad.perf_csv.reading import is_perf_csv, read_perf_rows
from runner.records import Attempt, Gpu, Host, Metric, Plan, Run, Status, Verdict
from runner.results.rows import row_of
from runner.results.store import read_run, run_folders
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.specs.release import Release

COLUMNS = (
    "model,n_gpus,nnodes,gpus_per_node,training_precision,pipeline,args,tags,docker_file,base_docker,docker_sha,"
    "docker_image,git_commit,machine_name,deployment_type,launcher,gpu_architecture,performance,metric,relative_change,"
    "status,build_duration,test_duration,dataname,data_provider_type,data_size,data_download_duration,build_number,"
    "additional_docker_run_options"
)
OLD = "model, args, machine_name, gpu_architecture, performance, metric, status, build_number\n"


def run_of(name="m", status=Status.PASS, results=(), **fields):
    work = MadSpec("/project", args="--size 1", options={"bs": "2"}, base_docker="rocm:6", build_number="7", **fields)
    job = Job(
        "id", name, Release("mad", dockerfile="/project/docker/a.Dockerfile"), work, tags=("a", "b"), executor="docker"
    )
    metrics = {"fps": Metric(-1.25), "other": Metric(2)}
    verdict = Verdict(status, metrics=metrics, details={"results": list(results), "step_seconds": {"run": 2.5}})
    attempt = Attempt("id", verdict, gpus=(Gpu(0, "amd", arch="gfx90a"),), host=Host("node1"), image="image:1")
    return Run(Plan("run", "", (job,)), "/results/run", (row_of(job, [attempt]),))


def rows_in(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_29_columns():
    assert perf_csv.render(run_of(training_precision="fp16")).splitlines() == [
        COLUMNS,
        'm,1,1,1,fp16,,--size 1 --bs 2,"a,b",docker/a.Dockerfile,rocm:6,,image:1,,node1,local,docker,gfx90a,-1.25,fps,,'
        "SUCCESS,0.000,2.500,,,,,7,",
    ]


@pytest.mark.parametrize(
    ("status", "word"), [(Status.TIMEOUT, "FAILURE"), (Status.INCONCLUSIVE, "FAILURE"), (Status.SKIPPED, "SKIPPED")]
)
def test_statuses(status, word):
    assert rows_in(perf_csv.render(run_of(status=status)))[0]["status"] == word


def test_no_sub_result_succeeds_in_a_job_that_failed_as_a_whole():
    result = {"model": "a", "performance": "1", "metric": "fps", "status": "SUCCESS"}
    assert rows_in(perf_csv.render(run_of(status=Status.CRASH, results=[result])))[0]["status"] == "FAILURE"


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", "+HYPERLINK(A1)"])
def test_a_name_is_no_formula(name):
    assert rows_in(perf_csv.render(run_of(name)))[0]["model"] == f"'{name}"


def test_an_older_file_is_added_to_under_its_own_header():
    path = Path("perf.csv")
    path.write_bytes(before := (OLD + "caf\xe9,,h,g,1,fps,SUCCESS,1").replace("\n", "\r\n").encode("cp1252"))
    perf_csv.append(path, run_of())
    assert path.read_bytes() == before + b"\r\nm,--size 1 --bs 2,node1,gfx90a,-1.25,fps,SUCCESS,7\r\n"


def test_a_results_files_own_columns_are_added():
    path = Path("perf.csv")
    perf_csv.append(path, run_of())
    result = {"model": "a", "performance": "1", "metric": "fps", "status": "SUCCESS", "tp": "8"}
    perf_csv.append(path, run_of(results=[result]))
    assert [(row["model"], row["tp"]) for row in rows_in(path.read_text())] == [("m", ""), ("m_a", "8")]


def test_runs_that_end_at_once_all_get_their_rows():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: perf_csv.append(Path("perf.csv"), run_of(f"m{n}")), range(8)))
    assert sorted(row["model"] for row in rows_in(Path("perf.csv").read_text())) == [f"m{n}" for n in range(8)]


def test_another_kind_of_file_is_left_alone():
    Path("perf.csv").write_text("a,b\n1,2\n")
    with pytest.raises(DlmError, match=r"is not a perf\.csv"):
        perf_csv.append(Path("perf.csv"), run_of())
    assert Path("perf.csv").read_text() == "a,b\n1,2\n"


def imported(text):
    Path("perf.csv").write_text(text)
    return [read_run(folder) for folder in import_perf_csv(Path("perf.csv"), Path("results"))]


def summary(run):
    return [(row.job.model, row.job.variant, row.status, [m.value for m in row.metrics.values()]) for row in run.rows]


def test_rows_are_parted_into_runs():
    runs = imported(
        OLD + "m,--x --bs 1,h,gfx90a,1,fps,SUCCESS,0\nm,--x --bs 1,h,gfx90a,5,ms,SUCCESS,0\n"
        "m,--x --bs 2,h,gfx90a,2,fps,SUCCESS,0\nn,,h,gfx90a,,,FAILURE,0\n"
        "m,--x --bs 1,h,gfx90a,3,fps,SUCCESS,0\n"
        "n,,h,gfx90a,,,SKIPPED,9.0\n"
    )
    assert [summary(run) for run in runs] == [
        [("m", {"bs": 1}, "pass", [1, 5]), ("m", {"bs": 2}, "pass", [2]), ("n", {}, "fail", [])],
        [("m", {"bs": 1}, "pass", [3])],
        [("n", {}, "skipped", [])],
    ]
    assert runs[2].plan.labels == {"imported": "perf.csv", "build": "9"}
    assert runs[0].rows[0].metrics["ms"] == Metric(5, "ms", "lower")


def test_importing_a_file_again_takes_only_its_new_rows_and_keeps_their_order():
    lines = [f"m,,h,gfx90a,{value},fps,SUCCESS,0\n" for value in (1, 1, 2, 3)]
    assert [len(imported(OLD + "".join(lines[:count]))) for count in (2, 2, 4)] == [2, 0, 2]
    assert [summary(read_run(folder))[0][3] for folder in run_folders(Path("results"))] == [[1], [1], [2], [3]]


def test_the_history_finds_a_step_in_imported_rows(dlm):
    values = [100 + n % 3 for n in range(15)] + [80 + n % 3 for n in range(15)]
    dlm.write("perf.csv", OLD + "".join(f"m,,h,gfx90a,{value},fps,SUCCESS,{n}\n" for n, value in enumerate(values)))
    assert dlm("history", "import", "perf.csv").status == 0
    (series,) = dlm("history", "--format", "json").json["series"]
    assert [point["value"] for point in series["points"]] == values
    assert [change["run"] for change in series["changes"]] == [series["points"][15]["run"]]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfNightly results\r\n\r\nModel;Performance;Metric\r\nm;1234,5;fps\r\n;;\r\n",
        "model\tperformance\tmetric\nm\t1234.5\tfps\n".encode("utf-16"),
        b'model_name,performance,metric\nm,"1,234.5",fps\nmodel_name,performance,metric\n',
        b'model,performance,metric\nm,"1234.5\n7",fps\n',
    ],
)
def test_files_as_people_save_them(content):
    Path("perf.csv").write_bytes(content)
    assert [(row["model"], row.performance, row["metric"]) for row in read_perf_rows(Path("perf.csv"))] == [
        ("m", 1234.5, "fps")
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,2\n", "is not a perf.csv"),
        ("model,performance,metric\n", "has no rows"),
        ('model,performance,metric\nm,1,x\nm,"1,234",x\n', "perf.csv:3: the performance '1,234' is not a plain number"),
        ("model,performance,metric\nm,1,234,x\n", "perf.csv:2: this row has 4 cells"),
        ("model;performance;metric\nm;0,5;x\nm;20.345;x\n", "perf.csv:3: .* could be 20345 or 20.345"),
        ("model,performance,metric\n,1,x\n", "names no model"),
        ("model,performance,metric,status\nm,1,x,SUCCESS\nTotal,1,,\n", "perf.csv:3: the status '' is not"),
    ],
)
def test_a_doubtful_file_imports_nothing(text, said):
    with pytest.raises(UsageError, match=said):
        imported(text)
    assert not run_folders(Path("results"))


@given(st.text(',;"\n\r\0 m1.-e=é', max_size=30))
def test_any_text_is_read_or_refused(text):
    Path("perf.csv").write_text("model,performance,metric\n" + text)
    with suppress(UsageError):
        assert all(row["model"] for row in read_perf_rows(Path("perf.csv")))


@given(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1)
    .filter(lambda name: name[0] != "'")
    .map(partial(normalize, "NFC"))
)
def test_a_name_survives_writing_and_reading(name):
    Path("perf.csv").write_text(perf_csv.render(run_of(name)))
    assert [(row["model"], row.performance) for row in read_perf_rows(Path("perf.csv"))] == [(name, -1.25)]


def test_a_resumed_run_doubles_no_row_and_leaves_no_false_failure(tmp_path):
    done, cancelled = run_of("done"), run_of("late", Status.CANCELLED)
    perf_csv.append(tmp_path / "perf.csv", replace(done, rows=(*done.rows, *cancelled.rows)))
    perf_csv.append(tmp_path / "perf.csv", replace(done, rows=(*done.rows, *run_of("late").rows)), again=True)

    rows = rows_in((tmp_path / "perf.csv").read_text())
    assert [(row["model"], row["status"]) for row in rows] == [("done", "SUCCESS"), ("late", "SUCCESS")]


@pytest.mark.parametrize("start", ["model, n_gpus, ", '\ufeff"model";"n_gpus";'])
def test_no_version_of_the_file_is_overwritten_under_another_name(dlm, start):
    old = f"{start}{start.rstrip()[-1].join(['performance', 'status'])}\n"
    dlm.write("mi250.csv", old)
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")

    assert dlm("run", "-o", "mi250.csv", "--format", "csv").status == 2
    assert dlm("run", "-o", "mi250.csv").status == 0
    assert (dlm.folder / "mi250.csv").read_text().startswith(old)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_saved_file_is_recognised_and_added_to_in_its_own_encoding(encoding):
    path, old = Path("saved.csv"), "Nightly\r\nModel\tPerformance\tMetric\tStatus\r\ncafé\t1\tfps\tSUCCESS\r\n"
    path.write_bytes(old.encode(encoding))
    assert is_perf_csv(path)
    perf_csv.append(path, run_of("zoë"))
    assert path.read_bytes() == f"{old}zoë\t-1.25\tfps\tSUCCESS\r\n".encode(encoding)
    assert [row["model"] for row in read_perf_rows(path)] == ["café", "zoë"]


def test_rows_in_another_code_page_keep_their_bytes():
    Path("perf.csv").write_bytes(old := "model,performance,status\n模型、,1,SUCCESS\n".encode("shift_jis"))
    perf_csv.append(Path("perf.csv"), run_of("模型"))
    assert Path("perf.csv").read_bytes() == old + "模型,-1.25,SUCCESS\n".encode()


@pytest.mark.parametrize("content", [b"", b"run,id,model,status,performance\n", b"PK\x03\x04", b"\x81\0\xff"])
def test_other_files_are_no_perf_csv(content):
    Path("other.csv").write_bytes(content)
    assert not is_perf_csv(Path("other.csv"))
    assert not is_perf_csv(Path("absent.csv"))


def test_durations_follow_the_rule_for_commas():
    header = "model\tperformance\tmetric\ttest_duration\n"
    (run,) = imported(header + "m\t1\tfps\t1,234.5\n")
    assert run.rows[0].shown.seconds == 1234.5
    (run,) = imported(header + "m\t0,5\tfps\t1,234\n")
    assert run.rows[0].shown.seconds == 1.234
    with pytest.raises(UsageError, match=r":2: the test_duration '1,234' .* could be 1234 or 1\.234"):
        imported(header + "m\t2\tfps\t1,234\n")
