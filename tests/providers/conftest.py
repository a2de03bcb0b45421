import json
import uuid

import pytest

from tests.rigs.gpus import GpuHost
from tests.rigs.rocm_on_cpu import NEW, OLD, provider_python


@pytest.fixture
def run_suite(dlm):
    """`run_suite(release, entries)` runs entries, given by name, on one release. It returns their rows by name."""

    def run(release, entries, *options, env=None):
        models = [{"name": name, **entry} for name, entry in entries.items()]
        suite = {"defaults": {"iterations": 2, "warmup": 0}, "releases": {"tested": release}, "models": models}
        dlm.write("models.yaml", json.dumps(suite, default=str))
        result = dlm("run", "--release", "tested", "--format", "json", *options, env=env)
        return {job["model"]: job for job in result.jobs}

    return run


@pytest.fixture
def on_migraphx(run_suite, tmp_path, monkeypatch):
    """Like `run_suite`, on the real MIGraphX provider and a stand-in GPU. Saved programs serve only this test."""
    monkeypatch.setenv("DLM_PROGRAM_LIMIT", "1g")
    monkeypatch.setenv("MIGRAPHX_TEST", uuid.uuid4().hex)
    host = GpuHost(tmp_path / "host", 1, gfx_target_version=90402)

    def run(entries, *options, version=OLD):
        return run_suite({"python": provider_python(version), "gpu": "amd"}, entries, *options, env=host.env)

    return run


@pytest.fixture(params=[OLD, NEW])
def version(request):
    return request.param
