"""A request is stored with its run, and can be written as the command that makes it again."""

import json
import shlex

import msgspec
import pytest

from runner.cli.check import check_request
from runner.cli.main import build_parser
from runner.cli.requests import run_request
from runner.reports.commands import command_of
from runner.runs.planning import plan_new_run
from runner.runs.reselection import select_failed
from runner.specs.request import RunRequest, given_fields
from tests.rigs.models import QUICK, save_model
from tests.rigs.suites import MadProject

EVERY_RUN_OPTION = """
    --models s.yaml --tags a b+c --exclude=-d --set batch=1,4 --no-fast-math --data imagenet=~/x --seed 0
    --rocm 6.0 --image lab/ort:1 --release local --executor docker --device cpu --timeout 1000h --env A=1=2 --env B=
    --secret TOKEN --wrap 'perf stat -o "a b"' --base-image lab/base --wheel-url https://lab/x.whl --build-arg K=v
    -c '{"a": "b c"}' -f c.json --data-config d.json --tools-config t.json --force-mirror-local m --keep-model-dir
    --clean-docker-cache --skip-model-run --disable-skip-gpu-arch --ignore-deprecated --manifest-file b.json
    --gpus 0,2-3 -j 2 --rounds auto --rounds-budget 0.00001 --retries 0 --build-timeout 1h --baseline latest
    --label a=b --results out -l --keep-alive --strict --resume
    --generate --scenario server --profile --recompile
    --cluster slurm --partition p --constraint 'a&b' --account me --sbatch='--qos=high -c 4' --registry r/x --detach
"""
CHECK_LINES = [
    "m.onnx",
    "--onnx m.onnx --fp16 --fill1 --exhaustive_tune --disable-offload-copy --disable-fast-math --target ref",
    "--onnx m.onnx --ort-run --ort-logging --provider cpu --provider-option a=b --session-option c= --fast-math",
    "--tf m.onnx --nchw --output-name a:0 --output-name b --argmax --reference-timeout 1m --inputs m.onnx",
    "m.onnx --batch 4 --dim seq=7 --input-dim x:0:1,3 --input-dim y:batch,2 --range x:0=-1,1e-9 --values y=-1,2",
    """m.onnx --dynamic-batch '{min:1, max:4, optimals:[2]}' --dyn-input-dim @x '[{min:1, max:4}, 3]' --fill z=-0.5""",
    "m.onnx --fill=-1e-9 --samples 2 --seed 5 --tolerance 1e-7 --tolerance 'y={cosine: 0.9, rms: 1e-8}' --atol 0",
    "m.onnx --engine onnx-mlir --compile-arg=-O2 --optimization off --threads 2 --max-cpu-share 0 --int8",
    "m.onnx --calibration-table m.onnx --reference-model m.onnx --test-data . --warmup 0 --iterations 3 --duration 2s",
    "m.onnx --golden . --save-golden kept --engine mine.py:Mine --release local --rounds 2",
    "m.onnx --layers on --edge-cases off --custom-ops m.onnx --custom-ops mine.py",
    "m.onnx --generate --prompt-tokens 3 --new-tokens 4 --prompt='- a: b ' --tokenizer mine.py --with-past m.onnx",
    "m.onnx --max-kl 0 --profile --scenario '{kind: server, rate: 1e-3, official: on}' --latency-bound 0.5ms",
    "m.onnx --recompile",
    "m.onnx --scenario '{kind: MultiStream, samples_per_query: 2, duration: 1m}'",
]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").touch()
    (tmp_path / "mine.py").touch()


def parsed(command, *words):
    options = build_parser([command]).parse_args([command, *words])
    return run_request(options) if command == "run" else check_request(options)


def stored_plan(folder):
    (plan,) = folder.glob("dlm-results/*/plan.json")
    return plan.read_text()


def test_every_option_of_run_is_in_the_request_or_is_about_output():
    options = vars(build_parser(["run"]).parse_args(["run"]))
    groups = [group for group in msgspec.structs.astuple(RunRequest()) if group is not None]

    left_out = set(options) - {name for group in groups for name in group.__struct_fields__}

    of_argparse, refused = {"command", "main", "parser"}, {"manifest_output", "summary_output"}
    assert left_out - of_argparse - refused == {"format", "output", "output_formats", "dry_run", "always_so"}


def test_the_command_of_a_run_request_asks_for_the_same(tmp_path):
    request = parsed("run", *shlex.split(EVERY_RUN_OPTION))
    groups = [group for group in msgspec.structs.astuple(request) if group is not None]

    assert {name for group in groups for name in set(group.__struct_fields__) - set(given_fields(group))} == {
        "rerun_failed",
        "rerun_undecided",
    }
    assert parsed(*command_of(request, str(tmp_path))[1:]) == request
    assert msgspec.json.decode(msgspec.json.encode(request), type=RunRequest) == request


@pytest.mark.parametrize("line", CHECK_LINES)
def test_the_command_of_a_check_request_asks_for_the_same(line, tmp_path):
    request = parsed("check", *shlex.split(line))

    assert parsed(*command_of(request, str(tmp_path))[1:]) == request
    assert msgspec.json.decode(msgspec.json.encode(request), type=RunRequest) == request


def test_those_check_lines_use_every_option():
    """So a new option of `dlm check` cannot be left out of the command that repeats a job."""
    parser = build_parser(["check"])
    defaults = vars(parser.parse_args(["check"]))
    given = [vars(parser.parse_args(["check", *shlex.split(line)])) for line in CHECK_LINES]
    of_run = set(vars(build_parser(["run"]).parse_args(["run"]))) - {"seed", "fast_math"}

    unused = {name for name in defaults.keys() - of_run if all(one[name] == defaults[name] for one in given)}

    same_as_others, no_effect_on_jobs = {"fill0", "rtol"}, {"split_single_dyn_dim", "show_test_data", "verbose"}
    assert unused == same_as_others | no_effect_on_jobs


def test_the_stored_request_holds_no_secret(dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, exit_code_only: on, secrets: [KEY]}]")
    dlm.write("s.sh", '[ "$KEY $TOKEN" = "from-env-1 typed-2" ]')

    job = dlm(
        *("run", "--env", "KEY=from-env-1", "--secret", "TOKEN=typed-2", "--env", "URL=https://me:word-3@lab/"),
        *("--label", "note=with typed-2", "--format", "json"),
    ).job

    request = json.dumps(json.loads(stored_plan(dlm.folder))["request"])
    assert job["status"] == "pass"
    assert [secret for secret in ("from-env-1", "typed-2", "word-3") if secret in request] == []
    assert job["repeat"] == "dlm run --tags m --env 'URL=https://me:***@lab/' --secret TOKEN --secret KEY"


def test_a_secret_that_is_also_a_choice_leaves_the_plan_readable(dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, exit_code_only: on}]")
    dlm.write("s.sh", "true")

    assert dlm("run", "--device", "cpu", "--secret", "A=cpu").status == 0
    assert dlm("report").status == 0


def test_the_repeat_command_keeps_what_changes_the_job_and_drops_the_rest(dlm):
    dlm.write("s.yaml", "models: [{name: m, script: s.sh, tags: [t], matrix: {n: [1, 2]}}]")
    dlm.write("s.sh", "echo performance: 1 fps")

    typed = "run --models s.yaml -t t --set n=2,3 --fast-math --rounds 2 --label a=b --timeout 1m --wrap 'env X=1'"
    jobs = dlm(*shlex.split(typed), "--format", "json").jobs

    assert jobs[1]["repeat"] == (
        "dlm run --tags m --set n=3 --set fast_math=on --models s.yaml --timeout 60 --wrap 'env X=1'"
    )


def test_a_check_of_a_folder_repeats_one_model_and_saves_nothing_again(dlm):
    for name in ("a", "b"):
        save_model(dlm.folder / f"models/{name}.onnx", "(float[N,2] x) => (float[N,2] y) { y = Relu(x) }")

    first, _ = dlm("check", "models", "--batch", 3, *QUICK, "--format", "json").jobs
    saved = dlm("check", "models/a.onnx", "--save-golden", "kept", *QUICK, "--format", "json").job

    assert first["repeat"] == "dlm check ./models/a.onnx --batch 3 --warmup 0 --iterations 1"
    assert dlm(*shlex.split(first["repeat"])[1:], "--format", "json").job["spec"] == first["spec"]
    assert saved["repeat"] == "dlm check ./models/a.onnx --warmup 0 --iterations 1"


def test_a_rerun_of_a_check_is_still_a_check(dlm):
    save_model(dlm.folder / "m.onnx", "(float[2] x) => (float[2] y) { y = acme.Unknown(x) }")
    first = dlm("check", "m.onnx", "--env", "A=1", *QUICK, "--format", "json").job

    again = dlm("run", "--rerun-failed", "--format", "json").job

    assert first["status"] != "pass"
    assert (again["status"], again["spec"], again["repeat"]) == (first["status"], first["spec"], first["repeat"])


def test_reruns_add_up_their_options_and_work_from_another_folder(dlm):
    dlm.write("suite/models.yaml", "models: [{name: m, script: s.sh, exit_code_only: on}, {name: other, script: x}]")
    dlm.write("suite/s.sh", '[ "$A$B$C" = 123 ]')
    dlm.write("suite/data/file", "")
    rerun = ("run", "--rerun-failed", "--results", "suite/dlm-results", "--format", "json")

    dlm("run", "--tags", "m", "--env", "A=1", "--data", "imagenet=data", cwd=dlm.folder / "suite")
    second = dlm(*rerun, "--env", "B=2").job
    third = dlm(*rerun, "--env", "C=3").job

    assert (second["status"], third["status"]) == ("fail", "pass")
    assert dlm(*shlex.split(third["repeat"])[1:], "--format", "json").job["status"] == "pass"


def test_nothing_reads_the_stored_words_of_a_new_plan(dlm):
    dlm.write("s.yaml", "models: [{name: m, script: s.sh, exit_code_only: on}]")
    dlm.write("s.sh", '[ -e "$DLM_SUITE/fixed" ] && [ "$A" = 1 ]')
    dlm("run", "--models", "s.yaml", "--env", "A=1")
    (path,) = dlm.folder.glob("dlm-results/*/plan.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"command": ["nonsense"]}))
    dlm.write("fixed", "")

    assert dlm("report", "--format", "json").job["repeat"] == "dlm run --tags m --models s.yaml --env A=1"
    assert dlm("run", "--rerun-failed", "--format", "json").job["status"] == "pass"


def test_a_rerun_from_another_folder_finds_the_engine_of_set(dlm):
    save_model(dlm.folder / "suite/m.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }")
    dlm.write("suite/models.yaml", "models: [{name: m, onnx: m.onnx, warmup: 0, iterations: 1}]")
    engine = "class E:\n    def __init__(self, path): pass\n    def run(self, inputs): return [inputs['x']{}]"
    dlm.write("suite/mine.py", engine.format(""))
    dlm("run", "--set", "engine=mine.py,ort", cwd=dlm.folder / "suite")
    dlm.write("suite/mine.py", engine.format(".clip(0)"))

    job = dlm("run", "--rerun-failed", "--results", "suite/dlm-results", "--format", "json").job

    assert (job["status"], job["software"]["engine"]) == ("pass", "mine.py:E")


def test_a_rerun_reads_a_mad_context_again_and_keeps_its_mirror(tmp_path, monkeypatch):
    project = MadProject(tmp_path)
    project.add("m")
    project.write("context.json", {"MAD_CONTAINER_IMAGE": "lab/typo", "docker_gpus": "1"})
    request = parsed("run", "-f", "context.json", "--force-mirror-local", "mirror")
    plan = plan_new_run(request, ()).plan
    project.write("context.json", {"MAD_CONTAINER_IMAGE": "lab/right"})
    monkeypatch.chdir(tmp_path / "docker")

    again = select_failed(plan, plan.jobs, RunRequest())

    assert (plan.request, plan.schedule.gpu_indexes) == (request, (1,))
    assert [job.release.image for job in again.jobs] == ["lab/right"]
    assert again.request.mad.force_mirror_local == str(tmp_path / "mirror")


def test_the_repeat_command_of_a_value_that_set_cannot_spell_still_runs_the_job(dlm):
    dlm.write("models.yaml", """models: [{name: m, script: s.sh, matrix: {list: ["a,b", ""]}}]""")
    dlm.write("s.sh", "echo performance: 1 fps")

    for job in dlm("run", "--format", "json").jobs:
        again = dlm(*shlex.split(job["repeat"])[1:], "--dry-run", "--format", "json")
        assert job["id"] in [one["id"] for one in again.jobs]
