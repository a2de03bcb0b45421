import msgspec
import pytest

from runner.errors import SetupError
from runner.support import progress
from runner.support.cached_child import run_child

CHILD = """
import os, time
from runner.errors import SetupError
from runner.support.cached_child import report_progress, serve

def fill(request, folder):
    report_progress("1 of 2")
    exec(request["code"])

serve(dict, fill)
"""


class Request(msgspec.Struct):
    code: str


@pytest.fixture
def run(tmp_path):
    (tmp_path / "toy_child.py").write_text(CHILD)

    def run_code(code, **limits):
        with progress.activity("testing", announce=False) as activity:
            return run_child("toy_child", Request(code), tmp_path, activity, **{"timeout_s": 0, **limits})

    return run_code


def test_the_child_fills_its_folder_without_the_engines_variables(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_TUNING", "1")

    result = run("(folder / 'answer').write_text(os.environ.get('ORT_TUNING', 'unset'))")

    assert (result.ending.succeeded, result.stalled, result.log) == (True, False, "progress: 1 of 2\n")
    assert (tmp_path / "answer").read_text() == "unset"


def test_its_error_reaches_the_parent_with_the_remedy_and_the_log(run):
    with pytest.raises(SetupError) as raised:
        run(r"raise SetupError('no file caf\udce9', 'Add it.')")

    assert (raised.value.cause, raised.value.remedy, raised.value.log) == (
        "no file caf?",
        "Add it.",
        "progress: 1 of 2\n",
    )


@pytest.mark.parametrize(("limit", "stalled"), [("timeout_s", False), ("stall_s", True)])
def test_a_child_that_hangs_is_stopped(run, limit, stalled):
    result = run("time.sleep(600)", **{limit: 0.2})

    assert (result.ending.succeeded, result.stalled) == (False, stalled)
