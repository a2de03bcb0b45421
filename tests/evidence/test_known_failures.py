"""A known failure covers only itself, with a real GoogleTest program and the real pytest."""

import json
import sys
from pathlib import Path

import pytest

from tests.rigs.evidence import gtest_program

KNOWN = {"reason": "T-1", "test": "Basic.Fails"}
FAILS = '"$PROGRAM" --gtest_filter=Basic.Fails:Fatal.After'
PYTEST = f'"{sys.executable}" -m pytest -q -p no:cacheprovider -p no:xdist "$DLM_SUITE/test_a.py"'


def run(dlm, entries, *options):
    models = []
    for number, (name, entry) in enumerate(entries.items()):
        if "text" in entry:
            entry["script"] = dlm.write(f"{number}.sh", entry.pop("text")).name
        models.append({"name": name, **entry})
    dlm.write("models.yaml", json.dumps({"defaults": {"env": {"PROGRAM": str(gtest_program())}}, "models": models}))
    return {job["model"]: job for job in dlm("run", "--format", "json", "--jobs", "2", *options).jobs}


def results(job):
    return {test["name"]: test["status"] for test in job["tests"]}


def test_what_stands_beside_a_known_failure_shows(dlm):
    cases = {
        "alone": (FAILS, "xfail", "T-1"),
        "make": (f"{FAILS}; echo 'make: *** [Makefile:2: test] Error 1'; exit 2", "xfail", "T-1"),
        "traceback": (f"{FAILS}; python3 -c 'import nosuch'", "fail", "Not known: a traceback: ModuleNotFoundError"),
        "sanitizer": (f"{FAILS}; exit 23", "fail", "status 23"),
        "report": (f"{FAILS}; echo '==1==ERROR: AddressSanitizer: SEGV'; exit 1", "fail", "AddressSanitizer"),
        "tear-down": (f"LEAKS=1 {FAILS}", "fail", "global leak"),
        "brief": (f"LEAKS=1 {FAILS} --gtest_brief=1", "fail", "global leak"),
        "fail fast": (f"{FAILS} --gtest_fail_fast", "fail", "1 test after a failure did not get to run"),
        "abort": (f"{FAILS}; sh -c 'kill -ABRT $$'; exit 1", "fail", "a program crashed"),
        "unittest": (f"{FAILS}; echo 'FAILED (failures=1)'; exit 1", "fail", "unittest counts 1 failed"),
        "cut short": (f"{FAILS}:Fatal.Exits --gtest_brief=1", "fail", "before its summary"),
        "crash": (f"{FAILS}; kill -SEGV $$", "crash", "SIGSEGV"),
        "undecided": (f'{FAILS}; echo \'{{"status": "skipped"}}\' >result.json', "inconclusive", "result.json"),
    }
    wide = {"reason": "T-1", "test": "*", "status": ["fail", "crash"]}
    entries = {name: {"text": text, "xfail": wide} for name, (text, _, _) in cases.items()}
    entries["limit"] = {"text": FAILS, "xfail": KNOWN, "limits": {"step_ms": {"max": 20}}}
    named = {"reason": "T-2", "test": "outside any test", "match": "status 23"}
    entries["named"] = {"text": f"{FAILS}; exit 23", "xfail": [KNOWN, named]}
    entries["half named"] = {"text": f"LEAKS=1 {FAILS}; exit 23", "xfail": [KNOWN, named]}
    entries["excluded"] = {"text": f"{FAILS}; python3 -c 'import nosuch'", "exclude_tests": "Basic.Fails"}
    expected = {name: (status, words) for name, (_, status, words) in cases.items()} | {
        "limit": ("inconclusive", "step_ms"),
        "named": ("xfail", "T-1; T-2"),
        "half named": ("fail", "global leak"),
        "excluded": ("fail", "nosuch"),
    }

    for name, job in run(dlm, entries).items():
        status, words = expected[name]
        assert (job["status"], words in job["reason"]) == (status, True), (name, job["reason"])


@pytest.mark.parametrize("condition", ["test: []", "test: ", "release: []"])
def test_an_empty_list_covers_nothing(dlm, condition):
    dlm.write("s.sh", "exit 1")
    dlm.write("models.yaml", f"models: [{{name: m, script: s.sh, xfail: {{reason: T-1, {condition}}}}}]")
    result = dlm("run", "--format", "json")
    assert (result.job["status"], "so it covers nothing" in result.stderr) == ("fail", True)


def test_a_crash_on_an_earlier_try_is_marked(dlm):
    script = f"case $DLM_OUT in */1-1/out) kill -SEGV $$;; esac; {FAILS}"
    job = run(dlm, {"m": {"text": script, "xfail": KNOWN}}, "--retries", "1")["m"]
    assert (job["status"], job["flaky"], "SIGSEGV" in job["notes"][-1]) == ("xfail", True, True)
    assert dlm("report", "--format", "junit").stdout.count("<flakyFailure") == 1


def test_pytest_s_summary_and_its_xml_name_one_test(dlm):
    dlm.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("text", ["a - b.c"])
        def test_known(text): raise ValueError("MIOpen")
        def test_fine(): pass
        """,
    )
    known = {"reason": "T-1", "test": "*test_known*"}
    jobs = run(
        dlm,
        {
            "xml": {"text": f"{PYTEST} --junitxml r.xml --tb=native --color=yes", "xfail": known},
            "console": {"text": f"{PYTEST} | cat", "xfail": known},
            "stops": {"text": f"{PYTEST} -x", "xfail": known},
            "unnamed": {"text": f"{PYTEST} -rN | cat", "xfail": known},
        },
    )
    assert [job["status"] for job in jobs.values()] == ["xfail", "xfail", "fail", "fail"]
    assert sorted(results(jobs["xml"]).values()) == ["pass", "xfail"]


def test_the_tests_after_a_crash_or_a_hang_still_run(dlm):
    chosen = "Fatal.Before:Fatal.Crashes:Fatal.Exits:Fatal.After:Ops/Reduce.Runs/0"
    program, crashes = str(gtest_program()), {"reason": "T-1", "test": "Fatal.*", "status": ["crash", "timeout"]}
    jobs = run(
        dlm,
        {
            "bundled": {"script": "dlm:programs/gtest.sh", "args": [program, f"--gtest_filter={chosen}"]},
            "own": {"text": 'mkdir work || exit 9; "$PROGRAM"', "env": {"GTEST_FILTER": chosen}, "xfail": crashes},
            "set-up": {"script": program, "args": ["--gtest_filter=CrashingSetUp.*:Ops/Reduce.Runs/0"]},
            "known": {"script": program, "args": ["--gtest_filter=Fatal.*"], "xfail": crashes, "timeout": 2},
            "later": {"text": '"$PROGRAM" || exit; exit 1', "env": {"GTEST_FILTER": "Fatal.Crashes"}, "xfail": crashes},
            "excluded": {
                "script": program,
                "args": ["--gtest_filter=Fatal.*"],
                "exclude_tests": "*.Crashes,*.Exits,*.Hangs",
            },
            "fixed filter": {"text": '"$PROGRAM" --gtest_filter=Fatal.Crashes:Fatal.After', "xfail": crashes},
        },
    )
    assert results(jobs["bundled"]) == {
        "Fatal.Before": "pass",
        "Fatal.Crashes": "crash",
        "Fatal.Exits": "crash",
        "Fatal.After": "pass",
        "Ops/Reduce.Runs/0": "fail",
    }
    assert Path(jobs["bundled"]["log"]).read_text().count("[ RUN      ] Fatal.Before") == 1
    assert (jobs["own"]["status"], jobs["own"]["reason"].endswith("Not known: Ops/Reduce.Runs/0")) == ("crash", True)
    assert (jobs["later"]["status"], jobs["excluded"]["status"]) == ("crash", "pass")
    assert results(jobs["set-up"])["Ops/Reduce.Runs/0"] == "fail"
    assert (jobs["known"]["status"], results(jobs["known"])["Fatal.After"]) == ("xfail", "pass")
    assert (jobs["fixed filter"]["status"], "1 test did not get to run" in jobs["fixed filter"]["reason"]) == (
        "crash",
        True,
    )
