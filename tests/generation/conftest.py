import json

import pytest

from tests.rigs import decoders


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return decoders.prepare("generate_decoder.py", tmp_path_factory.mktemp("decoders") / "tiny")


@pytest.fixture
def generate(dlm):
    """`generate(entries)` runs entries, given by name, as short generations. It returns their rows by name."""

    def run(entries, *options):
        dlm.write("faulty.py", decoders.FAULTY_ENGINE)
        defaults = {"iterations": 2, "warmup": 0, "threads": 1, "generate": {"prompt_tokens": 9, "new_tokens": 12}}
        models = [{"name": name, **entry} for name, entry in entries.items()]
        dlm.write("models.yaml", json.dumps({"defaults": defaults, "models": models}, default=str))
        return {job["model"]: job for job in dlm("run", "--format", "json", *options).jobs}

    return run
