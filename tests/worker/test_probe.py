import subprocess
import sys

import pytest

SCRIPT = """
import os, pathlib, time
from runner.worker import main, probe
from runner.worker.journal import Journal
from runner.worker.protocol import Model, Probe, Request

main.answer = lambda request: {child}
journal = Journal(pathlib.Path.cwd())
probe.run_probe(Request(Model("m"), ".", (), timeout_s={timeout_s}), Probe("p", (), {{}}, (), ()), journal)
print(journal.response.probe_ending)
"""


@pytest.mark.parametrize(
    ("child", "timeout_s", "ending"),
    [
        ("None", 0, ""),
        ("os.abort()", 0, "was killed (Aborted)"),
        ("os._exit(3)", 0, "exited with status 3"),
        ("time.sleep(600)", 1, "did not finish within the job's timeout"),
    ],
)
def test_the_worker_outlives_a_forked_probe_and_says_how_it_ended(tmp_path, child, timeout_s, ending):
    command = [sys.executable, "-c", SCRIPT.format(child=child, timeout_s=timeout_s)]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout == f"{ending}\n"
