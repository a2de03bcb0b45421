"""The shell steps of docs/ci.md, and a way to run them as a CI service would."""

import os
import re
import subprocess
from pathlib import Path

import yaml

from tests.rigs.command import DLM

MANUAL = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()


def block(title):
    return re.search(rf"```\w+\n(?:#|//) {re.escape(title)}\n(.*?)```", MANUAL, re.DOTALL)[1]


def github_steps():
    steps = yaml.safe_load(block(".github/workflows/nightly.yml"))["jobs"]["benchmark"]["steps"]
    return [step["run"] for step in steps if "run" in step]


def jenkins_steps():
    return re.findall("'''(.*?)'''", block("Jenkinsfile"), re.DOTALL)


def gitlab_steps():
    job = yaml.safe_load(block(".gitlab-ci.yml"))["nightly"]
    return ["\n".join(job["script"]), "\n".join(job["after_script"])]


def start_step(step, folder, build, **variables):
    """Start a step on this machine's own Python, where the recipe names a release of ROCm."""
    environment = {
        **os.environ,
        **dict.fromkeys(("GITHUB_RUN_NUMBER", "BUILD_NUMBER", "CI_PIPELINE_IID", "BUILD"), str(build)),
        "PATH": f"{Path(DLM).parent}:{os.environ['PATH']}",
        "RESULTS": str(folder / "kept results"),
        "GITHUB_STEP_SUMMARY": "step-summary",
        **{name: str(value) for name, value in variables.items()},
    }
    return subprocess.Popen(
        ["sh", "-ec", step.replace("--rocm 6.4", "")],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def run_step(step, folder, build=0, **variables):
    return start_step(step, folder, build, **variables).wait()
