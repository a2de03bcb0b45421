"""`import dlm`, in the test's own process."""

import gc
import json
import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import msgspec
import psutil
import pytest

import dlm as api
from dlm._keywords import CheckKeywords, RunKeywords
from dlm._requests import check_request, run_request
from runner.kinds.model.keys import MODEL_KEYS
from runner.specs.request import given_fields
from runner.support import secrets
from tests.rigs.command import wait_until
from tests.rigs.models import save_model, weights

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
SUITE = """
    releases:
      old: {python: python3, env: {MS: 10}}
      new: {python: python3, env: {MS: 20}}
    models:
      - {name: good, script: good.sh, tags: [quick], matrix: {n: [1, 2]}}
      - {name: bad, script: bad.sh}
"""


@pytest.fixture(autouse=True)
def _suite(dlm, monkeypatch):
    monkeypatch.chdir(dlm.folder)
    dlm.write("models.yaml", SUITE)
    dlm.write("good.sh", 'echo "performance: ${MS:-5} latency_ms"')
    dlm.write("bad.sh", 'echo "token $TOKEN"; [ -e "$DLM_SUITE/fixed" ] && echo performance: 1 fps')


def as_json(result, *extras):
    return {name: value for name, value in json.loads(msgspec.json.encode(result)).items() if name not in extras}


def test_a_run_has_the_names_and_values_of_the_json_report(dlm, capfd):
    run = api.run()

    assert capfd.readouterr() == ("", "")
    assert [(job.model, job.status == "pass") for job in run.jobs] == [("good", True), ("good", True), ("bad", False)]
    assert run.jobs[0].metrics["latency_ms"].value == 5
    report = dlm("report", "--format", "json")
    assert (as_json(run, "exit_status", "warnings"), run.exit_status) == (report.json, report.status)
    assert api.read_run() == api.read_run(run) == api.read_run(run.run, results=Path("dlm-results")) == run


def test_a_call_plans_the_jobs_that_its_stored_command_plans(dlm):
    run = api.run(Path("models.yaml"), tags="quick", releases=["new"], settings={"n": [3]}, env={"A": 1}, timeout="1m")

    again = dlm(*run.command[1:], "--format", "json")

    assert shlex.join(run.command) == (
        "dlm run --models models.yaml --tags quick --set n=3 --release new --timeout 60 --env A=1"
    )
    assert again.job["spec"] == as_json(run.jobs[0].spec)


def test_progress_is_printed_on_request_and_only_for_that_call(capfd):
    api.run(tags="quick", progress=True)
    shown = capfd.readouterr()
    api.run(tags="quick")

    assert (shown.out, "2 jobs" in shown.err) == ("", True)
    assert capfd.readouterr() == ("", "")


def test_a_warning_is_returned_by_every_call_that_earns_it(dlm):
    dlm.write("mad/models.json", '[{"name": "m", "dockerfile": "none", "scripts": "run.sh", "tgas": []}]')

    Path("old.yaml").write_bytes("models: [{name: café, script: good.sh}]".encode("cp1252"))

    for _ in range(2):
        assert "Did you mean 'tags'?" in " ".join(api.run("mad/models.json").warnings)
        assert api.run("old.yaml").warnings == ("old.yaml is not UTF-8, and is read as Windows-1252",)
    assert api.run(tags="quick").warnings == ()


def test_a_call_leaves_nothing_behind():
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        descriptors = len(os.listdir("/proc/self/fd"))
        return handlers, descriptors, threading.active_count(), os.getcwd(), dict(os.environ), gc.isenabled()

    api.run(tags="quick")
    before = state()
    first = api.run(tags="bad", secrets={"TOKEN": "hunter2"})
    api.history()
    with pytest.raises(api.UsageError, match="the secret TOKEN has no value"):
        api.run(tags="bad", secrets="TOKEN")

    assert state() == before
    assert Path(first.jobs[0].log).read_text() == "token ***\n"
    assert [path for path in Path(first.folder).rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
    assert secrets.masked("hunter2") == "hunter2"


SECRET, LONG_SECRET = "hunter2-Secret", "hunter2-" + "aB3" * 30


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.run(secrets={"KEY": SECRET}, timeout=SECRET),
        lambda: api.run(secrets={"KEY": LONG_SECRET}, jobs=LONG_SECRET),
        lambda: api.run(secrets={"KEY": SECRET}, tags=SECRET),
        lambda: api.run(secrets="MINE", jobs=os.environ["MINE"]),
        lambda: api.run(secrets={f"KEY={SECRET}": None}),
        lambda: api.run(env={f"API_TOKEN={SECRET}": ""}),
        lambda: api.run(labels=f"https://ci:{LONG_SECRET}@localhost/"),
        lambda: api.run("secret.yaml", releases=SECRET),
        lambda: api.check(f"https://ci:{SECRET}@localhost/net.onnx"),
        lambda: api.read_run(os.environ["HF_TOKEN"]),
        lambda: api.compare(os.environ["HF_TOKEN"], "latest"),
        lambda: api.history(last=os.environ["HF_TOKEN"]),
        lambda: api.accept(new=os.environ["HF_TOKEN"]),
    ],
)
def test_an_error_quotes_no_secret(dlm, monkeypatch, call):
    monkeypatch.setenv("HF_TOKEN", "hunter2-Inherited")
    monkeypatch.setenv("MINE", "hunter2-Named")
    dlm.write("secret.yaml", f"models: [{{name: good, script: good.sh, env: {{API_TOKEN: {SECRET}}}}}]")

    with pytest.raises(api.UsageError, match=r"\*\*\*") as raised:
        call()

    error = raised.value
    assert "hunter2" not in "".join([*traceback.format_exception(error), repr(error), repr(vars(error))])


def test_runs_from_other_threads_keep_their_own_secrets():
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda value: api.run(tags="bad", secrets={"TOKEN": value}), ("one1", "two2", "three3")))

    assert [Path(run.jobs[0].log).read_text() for run in runs] == ["token ***\n"] * 3
    assert len({run.run for run in runs}) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_then_reaches_the_program_and_the_next_call_works(dlm, number):
    dlm.write("bad.sh", 'touch "$DLM_SUITE/started"; [ -e "$DLM_SUITE/fixed" ] || sleep 600; echo performance: 1 fps')
    program = """if True:
        import dlm, pathlib, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: print("own handler"))
        try:
            print(dlm.run().counts)
        except KeyboardInterrupt:
            print("KeyboardInterrupt", dlm.read_run().counts)
        pathlib.Path("fixed").touch()
        print(dlm.run(resume="latest").counts)
    """

    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        wait_until((dlm.folder / "started").exists)
        process.send_signal(number)
        output = process.communicate()[0].decode()

    start = "KeyboardInterrupt " if number == signal.SIGINT else "own handler\n"
    assert output == start + "{'cancelled': 1, 'pass': 2}\n{'pass': 3}\n"


@pytest.mark.parametrize("error", [RuntimeError, TimeoutError])
def test_an_exception_from_the_programs_own_handler_stops_the_job_first(dlm, error):
    dlm.write("bad.sh", 'echo "token $TOKEN"; echo $$ >"$DLM_SUITE/pid"; exec sleep 600')
    pid_file = dlm.folder / "pid"

    def give_up(*_):
        raise error("took too long")

    def signal_once_started():
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        os.kill(os.getpid(), signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, give_up)
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(signal_once_started)
            with pytest.raises(error, match="took too long"):
                api.run(tags="bad", secrets={"TOKEN": "hunter2"})
        assert signal.getsignal(signal.SIGUSR1) is give_up
    finally:
        signal.signal(signal.SIGUSR1, before)

    (job,) = api.read_run().jobs
    assert not psutil.pid_exists(int(pid_file.read_text()))
    assert (job.status, Path(job.log).read_text()) == ("cancelled", "token ***\n")
    assert api.run(tags="quick").exit_status == 0


def test_results_and_errors_can_leave_a_process_pool():
    run = api.run(tags="quick", timeout=timedelta(minutes=1))
    with pytest.raises(api.SuiteError) as caught:
        api.run(jobs=0)

    error = pickle.loads(pickle.dumps(caught.value))

    assert (type(error), str(error), error.key) == (api.SuiteError, str(caught.value), "jobs")
    assert pickle.loads(pickle.dumps(run)) == api.read_run(None, results=None)
    assert run.jobs[0].spec.timeout_s == 60


def test_rerun_failed(dlm):
    first = api.run()
    dlm.write("fixed", "")

    second = api.run(rerun_failed=first)
    nothing_to_do = api.run(rerun_failed=second)

    assert (second.counts, second.exit_status) == ({"pass": 1}, 0)
    assert (nothing_to_do.run, nothing_to_do.exit_status) == (second.run, 0)


def test_compare_and_history_give_what_their_commands_give(dlm):
    good = api.run(tags="quick", releases=["old", "new"], rounds=5, labels={"build": 7})
    dlm.write("good.sh", "false")
    broken = api.run(tags="quick", releases="old,new", baseline=good)

    for result, words in (
        (api.compare(good, broken), ("compare", good.run, broken.run)),
        (api.compare("old", "new", run=good), ("compare", "--run", good.run, "old", "new")),
    ):
        command = dlm(*words, "--format", "json")
        assert (as_json(result, "exit_status", "warnings"), result.exit_status) == (command.json, 1)
    history = api.history(releases="new", labels={"build": "7"})
    assert [point.value for series in history.series for point in series.points] == [20, 20]
    assert (
        as_json(history, "warnings")
        == dlm("history", "--release", "new", "--label", "build=7", "--format", "json").json
    )
    assert broken.exit_status == api.ExitStatus.FAILED


def test_check(dlm, capfd):
    model = save_model("m.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    other = save_model("o.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8, seed=1))
    quick = {"warmup": 0, "iterations": 1}

    (job,) = api.check(model, batch=3, inputs={"x": {"range": (0, 1)}}, tolerance={"cosine": 0.99}, **quick).jobs
    wrong = api.check([model], reference_model=other, **quick)

    assert capfd.readouterr() == ("", "")
    assert (job.status, wrong.jobs[0].status, wrong.exit_status) == ("pass", "fail", 1)
    assert "3" in job.workload["shapes"]
    assert dlm(*shlex.split(job.repeat)[1:], "--format", "json").job["spec"] == as_json(job.spec)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: api.run(tag="quick"), TypeError, "Did you mean 'tags'?"),
        (lambda: api.check("m.onnx", tags="quick"), TypeError, "no argument 'tags'"),
        (lambda: api.run(tags=[]), api.UsageError, "dlm.run: tags: the list is empty"),
        (lambda: api.run(tags="quikc"), api.UsageError, "Did you mean 'quick'?"),
        (lambda: api.run(timeout="soon"), api.UsageError, "dlm.run: timeout: 'soon' is not a duration"),
        (lambda: api.run(secrets={"TOKEN": None}), api.UsageError, "dlm.run: secrets: 'TOKEN' is None"),
        (lambda: api.run(rounds=0), api.UsageError, "dlm.run: rounds: '0' does not fit"),
        (lambda: api.run(device="tpu"), api.UsageError, "not one of cpu, gpu"),
        (lambda: api.run(resume="a", rerun_failed="b"), api.UsageError, "contradicts"),
        (lambda: api.run("good.sh"), api.SuiteError, "good.sh"),
        (lambda: api.run(rocm="6.0"), api.MachineError, "rocm-6.0"),
        (lambda: api.check("missing.onnx"), api.UsageError, "does not exist"),
        (lambda: api.check("good.sh", precision="fp17"), api.UsageError, "dlm.check: precision"),
        (lambda: api.read_run(), api.UsageError, "dlm-results"),
        (lambda: api.compare("latest"), api.UsageError, "nothing to compare with"),
        (lambda: api.history(last=0), api.UsageError, "dlm.history: last"),
    ],
)
def test_bad_arguments_raise_and_store_nothing(call, error, words, capfd):
    with pytest.raises(error, match=re.escape(words)):
        call()

    assert not Path("dlm-results").exists()
    assert capfd.readouterr() == ("", "")


def test_every_option_of_the_request_has_a_keyword():
    values = {
        **dict.fromkeys(RunKeywords.__annotations__, "1"),
        **{name: {"a": "b"} for name in ("env", "build_args", "labels", "settings", "data", "additional_context")},
        "executor": "docker",
        "device": "cpu",
        "cluster": "slurm",
        "scenario": "server",
        "rerun_failed": None,
        "rerun_undecided": None,
    }

    groups = [group for group in msgspec.structs.astuple(run_request("s.yaml", values)) if group is not None]

    assert {name for group in groups for name in set(group.__struct_fields__) - set(given_fields(group))} == {
        "rerun_failed",
        "rerun_undecided",
    }


def test_check_takes_every_key_of_a_model_that_its_command_can_give():
    assert {key.name for key in MODEL_KEYS} - set(CheckKeywords.__annotations__) == {
        "onnx",
        "tf",
        "nhwc",
        "task",
        "reference_provider",
    }
    assert check_request(["good.sh"], {"seed": 4, "fast_math": True}).check.spec.seed == 4


def test_the_page_names_everything_that_is_offered():
    offered = {*api.__all__, *RunKeywords.__annotations__, *CheckKeywords.__annotations__}

    assert {name for name in offered if not re.search(rf"`(dlm\.)?{name}\b", PAGE)} == set()


def test_the_examples_of_the_page_work(dlm):
    save_model("model.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    python = json.dumps(sys.executable)
    dlm.write(
        "models.yaml",
        f"""
        releases: {{rocm-6.0: {{python: {python}}}}}
        models: [{{name: m, onnx: model.onnx, tags: [int8], warmup: 0, iterations: 1}}]
        """,
    )
    examples = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    dlm.write("examples.py", "\n".join(examples))

    done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("m True ")


@pytest.mark.slow
def test_a_type_checker_knows_the_arguments_and_the_results(dlm):
    dlm.write(
        "use.py",
        """
        import dlm
        seconds: float = dlm.run(tags=["a"]).jobs[0].metrics["latency_p50"].value
        dlm.run(rounds=[1])
        dlm.check("m.onnx").jobs[0].modle
        """,
    )
    env = {**os.environ, "MYPYPATH": str(Path(api.__file__).parents[1])}

    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"], env=env, capture_output=True
    )

    assert re.findall(rb"^use.py:(\d+): error", done.stdout, re.MULTILINE) == [b"3", b"4"]
