import pytest

from tests.rigs.gpus import GpuHost


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.slow)])
def executor(request):
    return request.param


@pytest.fixture
def release(request, executor):
    """The options that choose a release on this executor."""
    if executor == "apptainer":
        request.getfixturevalue("apptainer")
        return "--image", request.getfixturevalue("base_image"), "--executor", "apptainer"
    return ("--image", request.getfixturevalue("base_image")) if executor == "docker" else ("--release", "local")


@pytest.fixture
def gpu_host(tmp_path, monkeypatch):
    def make(count, **options):
        host = GpuHost(tmp_path / "host", count, **options)
        monkeypatch.setenv("DLM_HOST_ROOT", str(host.root))
        return host

    return make
