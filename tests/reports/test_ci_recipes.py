"""The shell steps of docs/ci.md work as they are written, night after night."""

import shutil

import pytest

from benchmarks import nights
from tests.rigs.needs import unavailable
from tests.rigs.recipes import block, github_steps, gitlab_steps, jenkins_steps, run_step

ACCEPT = 'dlm accept build=1 --results "$RESULTS"'


@pytest.fixture
def score(dlm):
    """Sets the accuracy that the suite's job reports."""
    dlm.write("a.sh", 'cd "$DLM_SUITE"; rm flaky && exit 1; echo "performance: $(cat score) accuracy"')
    dlm.write("models.yaml", "models: [{name: a, script: a.sh, tags: [nightly]}]")
    dlm.write("score", "0.9")
    return lambda value: dlm.write("score", value)


@pytest.mark.parametrize(
    ("steps", "published"), [(github_steps, "step-summary"), (jenkins_steps, "junit.xml"), (gitlab_steps, "junit.xml")]
)
def test_a_recipe_finds_the_second_night_s_regression(dlm, score, steps, published):
    run, publish = steps()
    assert (run_step(run, dlm.folder, 1), run_step(ACCEPT, dlm.folder)) == (4, 0)
    score("0.5")
    assert (run_step(run, dlm.folder, 7), run_step(publish, dlm.folder)) == (1, 0)
    assert "regressed" in (dlm.folder / published).read_text()
    assert "1 regression" in (dlm.folder / "report.html").read_text()
    assert "build=7" in (dlm.folder / "dashboard.html").read_text()


def test_the_recipe_with_reruns_forgives_a_flaky_job_and_no_regression(dlm, score):
    recipe = block("rerun.sh")
    assert (run_step(recipe, dlm.folder, 1), run_step(ACCEPT, dlm.folder)) == (4, 0)
    dlm.write("flaky", "")
    assert run_step(recipe, dlm.folder, 2) == 0
    assert "the first run had fail" in (dlm.folder / "junit.xml").read_text()
    dlm.write("flaky", "")
    score("0.5")
    assert run_step(recipe, dlm.folder, 3) == 1
    dlm.write("models.yaml", "models: [")
    assert run_step(recipe, dlm.folder, 2) == 2


def test_runners_that_keep_no_disk_share_a_history(dlm, score):
    shutil.which("rsync") or unavailable("rsync is not installed")
    history = dlm.folder / "store"
    history.mkdir()

    def night(build):
        steps = (block("before.sh"), github_steps()[0], block("after.sh"))
        variables = {"HISTORY": history, "RESULTS": dlm.folder / f"runner-{build}"}
        statuses = [run_step(step, dlm.folder, build, **variables) for step in steps]
        assert list(variables["RESULTS"].glob("*/jobs/*/*/log.txt"))[5:] == []
        shutil.rmtree(variables["RESULTS"])
        return statuses

    assert (night(1), run_step(ACCEPT, dlm.folder, RESULTS=history), night(2)) == ([0, 4, 0], 0, [0, 0, 0])
    score("0.5")
    assert (night(3), night(4)) == ([0, 1, 0], [0, 1, 0])
    (change,) = dlm("report", "--results", history, "--format", "json").json["changes"]
    assert change["since"]["labels"] == {"build": "3"}
    assert len(list(history.glob("*/jobs/*/*/log.txt"))) == 4 * 5


@pytest.mark.slow
def test_sixty_nights(tmp_path):
    outcome = nights.simulate(tmp_path, nights.Scenario(seed=1))
    assert outcome.step_missed == []
    assert outcome.step_since == {nights.STEP_BEGINS}
    assert nights.DRIFT_BEGINS + 4 <= outcome.drift_caught <= nights.DRIFT_BEGINS + 14
    assert outcome.drift_missed == []
    assert len(outcome.false_alarms) <= 1
    assert outcome.wrong_statuses == []
