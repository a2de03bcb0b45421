"""A forked child behaves as one that was started afresh."""

import os
import signal
import sys

import psutil
import pytest

from runner.support import forking
from runner.support.processes import run_process


@pytest.fixture
def server():
    with forking.servers_allowed():
        yield forking.server_for(["colorsys"], os.environ)


def run(tmp_path, code, server, timeout_s=60):
    (tmp_path / "child.py").write_text(f"import os, sys, time\n{code}")
    argv = [sys.executable, tmp_path / "child.py", "two words"]
    return run_process(argv, timeout_s=timeout_s, cwd=tmp_path, env={"NAME": "é"}, server=server)


@pytest.mark.parametrize(
    "code",
    [
        "print(sys.argv, sys.path[0], __name__, os.getcwd(), os.environ['NAME'], 'PATH' in os.environ)",
        "print(len(os.listdir('/proc/self/fd')), os.system('exit 3'))",
        "sys.exit(4)",
        "sys.exit('a message')",
        "os.abort()",
        "os.kill(os.getpid(), 15); time.sleep(9)",
    ],
)
def test_it_sees_and_ends_the_same(tmp_path, server, code):
    forked, fresh = (run(tmp_path, code, each) for each in (server, None))
    assert (str(forked), forked.output) == (str(fresh), fresh.output)


def test_it_has_the_imports_and_ends_at_its_timeout_with_its_children(tmp_path, server):
    code = "child = os.spawnl(os.P_NOWAIT, '/bin/sleep', 'sleep', '600')\n"
    code += "print('colorsys' in sys.modules, child, flush=True); time.sleep(600)"
    ending = run(tmp_path, code, server, timeout_s=2)
    has_imports, child = ending.output.split()
    assert (ending.timed_out, has_imports, psutil.pid_exists(int(child))) == (True, "True", False)
    assert run(tmp_path, "1 / 0", server).output.endswith("ZeroDivisionError: division by zero\n")


def test_without_a_working_server_the_child_is_started_afresh(tmp_path, server):
    code = "print('colorsys' in sys.modules)"
    assert run(tmp_path, code, forking.server_for(["colorsys", "no_such_module"], os.environ)).output == "False\n"
    assert server.wait_until_ready()
    (process,) = (
        child for child in psutil.Process().children() if child.status() != "zombie" and "colorsys" in child.cmdline()
    )
    process.send_signal(signal.SIGKILL)
    assert run(tmp_path, code, server).output == "False\n"


def test_no_server_outlives_its_block():
    before = psutil.Process().children()
    with forking.servers_allowed():
        assert forking.server_for(["colorsys"], os.environ).wait_until_ready()
    assert psutil.Process().children() == before
    assert forking.server_for(["colorsys"], os.environ) is None
