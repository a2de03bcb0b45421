import json

import pytest

from runner.support.processes import run_process
from tests.rigs.models import QUICK, save_model

# Python runs it as it starts, so it sees every Python process of a run.
WITNESS = """
import json, os, sys
with open(os.environ["SEEN"], "a") as seen:
    print(json.dumps([" ".join(sys.orig_argv), os.environ.get("ORT_DISABLE_TELEMETRY")]), file=seen)
"""


def test_the_reference_and_the_worker_have_it_off(dlm, tmp_path, monkeypatch, empty_cache):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    dlm.write("site/sitecustomize.py", WITNESS)
    model = save_model(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Relu(x) }")
    assert dlm("check", model, *QUICK, env={"PYTHONPATH": tmp_path / "site", "SEEN": tmp_path / "seen"}).status == 0
    (_, own), *children = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert (own, {value for _, value in children}) == (None, {"1"})
    for program in ("runner.accuracy.reference.child", "launch.py"):
        assert any(program in command for command, _ in children)


@pytest.mark.parametrize(("given", "expected"), [("", "1"), ("0", "0")])
def test_the_users_choice_reaches_a_process_with_an_environment_of_its_own(monkeypatch, given, expected):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    assert run_process(["/usr/bin/env"], timeout_s=60, env={}).output == f"ORT_DISABLE_TELEMETRY={expected}\n"
