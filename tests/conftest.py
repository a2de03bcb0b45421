import os
import signal
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from tests.rigs.command import Dlm
from tests.rigs.needs import unavailable

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("DLM_TEST_PROFILE", "quick"))


def pytest_configure():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import onnxruntime themselves
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start of dlm compiles all of it again
    # Under nohup, dlm would inherit an ignored SIGHUP and outlive the tests' hang-ups. A handler is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    """Tests share one cache, which outlives them because it holds whole releases, and see none of the host's GPUs."""
    monkeypatch.setenv("DLM_CACHE", os.environ.get("DLM_TEST_CACHE", str(platformdirs.user_cache_path("dlm-tests"))))
    monkeypatch.setenv("DLM_HOST_ROOT", str(tmp_path_factory.getbasetemp() / "no-gpus"))
    monkeypatch.setenv("DLM_PROGRAM_LIMIT", "0")  # or a test would load what it compiled the last time


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DLM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def dlm(tmp_path):
    command = Dlm(tmp_path)
    yield command
    command.kill_all()


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("DLM_TEST_DATA"):
        unavailable("DLM_TEST_DATA does not name the folder of test data")
    return Path(os.environ["DLM_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def docker_client():
    from runner.errors import MachineError
    from runner.support.docker_client import connect

    try:
        client = connect()
    except MachineError as error:
        unavailable(error.cause)
    yield client
    client.close()


@pytest.fixture(scope="session")
def base_image(docker_client):
    from tests.rigs.images import ensure_base_image

    return ensure_base_image(docker_client)


@pytest.fixture
def apptainer(monkeypatch):
    from tests.rigs.apptainer import apptainer_folder

    monkeypatch.setenv("PATH", f"{apptainer_folder()}:{os.environ['PATH']}")
    return apptainer_folder()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"docker_client", "apptainer"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
