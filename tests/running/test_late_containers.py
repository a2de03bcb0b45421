"""A container that the engine finishes after dlm has stopped waiting for it is removed too."""

import signal
import time

import pytest

from tests.rigs.command import wait_until
from tests.rigs.engines import private_docker
from tests.rigs.leftovers import marked_processes, new_mark
from tests.rigs.registry import TINY_IMAGE
from tests.rigs.slow_engine import slow_to_make

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_cache")]

LISTING, JOB = "dlm-contents", "dlm-m"


@pytest.fixture(scope="module")
def engine():
    with private_docker() as started:
        yield started


def left_after(dlm, engine, slow, number=None, refusals=()):
    """Run a job, send the signal while its container is held, and list the containers that are new in the end."""
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, network: host}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    mark, before = new_mark(), {container["Id"] for container in engine.containers()}
    process = dlm.start("run", "--image", TINY_IMAGE, env={**slow.env, "MARK": mark})
    wait_until(slow.is_holding.is_set)
    slow.refuse_once.update(refusals)
    if number:
        process.send_signal(number)
    time.sleep(4)  # long enough for a clean-up that does not wait to have finished
    slow.may_go_on.set()
    wait_until(slow.has_answered.is_set)
    dlm.finish(process)
    wait_until(lambda: not marked_processes(mark))
    assert not slow.refuse_once
    return [container["Names"] for container in engine.containers() if container["Id"] not in before]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
@pytest.mark.parametrize("container", [LISTING, JOB])
def test_when_dlm_is_stopped(dlm, engine, container, number):
    with slow_to_make(engine, container) as slow:
        assert left_after(dlm, engine, slow, number) == []


@pytest.mark.parametrize(("container", "number"), [(LISTING, None), (JOB, signal.SIGKILL)])
def test_when_the_connection_breaks(dlm, engine, container, number):
    with slow_to_make(engine, container, hangs_up=True) as slow:
        assert left_after(dlm, engine, slow, number) == []


# While Docker fills a container's volumes, it lists the container but finds none to remove.
@pytest.mark.parametrize("refusals", [{b"DELETE": 404}, {b"GET": 500}], ids=["not found yet", "an error"])
def test_when_the_engine_refuses_the_clean_up_once(dlm, engine, refusals):
    with slow_to_make(engine, JOB) as slow:
        assert left_after(dlm, engine, slow, signal.SIGKILL, refusals) == []
