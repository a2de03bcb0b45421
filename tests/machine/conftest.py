import pytest

from tests.rigs.gpus import GpuHost


@pytest.fixture
def gpu_host(tmp_path, monkeypatch):
    def make(count, name="host", **options):
        host = GpuHost(tmp_path / name, count, **options)
        monkeypatch.setenv("DLM_HOST_ROOT", str(host.root))
        return host

    return make
