import os
import subprocess
import sys

import pytest

from runner import __version__
from runner.cli.main import COMMANDS, build_parser
from tests.rigs.command import DLM
from tests.rigs.needs import need_program

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0}


def imported_by(dlm, *args):
    stderr = dlm(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines() if line.startswith("import time:")}


def test_version(dlm):
    assert dlm("--version").stdout == f"dlm {__version__}\n"


def test_help_and_a_run_of_scripts_import_nothing_heavy(dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    heavy = {"numpy", "onnx", "onnxruntime", "docker", "requests", "rich", "jinja2"}

    for_help, for_run = imported_by(dlm, "--help"), imported_by(dlm, "run")

    assert {name for name in for_help if name.startswith("runner")} == {
        "runner",
        "runner.compat",
        "runner.cli",
        "runner.cli.main",
    }
    assert "runner.scheduling.scheduler" in for_run
    assert for_run & heavy == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        build_parser([command]).parse_args([command, "--help"])

    assert capsys.readouterr().out.startswith(f"usage: dlm {command}")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["rnu"], "Did you mean 'run'?"),
        (["run", "--retires", "1"], "Did you mean '--retries'?"),
        (["run", "--use-image", "x"], "Use --image."),
        (["build", "--batch-manifest=x"], "with --tags."),
        (["report", "to-email", "--directory", "x"], "-o report.html"),
        (["run", "--gpus", "3-1"], "0,2-3"),
        (["run", "--rounds", "auto"], "this run has one"),
        (["run", "--detach"], "--cluster slurm"),
        (["run", "--keep-alive"], "--executor docker"),
        (["run", "--baseline", "20260101"], "holds none"),
        (["run", "--results", "/proc/results"], "cannot start a run"),
        (["run", "--env", "A=\udcff"], "UTF-8"),
    ],
)
def test_bad_usage_exits_2_with_a_remedy(dlm, args, words):
    result = dlm(*args)

    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_bash_completes_commands_and_options():
    def completions(*words):
        script = f"""eval "$("$0" completion bash)"; COMP_WORDS=(dlm "$@"); COMP_CWORD={len(words)}
                     $(complete -p dlm | sed 's/.*-F //; s/ .*//') 2>/dev/null; echo "${{COMPREPLY[@]}}" """
        return subprocess.run([need_program("bash"), "-c", script, DLM, *words], capture_output=True, text=True).stdout

    assert completions("expl") == "explain\n"
    assert completions("run", "--rerun-f") == "--rerun-failed\n"


def test_python_m_runner_is_the_same_command():
    done = subprocess.run([sys.executable, "-m", "runner", "--version"], capture_output=True, text=True)

    assert done.stdout == f"dlm {__version__}\n"


def test_text_that_the_locale_cannot_show_is_no_error(dlm):
    dlm.write("models.yaml", "models: [{name: Zoë, script: s.sh}]")

    result = dlm("run", "--dry-run", env=ASCII)

    assert (result.status, "Zo\\xeb" in result.stdout) == (0, True)


def test_two_dashes_are_no_value(dlm):
    result = dlm("run", "--timeout=--")
    assert (result.status, "--timeout cannot have the value '--'" in result.stderr) == (2, True)


def test_a_job_gets_its_names_under_an_ascii_locale(dlm):
    dlm.write("modèle.sh", '[ "$DLM_MODEL $1" = "Zoë 模型" ]')
    dlm.write("models.yaml", "models: [{name: Zoë, script: modèle.sh, args: 模型, exit_code_only: on}]")
    assert dlm("run", "--format", "json", env=ASCII).job["status"] == "pass"


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_costs_no_result(dlm, closed):
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    assert dlm("run", preexec_fn=lambda: os.close(closed)).status == 0
    assert dlm("report", "--format", "json").job["status"] == "pass"


def test_a_full_output_is_an_error_of_one_line(dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    with open("/dev/full", "w") as full:
        result = dlm("list", stdout=full)
    assert (result.status, len(result.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize("command", ["list", "run", "check m.onnx"])
def test_a_latin_1_folder_is_named(dlm, command):
    folder = os.fsdecode(b"caf\xe9")
    dlm.write(f"{folder}/m.onnx", "")
    dlm.write(f"{folder}/models.yaml", "models: [{name: m, onnx: m.onnx}]")
    result = dlm(*command.split(), cwd=dlm.folder / folder)
    assert (result.status, "UTF-8" in result.stderr) == (2, True)


def test_a_model_job_names_a_latin_1_results_folder(dlm):
    folder = dlm.folder / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    result = dlm("run", "--tags", "smoke-conv-fp32", cwd=folder)
    assert (result.status, "is not valid UTF-8" in " ".join(result.stdout.split())) == (1, True)
