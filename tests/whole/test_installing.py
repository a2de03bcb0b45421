"""An installed dlm works in any folder, on the oldest and the newest Python."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runner.support.interpreters import interpreters
from tests.rigs.needs import need_program, unavailable

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
EXAMPLE_SUITE = """
releases: {rocm-6.0: {python: env/bin/python}}
models:
  - {name: conv, onnx: {prepare: "dlm:prepare/generate.py", output: conv.onnx}}
  - name: conv-int8
    tags: [int8]
    onnx:
      prepare: dlm:prepare/quantize.py
      args: [$model, --calibration, $samples]
      sources: {model: {model: conv}, samples: {model: conv, output: conv.npz}}
"""


def from_wheel(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, CHECKOUT], check=True)
    return next(folder.glob("dlm-*.whl"))


def from_git(_folder):
    need_program("git")
    if not (CHECKOUT / ".git").exists():
        unavailable("this is no git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize(("minor", "source"), [(10, from_wheel), (13, from_git)])
def test_the_smoke_set_passes_outside_the_checkout(tmp_path, empty_cache, minor, source):
    python = next((found.path for found in interpreters() if found.minor == minor), None)
    python = python or unavailable(f"Python 3.{minor} is not installed")
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", source(tmp_path)], check=True)

    def dlm(*args):
        done = subprocess.run([tmp_path / "env/bin/dlm", *args], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    jobs = json.loads(dlm("run", "--format", "json"))["jobs"]

    assert len(jobs) >= 9
    assert {job["status"] for job in jobs} == {"pass"}
    assert "smoke-gelu" in dlm("report", "--format", "html")
    assert "yolov4" in dlm("list", "--models", "zoo")
    assert "docker run" in dlm("run", "--rocm", "6.0", "--dry-run")

    lines = run_the_python_example_twice(tmp_path)
    assert [line.split()[:2] for line in lines] == [["conv-int8", "True"], ["0"]] * 2


def run_the_python_example_twice(folder):
    """The first example of docs/python.md. The suite's own rocm-6.0 is this Python, since there may be no GPU."""
    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL)[1]
    (folder / "models.yaml").write_text(EXAMPLE_SUITE)
    done = subprocess.run([folder / "env/bin/python", "-c", example * 2], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()
