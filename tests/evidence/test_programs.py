import json
import subprocess
import sys
from pathlib import Path

import pytest

from runner.results.failure_groups import group_failures
from tests.rigs.evidence import gtest_program, judged
from tests.rigs.migraphx import migraphx_driver


@pytest.fixture
def program():
    return str(gtest_program())


def run(dlm, entries):
    dlm.write("models.yaml", json.dumps({"models": [{"name": name, **entry} for name, entry in entries.items()]}))
    return {job["model"]: job for job in dlm("run", "--format", "json").jobs}


def outcome(job):
    return job["status"], {test["name"]: test["status"] for test in job["tests"]}


def gtest(program, chosen, *flags, **entry):
    return {"script": "dlm:programs/gtest.sh", "args": [program, f"--gtest_filter={chosen}", *flags], **entry}


BASIC = {
    "Basic.Passes": "pass",
    "Basic.PrintsNoNewline": "pass",
    "Basic.Fails": "fail",
    "Basic.Skips": "skipped",
    "Basic.DISABLED_Never": "skipped",
}


def test_a_real_program_passes_fails_and_skips(dlm, program):
    dlm.write("ignores.sh", '"$@" || true')
    jobs = run(
        dlm,
        {
            "passes": gtest(program, "Basic.P*"),
            "plain": gtest(program, "Basic.*"),
            "coloured": gtest(program, "Basic.*", "--gtest_color=yes", "--gtest_repeat=2"),
            "brief": gtest(program, "Basic.*", "--gtest_brief=1"),
            "brief without XML": {"script": program, "args": ["--gtest_filter=Basic.P*", "--gtest_brief=1"]},
            "exit 0": {"script": "ignores.sh", "args": [program, "--gtest_filter=Basic.Fails"]},
            "set-up": {"script": "ignores.sh", "args": [program, "--gtest_filter=BrokenSetUp.*:Basic.Passes"]},
            "no tests": gtest(program, "Nothing.*", exit_code_only=True),
            "only skips": gtest(program, "Basic.Skips"),
            "absent": gtest("/no/such/program", "*"),
        },
    )
    assert outcome(jobs["passes"]) == ("pass", {"Basic.Passes": "pass", "Basic.PrintsNoNewline": "pass"})
    for name in ("plain", "coloured", "brief"):
        assert outcome(jobs[name]) == ("fail", BASIC)
        messages = {test["name"]: test["message"] for test in jobs[name]["tests"]}
        assert "arithmetic is broken" in messages["Basic.Fails"]
        assert "needs two GPUs" in messages["Basic.Skips"]
    assert jobs["brief without XML"]["status"] == "pass"
    assert outcome(jobs["exit 0"]) == ("fail", {"Basic.Fails": "fail"})
    assert jobs["set-up"]["status"] == "fail"
    assert "BrokenSetUp" in jobs["set-up"]["reason"]
    assert [jobs[name]["status"] for name in ("no tests", "only skips", "absent")] == [*["inconclusive"] * 2, "error"]


def test_a_crash_belongs_to_the_running_test_and_earlier_results_stay(dlm, program):
    dlm.write("ignores.sh", '"$@" || true')
    chosen = "Fatal.Before:Fatal.Crashes:Fatal.After"
    jobs = run(
        dlm,
        {
            "direct": {"script": program, "args": [f"--gtest_filter={chosen}"]},
            "under a shell": gtest(program, chosen),
            "ignored": {"script": "ignores.sh", "args": [program, f"--gtest_filter={chosen}"]},
            "exits 0": gtest(program, "Fatal.Before:Fatal.Exits"),
            "between tests": {"script": "ignores.sh", "args": [program, "--gtest_filter=Basic.Passes:CrashingSetUp.*"]},
        },
    )
    for name in ("direct", "under a shell", "ignored"):
        assert outcome(jobs[name]) == (
            "crash",
            {"Fatal.Before": "pass", "Fatal.Crashes": "crash", "Fatal.After": "pass"},
        )
        assert "in test Fatal.Crashes" in jobs[name]["reason"]
        assert "about to crash" in jobs[name]["tests"][1]["message"]
    assert "SIGSEGV" in jobs["direct"]["reason"]
    assert "SIGSEGV" in jobs["under a shell"]["reason"]
    assert outcome(jobs["exits 0"]) == ("crash", {"Fatal.Before": "pass", "Fatal.Exits": "crash"})
    assert outcome(jobs["between tests"]) == ("fail", {"Basic.Passes": "pass"})


def test_a_hang_belongs_to_the_running_test(dlm, program):
    job = run(dlm, {"hangs": gtest(program, "Fatal.Before:Fatal.Hangs:Fatal.After", timeout=5)})["hangs"]
    assert outcome(job) == ("timeout", {"Fatal.Before": "pass", "Fatal.Hangs": "timeout", "Fatal.After": "pass"})
    assert job["reason"] == "timed out after 5s in test Fatal.Hangs"


def test_excluded_tests_never_run(dlm, program):
    dlm.write(
        "excluded.txt", "\ufeff# these end the program\r\nFatal.Crashes  # ticket 12\r\n\r\nFatal.?xits\r\nFatal.H*\r\n"
    )
    listed = ["Fatal.Crashes", "Fatal.Exits", "Fatal.Hangs"]
    jobs = run(
        dlm,
        {
            "file": gtest(program, "Fatal.*", exclude_tests="excluded.txt"),
            "with a negative filter": gtest(program, "Fatal.*-Fatal.Hangs", exclude_tests=listed[:2]),
            "direct": {"script": program, "env": {"GTEST_FILTER": "Fatal.*"}, "exclude_tests": listed},
        },
    )
    for job in jobs.values():
        assert outcome(job) == ("pass", {"Fatal.Before": "pass", "Fatal.After": "pass"})


def test_135_failures_are_two_causes(program):
    output = subprocess.run([program, "--gtest_filter=Ops/*"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    groups = group_failures(judged(output, exit_code=1).tests)
    assert [(group.title, len(group.tests)) for group in groups] == [
        ("MIOpen error in Ops/Einsum (60), Ops/Pool (45)", 105),
        ("Ops/Reduce", 30),
    ]
    assert groups[0].message.endswith("No invoker was registered")
    assert "The difference between" in groups[1].message


def test_onnxruntimes_programs_start_in_a_writable_twin_of_their_folder(dlm, program):
    dlm.write("build/testdata/model.onnx", "")
    checks = "[ -f testdata/model.onnx ] && touch testdata/written written || exit 9"
    for name, chosen in (("onnxruntime_test_all", "Basic.Passes"), ("onnxruntime_provider_test", "Basic.Fails")):
        dlm.write(f"build/{name}", f'#!/bin/sh\n{checks}\nexec {program} --gtest_filter={chosen} "$@"\n').chmod(0o755)
    script = "dlm:programs/onnxruntime_tests.sh"
    jobs = run(dlm, {name: {"script": script, "env": {"ORT_TEST_DIR": name}} for name in ("build", "absent")})
    assert outcome(jobs["build"]) == ("fail", {"Basic.Passes": "pass", "Basic.Fails": "fail"})
    assert not list((dlm.folder / "build").rglob("written"))
    left = sorted(path.name for path in (Path(jobs["build"]["log"]).parent / "out").iterdir())
    assert left == ["onnxruntime_provider_test.xml", "onnxruntime_test_all.xml"]
    assert jobs["absent"]["status"] == "error"
    assert "built from source" in jobs["absent"]["reason"]


def test_onnxruntimes_tests_leave_out_what_its_launcher_does(dlm, program):
    dlm.write("ort/build/Linux/Release/onnxruntime_test_all", f'#!/bin/sh\nexec {program} "$@"\n').chmod(0o755)
    dlm.write("ort/tools/ci_build/github/pai/pai-excluded-tests.txt", "Fatal.Crashes\r\n\nFatal.Exit*\nBasic.Fails")
    dlm.write("own.txt", "# ticket 12\nBasic.Passes\n")

    def entry(*args, **env):
        script = "dlm:programs/onnxruntime_tests.sh"
        env = {"ORT_TEST_DIR": "ort/build/Linux/Release", **env}
        return {"script": script, "args": args, "env": env, "exclude_tests": ["Fatal.Hangs"]}

    two = "--gtest_filter=Basic.Passes:Basic.Fails"
    jobs = run(
        dlm,
        {
            "variable": entry(GTEST_FILTER="Fatal.*", ORT_SOURCE_DIR="ort"),
            "flag": entry("--gtest_filter=Fatal.*"),
            "alone": {**entry(GTEST_FILTER="Basic.Passes:Basic.Fails"), "exclude_tests": []},
            "no list": entry(two, ORT_EXCLUDED_TESTS=""),
            "own list": entry(two, ORT_EXCLUDED_TESTS="own.txt"),
            "checkout without one": entry(two, ORT_SOURCE_DIR="ort/build"),
            "absent list": entry(ORT_EXCLUDED_TESTS="absent.txt"),
        },
    )
    for name in ("variable", "flag"):
        assert outcome(jobs[name]) == ("pass", {"Fatal.Before": "pass", "Fatal.After": "pass"})
        assert "pai-excluded-tests.txt lists:\nFatal.Crashes\n" in Path(jobs[name]["log"]).read_text()
    assert outcome(jobs["alone"]) == ("pass", {"Basic.Passes": "pass"})
    for name in ("no list", "checkout without one"):
        assert outcome(jobs[name]) == ("fail", {"Basic.Passes": "pass", "Basic.Fails": "fail"})
    assert "only the entry's exclude_tests" in Path(jobs["checkout without one"]["log"]).read_text()
    assert outcome(jobs["own list"]) == ("fail", {"Basic.Fails": "fail"})
    assert (jobs["absent list"]["status"], "absent.txt" in jobs["absent list"]["reason"]) == ("error", True)


@pytest.mark.parametrize(("rocm", "folder"), [("rocm", "rocm/bin"), ("rocm/core-10.1", "rocm/extras-10/bin")])
def test_the_driver_is_found_in_each_of_rocms_layouts(dlm, rocm, folder):
    dlm.write(f"{rocm}/.info/version", "")
    dlm.write("model.onnx", "")
    dlm.write(f"{folder}/migraphx-driver", f"#!/bin/sh\necho driver of {folder}\n").chmod(0o755)
    entry = {"script": "dlm:programs/migraphx_driver.sh", "args": ["compile", "model.onnx"]}
    job = run(dlm, {"a": {**entry, "env": {"ROCM_PATH": str(dlm.folder / rocm)}}})["a"]
    assert f"driver of {folder}\n" in Path(job["log"]).read_text()


def test_parity_script_runs_the_checkouts_test(dlm):
    line = "[FAILED] Passed_cases=0/100; Max_diff=0.5; Diff_count=100"
    dlm.write("ort/onnxruntime/test/python/transformers/test_parity_gelu.py", f"print({line!r})")
    dlm.write("stand-ins/torch.py", "")
    env = {"ORT_SOURCE_DIR": str(dlm.folder / "ort"), "PYTHONPATH": str(dlm.folder / "stand-ins")}
    script = "dlm:programs/onnxruntime_parity.sh"
    jobs = run(dlm, {name: {"script": script, "args": [name], "env": env} for name in ("gelu", "layernorm")})
    assert outcome(jobs["gelu"]) == ("fail", {"parity 1": "fail"})
    assert jobs["layernorm"]["status"] == "error"


def test_pytests_junit_report(dlm):
    dlm.write("test_it.py", "def test_a(): pass\ndef test_b(): assert 1 == 2")
    command = (
        f'{sys.executable} -m pytest -q -c /dev/null -p no:cacheprovider --rootdir "$DLM_SUITE" --junitxml=out.xml'
    )
    dlm.write("run.sh", f'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {command} "$DLM_SUITE/test_it.py" || true')
    job = run(dlm, {"a": {"script": "run.sh"}})["a"]
    assert outcome(job) == ("fail", {"test_it.test_a": "pass", "test_it.test_b": "fail"})


@pytest.mark.slow
def test_the_real_migraphx_driver(dlm):
    def driver(*args):
        model = {"prepare": "dlm:prepare/generate.py", "output": "inception.onnx"}
        return {"script": "dlm:programs/migraphx_driver.sh", "args": args, "files": {"MODEL": model}, "env": env}

    env = {"MIGRAPHX_DRIVER": str(migraphx_driver(dlm.folder))}
    dlm.write("broken.onnx", "not a model")
    jobs = run(
        dlm,
        {
            "passes": driver("verify", "--fp16"),
            "fails": driver("verify", "--fp16", "--rms-tol", "1e-7"),
            "perf": driver("perf", "-n", "2"),
            "bad flag": driver("verify", "--nonsense"),
            "compile": driver("compile"),
            "broken": driver("compile", "broken.onnx"),
        },
    )
    assert outcome(jobs["passes"]) == ("pass", {"verify inception.onnx": "pass"})
    assert outcome(jobs["fails"]) == ("fail", {"verify inception.onnx": "fail"})
    assert "RMS Error: " in jobs["fails"]["reason"]
    assert "exited with status 0" in Path(jobs["fails"]["log"]).read_text()
    assert jobs["bad flag"]["status"] == "fail"
    assert "--nonsense" in jobs["bad flag"]["reason"]
    assert jobs["perf"]["status"] == "pass"
    assert jobs["perf"]["metrics"]["throughput"]["value"] == pytest.approx(
        1000 / jobs["perf"]["metrics"]["total_time"]["value"], rel=1e-3
    )
    assert outcome(jobs["compile"]) == ("pass", {"compile inception.onnx": "pass"})
    assert jobs["broken"]["status"] == "crash"
    assert "in migraphx-driver compile: what():" in jobs["broken"]["reason"]
