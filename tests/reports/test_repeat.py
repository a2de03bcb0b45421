import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runner.reports.repeat import repeat_commands
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.sources import PathSource
from tests.rigs.reports import model_row, run_of


def repeat(typed, earlier=(), **job):
    run = run_of(model_row(job.pop("name", "conv"), **job), command=shlex.split(typed))
    run = replace(run, plan=replace(run.plan, earlier_commands=tuple(tuple(shlex.split(each)) for each in earlier)))
    (command,) = repeat_commands(run).values()
    return command


@pytest.mark.parametrize(
    ("typed", "job", "expected"),
    [
        ("dlm run", {}, "dlm run --tags conv"),
        (
            "dlm run --models s.yaml --tags a b --rocm=5.7 --rocm 6.0 --rounds 10 -or.html --env A=1 --device cpu -l",
            {"release": "rocm-6.0"},
            "dlm run --tags conv --release rocm-6.0 --models s.yaml --env A=1 --device cpu",
        ),
        (
            "dlm run --set batch=1,4 --fast-math",
            {"variant": {"batch": 4, "fast_math": True}},
            "dlm run --tags conv --set batch=4 --set fast_math=on",
        ),
        (
            "dlm run --image lab/ort:1 --rocm 6.0 --base-image lab/base",
            {"release": Release("lab/ort:1", image="lab/ort:1")},
            "dlm run --tags conv --image lab/ort:1",
        ),
        ("dlm run --secret TOKEN=*** --env KEY=***", {}, "dlm run --tags conv --secret TOKEN --secret KEY"),
        (
            "dlm check --format json m.onnx --fp16 --release a --release b",
            {"release": "b"},
            "dlm check m.onnx --fp16 --release b",
        ),
    ],
)
def test_the_typed_command_is_narrowed_to_the_job(typed, job, expected):
    assert repeat(typed, **job) == expected


def test_a_rerun_keeps_the_options_of_the_first_run():
    command = repeat("dlm run --rerun-failed latest --timeout 1h", earlier=["dlm run --models s.yaml --env A=1"])
    assert command == "dlm run --tags conv --models s.yaml --env A=1 --timeout 1h"


@given(st.text(min_size=1).filter(lambda name: "://" not in name))
def test_a_name_stays_one_word(name):
    words = shlex.split(repeat("dlm run", name=name))
    assert words[2:] == ([f"--tags={name}"] if name.startswith("-") else ["--tags", name])


words = st.one_of(
    st.sampled_from(["--tags", "--set", "--env", "--secret", "-o", "--onnx", "--rocm=", "-", ""]), st.text()
)


@given(st.sampled_from(["run", "check", "history"]), st.lists(words, max_size=8))
def test_any_stored_command_gives_a_command_for_each_job(command, typed):
    run = run_of(model_row("a"), model_row("b"), command=("dlm", command, *typed))
    starts = [shlex.split(each)[:2] for each in repeat_commands(run).values()]
    assert starts == [["dlm", "check" if command == "check" else "run"]] * 2


def test_each_command_runs_its_job_and_no_other(dlm):
    dlm.write("suite/a.sh", 'echo "performance: $(( ${DLM_BATCH:-0} + OFFSET )) ms"')
    dlm.write(
        "suite/models.yaml",
        """
        models:
          - {name: int8, script: a.sh, matrix: {batch: [1, 4]}}
          - {name: "-a b, $(c)", script: a.sh, tags: [int8]}
        """,
    )
    jobs = dlm("run", "--models", "suite/models.yaml", "--env", "OFFSET=10", "--format", "json").jobs
    assert len(jobs) == 3
    for job in jobs:
        again = dlm(*shlex.split(job["repeat"])[1:], "--format", "json").job
        assert (again["id"], again["metrics"]) == (job["id"], job["metrics"])


def test_a_check_of_a_folder_is_narrowed_to_one_model():
    def row(name, path, test_data=None):
        made = model_row(name)
        return replace(made, job=replace(made.job, work=ModelSpec(PathSource(path), test_data=test_data)))

    rows = row("abs", "/suite/node/abs/model.onnx", "/suite/node/abs"), row("b", "/models/b.onnx")
    run = run_of(*rows, command=shlex.split("dlm check --fp16 node/ /models/b.onnx --reference-model /models/b.onnx"))
    assert list(repeat_commands(run).values()) == [
        "dlm check ./node/abs --fp16 --reference-model /models/b.onnx",
        "dlm check /models/b.onnx --fp16 --reference-model /models/b.onnx",
    ]


def test_a_command_selects_its_job_whatever_its_values_and_the_other_entries_tags(dlm):
    dlm.write("a.sh", "echo 'performance: 1 fps'")
    dlm.write(
        "models.yaml",
        r"""
        models:
          - {name: int8, script: a.sh, tags: [nightly], matrix: {shape: ["1,3,224", "", " a", '"b"', "c\nd"]}}
          - {name: not selected, script: a.sh, tags: [int8]}
        """,
    )
    jobs = dlm("run", "--tags", "nightly", "--set", "language=no,en", "--format", "json").jobs[::2]
    assert len(jobs) == 5
    for job in jobs:
        assert dlm(*shlex.split(job["repeat"])[1:], "--dry-run", "--format", "json").job["id"] == job["id"]
