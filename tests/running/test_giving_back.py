"""A GPU is given back while its job is judged, and the next job starts then only where that disturbs no timing."""

import threading

import pytest

import dlm as api
from runner.kinds.script.work import ScriptLaunch
from runner.machine.cores import CorePlan
from runner.machine.gpus import discover_gpus
from runner.machine.leases import try_lease
from tests.rigs.command import wait_until
from tests.rigs.leftovers import SPAN, overlaps, spans


@pytest.fixture
def run(dlm, gpu_host, monkeypatch):
    """Run a suite in this process, and call `judging` with each job's name as its judging begins."""
    monkeypatch.chdir(dlm.folder)
    dlm.write("s.sh", f"SECONDS_EACH=0\n{SPAN}")
    judge = ScriptLaunch.judge

    def run_suite(models, gpus, judging, **options):
        def watched(launch, ending):
            judging(launch.command.env["DLM_OUT"].split("/")[-3].split("_")[0])
            return judge(launch, ending)

        gpu_host(gpus)
        monkeypatch.setattr(ScriptLaunch, "judge", watched)
        dlm.write("models.yaml", f"defaults: {{script: s.sh}}\nmodels: {models}")
        api.run(device="gpu", **options)
        return dlm("report", "--format", "json").jobs

    return run_suite


def is_free(index=0):
    if lease := try_lease(discover_gpus()[index : index + 1]):
        lease.release()
    return lease is not None


def test_the_gpu_is_free_during_judging_but_the_next_job_waits_for_want_of_cores(run, dlm):
    seen = []

    def judging(name):
        seen.append((name, is_free(), len(list(dlm.folder.glob("dlm-results/*/jobs/*/*")))))

    jobs = run("[{name: a}, {name: b}]", 1, judging)
    assert [job["status"] for job in jobs] == ["pass", "pass"]
    assert seen == [("a", True, 1), ("b", True, 2)]


def test_between_rounds_the_gpu_is_kept_unless_judging_takes_long(run):
    at_first = []

    def judging(_):
        at_first.append(is_free())
        wait_until(is_free)

    (job,) = run("[{name: a}]", 2, judging, rounds=2)
    assert (job["status"], at_first) == ("pass", [False, True])
    assert [gpu for gpu, _, _ in spans([job])] == [0, 0]


def test_a_retry_takes_its_gpu_again(run, dlm):
    dlm.write("flaky.sh", f"SECONDS_EACH=0\n{SPAN}\n[[ $PWD == */1-2/out ]]")
    jobs = run("[{name: a, script: flaky.sh, matrix: {n: [1, 2, 3]}}]", 2, lambda _: None, retries=1)
    assert [(job["status"], job["flaky"]) for job in jobs] == [("pass", True)] * 3
    assert overlaps(spans(jobs)) == []
    assert all(len({gpu for gpu, _, _ in spans([job])}) == 1 for job in jobs)


def test_with_spare_cores_the_next_jobs_run_meanwhile_but_judging_cannot_fall_far_behind(run, monkeypatch):
    monkeypatch.setattr("runner.scheduling.turns.share_cores", lambda _: CorePlan(spare=(0,)))
    together, judged, most = threading.Barrier(4, timeout=60), set(), []

    def judging(name):
        judged.add(name)
        most.append(len(judged))
        together.wait()
        judged.discard(name)

    jobs = run(str([{"name": name} for name in "abcdefgh"]), 2, judging)
    assert [job["status"] for job in jobs] == ["pass"] * 8
    assert (max(most), overlaps(spans(jobs))) == (4, [])
