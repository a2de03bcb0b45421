"""An engine from outside dlm, used as its author would use it."""

import hashlib
import json
import re
import shlex
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from runner.errors import SuiteError
from runner.results.store import read_run
from runner.suite.loading import load_suite
from runner.worker.values import Bits
from tests.rigs.models import QUICK, save_model, weights
from tests.rigs.worker import ask, dense_model, normal

RELU = """\
import numpy as np

class Relu:
    version = "0.3"

    def __init__(self, model_path):
        assert open(model_path, "rb").read()

    def run(self, inputs):
        return {"y": np.maximum(inputs["x"], 0)}
"""
LOADS = "class Mine:\n    def __init__(self, model_path): pass\n"


def running(body):
    return f"{LOADS}    def run(self, inputs): {body}\n"


@pytest.fixture
def run_suite(dlm):
    """Runs a suite that lies in another folder than the current one."""
    save_model(dlm.folder / "suite/relu.onnx", "(float[N,8] x) => (float[N,8] y) { y = Relu(x) }")
    dlm.write("suite/engines/relu.py", RELU)

    def run(entries, *options, releases=None, env=None):
        models = [{"name": name, "onnx": "relu.onnx", **entry} for name, entry in entries.items()]
        suite = {"defaults": {"iterations": 2, "warmup": 0}, "models": models, "releases": releases or {}}
        path = dlm.write("suite/models.yaml", json.dumps(suite))
        return dlm("run", "--models", path, "--format", "json", *options, env=env)

    return run


def test_the_manuals_example_works(dlm):
    save_model(dlm.folder / "model.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    section = (Path(__file__).parents[2] / "docs/extending.md").read_text().partition("## An engine")[2]
    *files, commands = re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    for text in files:
        dlm.write(text.splitlines()[0].removeprefix("# "), text)

    jobs = [job for line in commands.splitlines() for job in dlm(*shlex.split(line)[1:], "--format", "json").jobs]

    assert [(job["status"], job["software"]["engine"]) for job in jobs] == [
        ("pass", engine) for engine in ("mine.py:Mine", "mine.py:Mine", "ort", "mine.py:Mine")
    ]


def test_a_file_or_a_module_is_checked_timed_and_stored(dlm, run_suite):
    dlm.write("site/acme/engines.py", RELU)
    dlm.write("suite/engines/wrong.py", RELU.replace(", 0)", ", 0.01)"))
    entries = {
        "release's": {},
        "module": {"engine": "acme.engines:Relu", "env": {"PYTHONPATH": str(dlm.folder / "site")}},
        "matrix": {"matrix": {"engine": ["engines/relu.py:Relu", "engines/wrong.py"]}},
    }

    result = run_suite(entries, "--release", "own", releases={"own": {"engine": "engines/relu.py"}})

    assert [(job["status"], job["software"]["engine"]) for job in result.jobs] == [
        ("pass", "relu.py:Relu"),
        ("pass", "acme.engines:Relu"),
        ("pass", "relu.py:Relu"),
        ("fail", "wrong.py:Relu"),
    ]
    first, *_, wrong = result.jobs
    assert first["metrics"]["latency_p50"]["value"] > 0
    assert first["software"]["engine_version"] == "0.3"
    assert first["workload"]["engine_sha256"] == hashlib.sha256(RELU.encode()).hexdigest()
    assert wrong["reason"].startswith("output 'y'")
    (stored,) = {path.parent.resolve() for path in dlm.folder.rglob("plan.json")}
    assert read_run(stored).rows[1].job.work.engine.name == "acme.engines:Relu"
    assert "relu.py:Relu" in dlm("report", stored).stdout
    assert not list(dlm.folder.glob("suite/engines/__pycache__"))


def test_a_file_is_mounted_into_the_container(dlm, run_suite, base_image, docker_client):
    dlm.write("suite/engines/relu.py", f"import os\nassert not os.path.exists({str(dlm.folder / 'suite')!r})\n{RELU}")
    options = ("--release", "numpy-only", "--executor", "docker")
    releases = {"numpy-only": {"pip": ["numpy"]}}

    job = run_suite(
        {"m": {"engine": "engines/relu.py"}}, *options, releases=releases, env={"DLM_BASE_IMAGE": base_image}
    ).job

    assert (job["status"], job["software"]["engine"]) == ("pass", "relu.py:Relu"), job["reason"]


def test_a_mistake_is_a_row_with_its_traceback_in_the_log(dlm, run_suite):
    dlm.write("suite/engines/raises.py", running("return 1 / 0"))

    absent, raises = run_suite({"a": {"engine": "engines/absent.py"}, "b": {"engine": "engines/raises.py"}}).jobs

    assert (absent["status"], raises["status"]) == ("error", "error")
    assert f"the engine file {dlm.folder}/suite/engines/absent.py was not found. Check the path" in absent["reason"]
    assert raises["reason"].startswith("`run` of the engine raises.py:Mine raised ZeroDivisionError")
    assert 'raises.py", line 3, in run' in Path(raises["log"]).read_text()


def test_a_precision_that_the_engine_ignores_does_not_pass(dlm):
    save_model(dlm.folder / "m.onnx", "(float[N,8] x) => (float[N,8] y) { y = Relu(x) }")
    dlm.write("mine.py", RELU.replace("model_path):", "model_path, settings):"))

    job = dlm("check", "m.onnx", "--engine", "mine.py", "--precision", "fp16", "--format", "json", *QUICK).job

    assert job["status"] == "inconclusive"
    assert "the engine did not convert the model" in job["reason"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("acme.engines", "does not name an external engine"), ("a.py:", "file.py:Class"), ("migrafx", "'migraphx'")],
)
def test_a_name_of_no_known_form_is_refused(dlm, name, message):
    suite = dlm.write("models.yaml", json.dumps({"models": [{"name": "m", "onnx": "m.onnx", "engine": name}]}))

    with pytest.raises(SuiteError, match=message):
        load_suite(str(suite))


def answer_of(folder, source, name="mine.py", inputs=None, settings=None, **fields):
    (file := folder / "mine.py").write_text(textwrap.dedent(source))
    engine = {"name": name, "file": str(file) if name.startswith("mine.py") else None, **(settings or {})}
    return ask(folder, dense_model(), inputs or {"x": normal(2, 8)}, engine=engine, **fields)


@pytest.mark.parametrize(
    ("name", "source", "status", "message", "has_traceback"),
    [
        ("acme.engines:Mine", "", "error", "module acme.engines was not found in the release's Python. Install", True),
        ("mine.py", "import acme", "error", "mine.py imports acme, which was not found", True),
        ("mine.py", "\nclass Mine", "error", "(mine.py, line 2). Fix it", True),
        ("mine.py", "raise SystemExit(0)", "error", "importing the engine mine.py raised SystemExit: 0", True),
        ("mine.py:Mien", running("pass"), "error", "has no class Mien. Name one that it has: Mine", False),
        ("mine.py:Mine", LOADS, "error", "has no method `run`. Add", False),
        ("mine.py", LOADS, "error", "defines no class with a method `run`", False),
        ("mine.py", running("pass") + "class Other(Mine): pass", "error", "several engines: Mine, Other", False),
        ("mine.py", "class Mine:\n def run(self, inputs): pass", "error", "`__init__` of the engine mine.py", True),
        ("mine.py", running("pass"), "error", "returned NoneType. Return a dict", False),
        ("mine.py", running("return [object(), object()]"), "error", "the output 'y' of the engine", True),
        ("mine.py", running("return {'z': 1}"), "fail", "gave no output 'y'; it gave 'z'", False),
        ("mine.py", running("return [1]"), "fail", "gave 1 outputs, and the model has 2", False),
        ("mine.py", running("raise NotImplementedError('MatMul')"), "unsupported", "Error: MatMul", True),
        ("mine.py", running("return 1, 2") + "    timed_call = None", "error", "`timed_call` of the engine", True),
    ],
    ids=lambda value: re.sub(r"\W+", "-", str(value))[-20:],
)
def test_each_mistake_has_its_cause(tmp_path, name, source, status, message, has_traceback):
    answer = answer_of(tmp_path, source, name)

    failure = answer.response.failure or answer.response.groups[0].failure
    assert (failure.kind, "Traceback" in answer.log) == (status, has_traceback)
    assert message in failure.message


def test_the_optional_members_are_used(tmp_path):
    source = """
        class Mine:
            def __init__(self, model_path, settings):
                print("threads", settings["threads"], settings["provider_options"])
            def run(self, inputs):
                return inputs["x"] + inputs["x"], inputs["x"].T
            def timed_call(self, inputs):
                return lambda: print("timed")
            def profile(self, inputs):
                return {"Add": 2}
    """
    bits = np.array([[1.5, 3]], ml_dtypes.bfloat16).view(np.uint16)
    settings = {"threads": 3, "provider_options": {"a": "b"}}

    answer = answer_of(
        tmp_path, source, inputs={"x": Bits("bfloat16", bits)}, settings=settings, profile_operators=True
    )

    assert answer.log.splitlines() == ["threads 3 {'a': 'b'}", "timed", "timed", "timed", "timed"]
    assert answer.response.operator_ms == {"Add": 2}
    assert answer.outputs()["y"].bits.view(ml_dtypes.bfloat16).tolist() == [[3, 6]]


def test_settings_that_cannot_reach_the_engine_are_not_ignored_in_silence(tmp_path):
    source = running("return 1, 2")

    assert answer_of(tmp_path, source).response.notes == ("`threads` has no effect on mine.py here",)
    assert "cannot convert" in answer_of(tmp_path, source, settings={"precision": "fp16"}).response.failure.message
