"""Programs that were written against dlm 1.0, and plans that it stored."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import replace

from runner.cli.main import build_parser
from runner.cli.requests import run_request
from runner.records import Plan
from runner.runs.old_plans import request_from_commands
from tests.rigs.suites import MadProject

STORED = Path(__file__).with_name("format-1")


def parsed(*words):
    options = build_parser(words[:1]).parse_args(words)
    options.argv = ("dlm", *words)
    return options


@pytest.fixture
def suite(dlm, monkeypatch):
    monkeypatch.chdir(dlm.folder)
    dlm.write("models.yaml", "models: [{name: a, script: s.sh}, {name: b, script: s.sh, env: {CODE: 1}}]")
    dlm.write("s.sh", 'echo "performance: $X fps"; exit ${CODE:-0}')


def test_an_old_name_is_the_same_object():
    from runner.pipeline.bench import Bench

    from runner.pipeline import bench
    from runner.scheduling.launcher import Launcher

    assert Bench is bench.Bench is Launcher
    assert "Seat" in dir(bench)
    with pytest.raises(ImportError):
        from runner.pipeline.bench import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import runner.pipeline.nothing  # noqa: F401


def test_patching_through_an_old_path_takes_effect():
    from runner.suite import value_types

    with mock.patch("runner.suite.shapes.SHIPPED_PREFIX", "mine:"), mock.patch("runner.suite.shapes.TYPED", 1):
        assert (value_types.SHIPPED_PREFIX, value_types.RAW_TEXT) == ("mine:", 1)
    assert value_types.SHIPPED_PREFIX == "dlm:"
    assert value_types.RAW_TEXT != 1


def test_patching_an_old_name_is_undone_by_pytest_too(monkeypatch):
    from runner.evidence import collected as old

    from runner.kinds.script.evidence import collected as new
    from runner.reports import csv

    before = (new.MAX_TESTS, csv.MAX_METRIC_COLUMNS)
    with monkeypatch.context() as patch:
        patch.setattr(old, "MOST_TESTS", 1)
        patch.setattr(csv, "MOST_METRIC_COLUMNS", 2)
        assert (new.MAX_TESTS, csv.MAX_METRIC_COLUMNS) == (1, 2)
    assert before == (new.MAX_TESTS, csv.MAX_METRIC_COLUMNS)


def test_an_old_module_is_an_attribute_of_its_package():
    code = "import runner.cli.run; print(runner.pipeline.bench.__file__, runner.suite.shapes.TYPED is not None)"

    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout

    assert output.endswith("scheduling/launcher.py True\n")


def test_a_star_import_of_an_old_module():
    names = {}
    exec("from runner.pipeline.work import *", names)

    exec("from runner.cli.selection import *", names)
    exec("from runner.accuracy.graph import *", names)

    assert {"Place", "Trial", "Command", "selected_jobs", "add_release_options", "Graph"} <= set(names)


@pytest.mark.usefixtures("suite")
def test_a_run_from_the_old_parts_with_the_old_keywords(tmp_path):
    from runner.pipeline.bench import Bench
    from runner.pipeline.kinds import kind_of
    from runner.pipeline.scheduler import Scheduler
    from runner.pipeline.work import Place

    from runner.cli.running import plan_of
    from runner.cli.selection import selected_jobs
    from runner.results.store import RunFolder, read_run
    from runner.specs.release import Runtime

    options = parsed("run", "--env", "X=7")
    suite, jobs = selected_jobs(options)
    plan = plan_of(jobs, options, suite)
    with Bench(plan.schedule) as bench, RunFolder.create(options.results, plan) as folder:
        Scheduler(folder, bench=bench, jobs=jobs).run()

    assert [(row.status, row.metrics["fps"].value) for row in read_run(folder.path).rows] == [("pass", 7), ("fail", 7)]
    place = Place(tmp_path, Runtime("docker"))
    assert place.show(tmp_path, at="/here") == "/here"
    assert kind_of(jobs[0]).preview(jobs[0], place=place).argv


@pytest.mark.usefixtures("suite")
def test_the_functions_that_took_parsed_options(capsys):
    from runner.cli import cluster, reselection, running, selection

    options = parsed("run", "--env", "X=7", "--retries", "1")
    suite = selection.chosen_suite(options)
    jobs = selection.jobs_of(suite, list(suite.entries), options)
    run = running.run_jobs(jobs, options, suite)
    _, again = reselection.jobs_to_rerun(run.plan, jobs[1:], parsed("run", "--rerun-failed", "--timeout", "9"))

    assert (running.finish(run, options), run.plan.schedule.retries) == (1, 1)
    assert [(job.model, job.env["X"], job.timeout_s) for job in again] == [("b", "7", 9)]
    assert running.run_jobs(jobs, parsed("run", "--dry-run")) is None
    assert "s.sh" in capsys.readouterr().out
    assert [release.name for release in selection.chosen_releases(parsed("run", "--rocm", "6.0"))] == ["rocm-6.0"]
    assert cluster.cluster_of(parsed("run", "--cluster", "slurm", "--account", "me"), None).account == "me"


@pytest.mark.usefixtures("suite")
def test_the_functions_of_check():
    from runner.cli.check import jobs_of
    from runner.cli.check_options import fast_math_of, spec_of
    from runner.specs.release import Release

    options = parsed("check", "--onnx", "s.sh", "--batch", "2", "--provider", "rocm")
    spec = spec_of(options, Release("any"))

    assert (spec.engine.target, spec.reference_provider, spec.dims) == ("gpu", "ROCMExecutionProvider", {"batch": 2})
    assert fast_math_of(options)
    assert [job.work.dims for job in jobs_of(options)] == [{"batch": 2}]


def test_a_mad_context_still_reaches_the_options(tmp_path, monkeypatch):
    from runner.cli.selection import selected_jobs

    monkeypatch.chdir(tmp_path)
    MadProject(tmp_path).add("m")
    options = parsed("run", "-c", '{"docker_gpus": "1", "MAD_CONTAINER_IMAGE": "lab/x"}')

    _, (job,) = selected_jobs(options)

    assert (job.release.image, options.gpus) == ("lab/x", (1,))


def test_old_names_load_nothing_until_they_are_asked_for():
    code = "import sys, runner.cli.run; print([name for name in sys.modules if name.startswith('runner.compat.')])"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    "line",
    [
        "--models s.yaml -t a b --tag c --model_name d --exclude e --set x=1,2 --no-fast-math --data d=p --seed 3",
        "--rocm 6.0,rocm-6.1 --image i --release a,b --executor docker --device cpu --timeout 1m --env A=1=2 -j2",
        "--secret S --wrap 'a \"b c\"' --base-image b --wheel-url https://x/y.whl --build-arg K= --rounds 3 -o r.xml",
        "-c {} -f c --data-config-file-name d --tools-json-file-name t --force-mirror-local m --timeout -1 -l",
        "--keepModelDir --clean_docker_cache --skip-model-run --disable-skip-gpu-arch --ignore-deprecated-flag -tx",
    ],
)
def test_a_stored_command_becomes_the_request_that_it_would_make_today(line):
    today = run_request(parsed("run", *shlex.split(line)))

    migrated = request_from_commands(Plan("r", "", (), command=("dlm", "run", *shlex.split(line))))

    assert migrated == replace(today, running=migrated.running)


def test_the_stored_run_can_be_rerun_and_resumed(dlm):
    shutil.copytree(STORED / "results", dlm.folder / "dlm-results")
    (plan,) = dlm.folder.glob("dlm-results/*/plan.json")
    plan.write_text(plan.read_text().replace("/srv/qa", str(dlm.folder)))
    for name in ("models.yaml", "tests.sh"):
        shutil.copy(STORED / name, dlm.folder)
    stored = json.loads((STORED / "report.json").read_text())["jobs"]

    rerun = dlm("run", "--rerun-failed", "--dry-run", "--format", "json")
    resumed = dlm("run", "--resume", "--release", "good", "--release", "bad", "--dry-run")
    changed = dlm("run", "--resume", "--release", "good", "--dry-run")

    failed = [job["id"] for job in stored if job["status"] not in ("pass", "skipped", "xfail", "xpass")]
    assert failed
    assert [job["id"] for job in rerun.jobs] == failed
    assert (resumed.status, "no effect" in resumed.stderr, "no effect" in changed.stderr) == (0, False, True)
