"""A secret is put into every option and key, and found in no file or output. The job still gets it."""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.cli.main import build_parser, main
from runner.runs.given_secrets import without_secrets
from runner.specs.request import MadOptions, RunRequest
from runner.support import secrets, stopping
from runner.support.credentials import is_credential
from runner.support.secret_references import revealed
from tests.rigs.models import save_model, weights

FORMATS = ("r.json", "r.html", "r.xml", "r.md", "r.csv", "perf.csv")
SKIPPED = "models: [{name: m, script: s.sh, skip: not today}]"
# These name a place on disk, which then has the secret for its name, or would reach for a cluster.
PLACES = {"--results", "--output", "--cluster"}


def drawn_secret(seed):
    """It has a head and a tail of its own, so that a half which survives a cut or a quoting is found."""
    draw = random.Random(seed)
    head, tail = ("".join(draw.choices("qwxzjk23479", k=10)) for _ in range(2))
    return f"x{head}{draw.choice(['_', '-', '.', '/', '&', '<', chr(34), chr(39)])}{tail}", (head, tail)


def leaks(folder, halves, *, given=()):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name not in given]
    names = [str(path) for path in files if any(half in str(path) for half in halves)]
    return names + [str(path) for path in files if any(half.encode() in path.read_bytes() for half in halves)]


@pytest.fixture
def in_process(tmp_path, monkeypatch, capfdbinary, empty_cache):
    """Run the command without starting Python again, and keep what it printed in a file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopping, "catch_signals", lambda: None)

    def run(*words):
        with secrets.scope():
            try:
                status = main(list(words))
            except SystemExit as error:
                status = error.code
        with open("printed", "ab") as file:
            file.write(b"".join(capfdbinary.readouterr()))
        return status

    return run


def places_in(value, path=()):
    """Yield the way to each key and each value of a document."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield from places_in(member, (*path, key))
        if isinstance(key, str):
            yield (*path, key), "key"
    if not isinstance(value, dict | list):
        yield path, "value"


def test_in_every_key_of_a_suite(tmp_path, in_process, monkeypatch):
    text = Path(__file__).parents[1].joinpath("suite/every_key.yaml").read_text()
    suite = yaml.load(text, yaml.BaseLoader)
    for entry in suite["models"]:
        entry["skip"] = "not today"  # so that nothing is fetched or built
    found, stored = [], 0
    for seed, ((*way, last), part) in enumerate(places_in(suite)):
        secret, halves = drawn_secret(seed)
        monkeypatch.setenv("DLM_TEST_KEY", secret)
        changed = holder = json.loads(json.dumps(suite))
        for step in way:
            holder = holder[step]
        if part == "key":
            holder[secret] = holder.pop(last)
        else:
            holder[last] += secret
        Path("models.yaml").write_text(json.dumps(changed))

        options = ("--tags", "all", "--release", "local", "--secret", "DLM_TEST_KEY")
        stored += in_process("run", *options, "-o", "r.json", "-o", FORMATS[1 + seed % 5]) == 0

        found += [(way, last, part, file) for file in leaks(tmp_path, halves, given=["models.yaml"])]
        shutil.rmtree("dlm-results", ignore_errors=True)
        Path("printed").unlink()
    assert not found, "\n".join(map(str, found))
    assert stored > 60


def test_in_every_option_of_a_run(tmp_path, in_process, monkeypatch):
    Path("models.yaml").write_text(SKIPPED)
    parser = build_parser(["run"]).parse_args(["run"]).parser
    options = [max(action.option_strings, key=len) for action in parser._actions if action.nargs != 0]
    found, stored = [], 0
    for seed, option in enumerate(sorted(set(options) - PLACES)):
        secret, halves = drawn_secret(seed)
        monkeypatch.setenv("LAB_API_KEY", secret)
        for form in ("{}", "NAME=a{}b", "{}=1", "https://me:{}@lab.example/a"):
            value = shlex.quote(form.format(secret)) if option == "--wrap" else form.format(secret)
            stored += in_process("run", option, value, "-o", "r.json", "-o", FORMATS[1 + seed % 5]) == 0
            in_process("run", option, value, "--dry-run", "--format", "json")
            found += [(option, form, file) for file in leaks(tmp_path, halves)]
            shutil.rmtree("dlm-results", ignore_errors=True)
            Path("printed").unlink()
    assert not found, "\n".join(map(str, found))
    assert stored > 20


JOB = """
exec > >(tee run.log) 2>&1
set -x
echo "error: $URL $1 $WRAPPED $DLM_POINT $OWN_PASSWORD"
printf %s "$URL $1 $WRAPPED $DLM_POINT $OWN_PASSWORD" | md5sum >got
echo "performance: 1 fps"; exit 1
"""


def test_a_job_gets_its_secrets_again_after_a_resume_a_rerun_and_a_repeat(dlm, release, empty_cache):
    (secret, halves), (own, own_halves) = drawn_secret(1), drawn_secret(2)
    entry = {"name": "m", "script": "s.sh", "args": [f"--key={secret}"], "env": {"OWN_PASSWORD": own}}
    other = {"name": "other", "script": "s.sh", "secrets": ["KEY"]}
    dlm.write("models.yaml", json.dumps({"models": [entry, other]}))
    dlm.write("s.sh", JOB)
    given = ("--tags", "m", "--env", f"URL=https://ci:{secret}@lab/", "--set", f"point=a{secret}")
    given += ("--wrap", shlex.join(["env", f"WRAPPED={secret}"]), "--label", f"note={secret}", *release)

    def got(*words):
        result = dlm(*words, "--format", "json", env={"KEY": secret})
        dlm.write("printed" + os.urandom(2).hex(), result.stdout + result.stderr)
        return result.job, Path(result.job["log"]).with_name("out").joinpath("got").read_text()

    first, expected = got("run", *given)
    shutil.rmtree(Path(first["log"]).parent)
    lacking = dlm("run", "--resume", "latest")
    resumed, after_resume = got("run", "--resume", "latest")
    _, after_rerun = got("run", "--rerun-failed", "latest")
    _, after_repeat = got(*shlex.split(first["repeat"])[1:])
    dlm("report", *(word for name in FORMATS for word in ("-o", name)))
    dlm("accept", "--reason", f"known: {secret}", env={"KEY": secret})

    assert (lacking.status, "the secret KEY has no value" in lacking.stderr) == (2, True)
    assert after_resume == after_rerun == after_repeat == expected
    assert "a secret was masked in out/run.log" in resumed["notes"]
    assert leaks(dlm.folder, (*halves, *own_halves), given=["models.yaml"]) == []


def test_an_engine_s_option_and_its_reproducer(dlm, empty_cache):
    secret, halves = drawn_secret(3)
    save_model(dlm.folder / "m.onnx", "(float[2,4] x) => (float[2,4] y) { y = MatMul(x, w) }", w=weights(4, 4))
    entry = {"name": "m", "onnx": "m.onnx", "session_options": {"lab.key": secret}, "tolerance": 0, "iterations": 1}
    entry |= {"limits": {"latency_p50": {"max": 0}}, "wrap": []}
    suite = {"releases": {"own": {"python": sys.executable, "env": {"A": secret}}}, "models": [entry]}
    dlm.write("models.yaml", json.dumps(suite))

    job = dlm("run", "--release", "own", "--format", "json", env={"HF_TOKEN": secret}).job
    dlm.write("printed", dlm("explain", "--budget", "5", env={"HF_TOKEN": secret}).stdout + json.dumps(job))

    assert job["status"] == "fail"
    assert leaks(dlm.folder, halves, given=["models.yaml"]) == []


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *(
            (name, "hunter2", True)
            for name in ("HF_TOKEN", "MAD_SECRET_X", "db_password", "PGPASSWORD", "OPENAI_API_KEY")
        ),
        ("pad_token", "eos_token", False),
        ("TOKENIZER", "bert-base", False),
        ("MAX_TOKEN", "128000", False),
        ("EOS_TOKEN", "<|endoftext|>", False),
        ("POSTGRES_PASSWORD", "test", False),
        ("MINIO_ROOT_PASSWORD", "minioadmin", False),
    ],
)
def test_a_plain_credential_needs_no_declaring(name, value, is_secret):
    assert is_credential(name, value) == is_secret


def test_each_entry_gets_its_own_value_back_though_the_suite_has_grown(dlm):
    def entry(name):
        env = {"API_TOKEN": f"token-of-{name}", "URL": f"https://me:word-of-{name}@lab/"}
        args = [f"--api-key=key&of,{name}-1"]
        return {"name": name, "script": "s.sh", "env": env, "args": args, "matrix": {"db": ["pg://me:word-of-db@lab"]}}

    dlm.write(
        "s.sh",
        'm=$DLM_MODEL; [ "$API_TOKEN $URL $1" = "token-of-$m https://me:word-of-$m@lab/ --api-key=key&of,$m-1" ]',
    )
    suite = {"defaults": {"exit_code_only": True}, "models": [entry("a"), entry("b")]}
    dlm.write("models.yaml", json.dumps(suite))
    dlm("run")
    shutil.rmtree(next(dlm.folder.glob("dlm-results/*/jobs")))
    suite["models"].insert(0, entry("new"))
    dlm.write("models.yaml", json.dumps(suite))

    assert dlm("run", "--resume", "latest", "--format", "json").statuses == {"a": "pass", "b": "pass"}
    assert leaks(dlm.folder, ("word-of", "token-of", "of,"), given=["models.yaml", "s.sh"]) == []


def test_a_typed_credential_is_not_replaced_by_the_environment_s(dlm):
    dlm.write("s.sh", "exit 1")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    env = {"API_TOKEN": "in-shell-1", "GCP_SECRET": '{\n "key": "multi-line-2"\n}'}
    job = dlm("run", "--env", "API_TOKEN=typed-3", "--env", "C={}", "--format", "json", env=env).job

    again = dlm("run", "--rerun-failed", env=env)

    assert (again.status, "API_TOKEN has no value" in again.stderr, "'C={}'" in job["repeat"]) == (2, True, True)


def test_a_mad_context_is_stored_so_that_a_rerun_gets_it_back(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", 'quoted"token-1')
    context = json.dumps({"docker_env_vars": {"HEADER": 'Bearer quoted"token-1'}})
    request = RunRequest(mad=MadOptions(additional_context=context))
    with secrets.scope():
        secrets.watch_environment()
        stored = without_secrets(request)
        assert ("token-1" in stored.mad.additional_context, revealed(stored)) == (False, request)


def test_a_prepare_step_leaves_no_secret_in_the_cache(dlm, empty_cache):
    secret, halves = drawn_secret(4)
    dlm.write("step.sh", 'echo "$HF_TOKEN" >step.log; echo data >data.txt')
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, files: {DATA: {prepare: step.sh, output: data.txt}}}]")

    assert dlm("run", env={"HF_TOKEN": secret}).status == 0
    assert (len(list(empty_cache.rglob("step.log"))), leaks(dlm.folder, halves)) == (1, [])


def test_a_job_s_data_is_left_alone_and_named(dlm):
    dlm.write("s.sh", "env >env.txt; echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")

    job = dlm("run", "--format", "json", env={"HF_TOKEN": "hf_madeUp123"}).job

    assert "hf_madeUp123" in Path(job["log"]).with_name("out").joinpath("env.txt").read_text()
    assert job["notes"][0].startswith("out/env.txt holds a secret")


@pytest.mark.parametrize(
    ("argument", "stored"),
    [
        ("--api-key=sk_MadeUp123", "--api-key=***{api_key}"),
        ("docker://pytorch:2.1@sha256:abcd", "docker://pytorch:2.1@sha256:abcd"),
    ],
)
def test_an_argument_as_the_plan_holds_it(dlm, argument, stored):
    dlm.write("models.yaml", f"models: [{{name: m, script: s.sh, skip: no time, args: ['{argument}']}}]")
    assert dlm("run", "--format", "json").job["spec"]["work"]["args"] == [stored]


def test_a_very_deep_folder_costs_the_job_no_row(dlm):
    dlm.write("s.sh", 'mkdir -p "$(printf "d/%.0s" $(seq 1100))"; echo "$HF_TOKEN" >a.log; echo performance: 1 fps')
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    try:
        job = dlm("run", "--format", "json", env={"HF_TOKEN": "hf_madeUp123"}).job
    finally:
        subprocess.run(["rm", "-rf", dlm.folder / "dlm-results"], check=True)  # too deep for pytest's own clean-up

    assert (job["status"], job["notes"]) == ("pass", ["a secret was masked in out/a.log"])
