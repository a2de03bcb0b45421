"""From entries and options to jobs."""

import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UsageError
from runner.releases.table import find_release
from runner.runs.selection import jobs_without_suite
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.suite.jobs import job_id, on_release, with_setting
from runner.suite.loading import load_suite
from runner.support import secrets
from tests.rigs.gpus import GpuHost
from tests.rigs.suites import jobs_of, planned, request_of

TAGGED = """
    default_tags: [smoke]
    models:
      - {name: a, script: s, tags: [smoke, int8]}
      - {name: b, script: s, tags: [smoke]}
      - {name: c, script: s, tags: [int8]}
      - {name: "c++, or: not", script: s}
"""
TOGGLED = """
    toggles:
      mlir: {on: {NO_MLIR: 0, EXTRA: 1}, off: {NO_MLIR: 1}}
      gemm: {rocblas: {GEMM: a}, hipblaslt: {GEMM: b}}
    models:
      - {name: model, onnx: m, env: {KEPT: 1}, dims: {length: 8}, matrix: {mlir: [1, off]}}
      - {name: other, onnx: m}
      - {name: script, script: s, matrix: {mode: [off, fast]}}
"""


@pytest.mark.parametrize(
    ("argv", "names"),
    [
        ("", "a b"),
        ("--tags int8", "a c"),
        ("--tags c,b", "b c"),
        ("--tags c b", "b c"),
        ("--tags c --tags b -t b", "b c"),
        ("--tags int8+smoke", "a"),
        ("--tags int8+smoke,c", "a c"),
        ("--tags smoke int8 --exclude int8+smoke", "b c"),
        ("--exclude a", "b"),
    ],
)
def test_selection(argv, names):
    assert [job.model for job in jobs_of(TAGGED, *argv.split())] == names.split()


def test_a_name_is_one_term_whatever_it_holds():
    assert [job.model for job in jobs_of(TAGGED, "--tags", "c++, or: not")] == ["c++, or: not"]
    assert len(planned("--tags", "all")) == 4


def test_a_name_is_found_however_its_accents_are_written():
    name = "cafe\u0301 \U0001f469\u200d\U0001f3a8"
    assert jobs_of(f"models: [{{name: {name}, script: s}}]", "--tags", "caf\xe9" + name[5:])[0].model == name


def test_the_run_says_when_default_tags_chose(capsys):
    jobs_of(TAGGED)
    assert "2 of 4 entries by the suite's default_tags: smoke" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ("--tags smoke,itn8", "no entry has the name or tag 'itn8'. Did you mean 'int8'?"),
        ("--tags b+int8", "no entry has all the tags of 'b+int8'"),
        ("--tags ,", "--tags names nothing"),
        ("--exclude smok", "Did you mean 'smoke'?"),
        ("--exclude smoke", "leaves nothing to run"),
        ("--tags a:bs=1", "Use --set"),
        ("--release rcom-6.0", "Did you mean 'rocm-6.0'?"),
        ("--rocm 6.10", "there is no release 'rocm-6.10'"),
        ("--base-image x", "no chosen release is built"),
        ("--data imagenat=.", "Did you mean 'imagenet'?"),
        ("--data imagenet=nowhere", "there is no file or folder 'nowhere'"),
        ("--set n=", "the value is empty"),
        ("--fast-math --set fast_math=off", "Give one of them"),
        ("--keep-model-dir", "is for MAD models"),
        ("--models model.yaml", "Did you mean 'models.yaml'?"),
    ],
)
def test_bad_options(argv, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        jobs_of(TAGGED, *argv.split())


def test_jobs_come_by_model_then_variant_then_release_in_the_order_given():
    text = "models: [{name: m, onnx: m, matrix: {batch: [4, 1], fast_math: [off, on]}}, {name: s, script: s}]"
    jobs = jobs_of(text, "--rocm", "6.1", "--image", "lab/x:1", "--release", "ort-1.20.1,rocm-6.1")
    assert [job.release.name for job in jobs] == ["rocm-6.1", "lab/x:1", "ort-1.20.1"] * 5
    points = [(4, False), (4, True), (1, False), (1, True)]
    assert [(job.work.dims["batch"], job.fast_math) for job in jobs[:12:3]] == points
    assert [job.variant for job in jobs[::3]] == [{"batch": b, "fast_math": f} for b, f in points] + [{}]
    assert len({job.id for job in jobs}) == 15


@pytest.mark.parametrize(
    ("keys", "argv", "where"),
    [
        ("", "", ("local", None, 0)),
        ("", "--rocm 6.0", ("docker", "amd", 1)),
        ("gpus: all", "--rocm 6.0", ("docker", "amd", "all")),
        ("gpus: 0", "--rocm 6.0", ("docker", None, 0)),
        ("gpus: 2", "--rocm 6.0 --device cpu", ("docker", None, 0)),
        ("", "--release cuda", ("docker", "nvidia", 1)),
        ("", "--image x", ("docker", None, 0)),
        ("gpus: 2", "--image x --device gpu", ("docker", "amd", 2)),
        ("", "--release ort-1.20.1", ("local", None, 0)),
        ("", "--release ort-1.20.1 --executor docker", ("docker", None, 0)),
    ],
)
def test_where_a_job_runs(keys, argv, where, tmp_path, monkeypatch):
    monkeypatch.setenv("DLM_HOST_ROOT", str(GpuHost(tmp_path / "host", 2).root))
    (job,) = jobs_of(f"models: [{{name: m, script: s, {keys}}}]", *argv.split())
    assert (job.executor, job.vendor, job.gpus) == where


def test_requires():
    text = "models: [{name: m, script: s, requires: [migraphx, gpu]}]"
    assert [job.skip_reason for job in jobs_of(text, "--rocm", "6.0", "--release", "local")] == [
        "",
        "requires migraphx, gpu, which local does not provide",
    ]
    assert "requires gpu" in planned("--rocm", "6.0", "--device", "cpu")[0].skip_reason


def test_the_timeout_comes_from_the_option_then_the_model_then_the_defaults():
    text = "defaults: {timeout: 1m}\nmodels: [{name: a, script: s, timeout: 5}, {name: b, script: s}]"
    assert [job.timeout_s for job in jobs_of(text)] == [5, 60]
    assert [job.timeout_s for job in planned("--timeout", "0")] == [0, 0]
    assert [job.timeout_s for job in planned("--timeout", "-1")] == [5, 60]


def test_a_scripts_matrix_keeps_what_was_typed():
    matrix = "{v: [6.10, 010, 1e-3, 0.5, 7, '8'], language: [no, en], tuned: [no, on]}"
    jobs = jobs_of(f"models: [{{name: m, script: s, matrix: {matrix}}}]")
    assert [job.variant["v"] for job in jobs[::4]] == ["6.10", "010", 0.001, 0.5, 7, "8"]
    assert [(job.variant["language"], job.variant["tuned"]) for job in jobs[:3]] == [
        ("no", False),
        ("no", True),
        ("en", False),
    ]
    assert planned("--set", "v=8", "--set", "language=no", "--set", "tuned=1")[0].id == jobs[-3].id


def test_model_settings_reach_the_spec():
    settings = ["engine=ort", "provider=cuda", "precision=fp16", "optimisation=off", "threads=2", "seed=5", "height=32"]
    (job,) = jobs_of("models: [{name: m, onnx: m}]", *(f"--set={one}" for one in settings), "--fast-math")
    engine = job.work.engine
    assert (engine.name, engine.provider, engine.precision) == ("ort", "CUDAExecutionProvider", "fp16")
    assert (engine.optimization, engine.threads, job.work.seed, job.work.dims) == ("off", 2, 5, {"height": 32})
    assert job.fast_math is job.variant["fast_math"] is True


def test_setting_the_batch_replaces_a_dynamic_one():
    text = "models: [{name: a, onnx: m, dynamic_batch: 1-4}, {name: b, onnx: m, inputs: {x: [{min: 1, max: 4}, 3]}}]"
    a, b = jobs_of(text, "--set", "batch=2")
    assert (a.work.dynamic_batch, a.work.dims, b.work.inputs["x"].shape) == (None, {"batch": 2}, ("batch", 3))


def test_toggles_set_the_environment():
    on, off = jobs_of(TOGGLED, "--tags", "model", "--set", "gemm=hipblaslt")
    assert (on.variant, on.env) == (
        {"mlir": True, "gemm": "hipblaslt"},
        {"KEPT": "1", "NO_MLIR": "0", "EXTRA": "1", "GEMM": "b"},
    )
    assert off.env == {"KEPT": "1", "NO_MLIR": "1", "GEMM": "b"}
    with pytest.raises(UsageError, match="--env NO_MLIR contradicts the toggle 'mlir'"):
        planned("--env", "NO_MLIR=1")


def test_a_key_that_one_entry_declares_does_not_label_the_models_that_lack_it():
    jobs = jobs_of(TOGGLED, "--set", "mode=off", "--set", "length=4", "--set", "mlir=on")
    assert [job.variant for job in jobs] == [
        {"mlir": True, "length": 4},
        {"mlir": True},
        {"mode": "off", "length": 4, "mlir": True},
    ]
    with pytest.raises(UsageError, match="--set mode: 'mode' can have no effect on a model"):
        planned("--tags", "other", "--set", "mode=off")


def test_a_default_matrix_reaches_only_the_entries_that_it_fits():
    jobs = jobs_of("""
        defaults: {matrix: {batch: [1, 2], mode: [a]}}
        models: [{name: m, onnx: m}, {name: fixed, onnx: m, batch: 8}, {name: s, script: s, matrix: {batch: 3}}]
    """)
    assert [job.variant for job in jobs] == [{"batch": 1}, {"batch": 2}, {}, {"batch": 3, "mode": "a"}]


def test_with_setting_gives_the_job_that_planning_would():
    on, off = jobs_of(TOGGLED, "--tags", "model")
    toggles = load_suite(None).toggles
    assert with_setting(on, "mlir", False, toggles) == off
    assert with_setting(on, "optimization", "off", toggles) == planned("--set", "optimization=off")[0]


def test_on_release_gives_the_job_that_planning_would():
    text = "models: [{name: m, script: s, requires: migraphx}]"
    for flags in ([], ["--device", "cpu"]):
        old, new = jobs_of(text, "--rocm", "6.0,6.1", *flags)
        assert on_release(old, new.release) == new
    local, rocm = planned("--release", "local", "--rocm", "6.0")
    assert (on_release(local, rocm.release), on_release(rocm, local.release)) == (rocm, local)


def test_build_options_change_only_the_releases_that_are_built(tmp_path):
    argv = ["--rocm=6.0", "--image=x", "--base-image=rc", "--wheel-url=w.whl", "--build-arg=KEY=hush-1", "--secret=KEY"]
    built, pulled = (job.release for job in jobs_of("models: [{name: m, script: s}]", *argv))
    assert built.args == find_release("rocm-6.0", {}).args | {"BASE_IMAGE": "rc", "WHEEL_URL": f"{tmp_path}/w.whl"}
    assert (built.secret_args, secrets.value_of("KEY"), pulled.args) == (("KEY",), "hush-1", {})


def test_no_secret_value_reaches_a_job_or_a_release():
    jobs = jobs_of(
        """
        defaults: {env: {A: hush-a, PLAIN: 1}}
        releases: {r: {dockerfile: D, args: {B: hush-b}, secret_args: B}}
        models:
          - {name: marks, script: s, secrets: [A, C], env: {C: hush-old, E: hush-e}}
          - {name: inherits, script: s}
        """,
        *("--release", "r", "--env", "C=hush-c", "--secret", "D=hush-d", "--secret", "E"),
    )
    assert b"hush" not in msgspec.json.encode([jobs, load_suite(None).releases])
    assert [set(job.secrets) for job in jobs] == [set("ACDE")] * 2
    assert [secrets.value_of(name) for name in "ABCDE"] == [f"hush-{name}" for name in "abcde"]
    assert jobs[1].env == {"PLAIN": "1"}


def test_a_secret_that_a_release_holds_in_the_open_is_refused():
    with pytest.raises(UsageError, match="secret_args"):
        jobs_of("releases: {r: {dockerfile: D, args: {K: v}}}\nmodels: [{name: m, script: s}]", "--secret", "K")


def test_jobs_without_a_suite_take_the_release_options():
    request = request_of("--rocm", "6.0", "--release", "local", "--timeout", "5", "--env", "A=1", "--wrap", "perf stat")
    rocm, local = jobs_without_suite("m", ModelSpec(PathSource("/m")), request.releases, fast_math=True)
    assert (rocm.vendor, rocm.gpus, local.gpus, rocm.id) == ("amd", 1, 0, job_id("m", "rocm-6.0", {}))
    assert (local.timeout_s, local.env, local.wrapper, local.fast_math) == (5, {"A": "1"}, ("perf", "stat"), True)


def test_job_ids_never_change():
    assert (
        job_id("resnet50", "rocm-6.0", {"fast_math": False, "batch": 1})
        == "resnet50_batch-1_fast_math-off_rocm-6.0-f02842c7e8"
    )


IDENTITIES = st.tuples(st.text(), st.text(), st.dictionaries(st.text(max_size=3), st.text(max_size=3), max_size=2))


@given(IDENTITIES, IDENTITIES)
def test_job_ids_are_distinct_and_safe_as_folder_names(first, second):
    assert re.fullmatch(r"\w[\w.-]{0,120}", job_id(*first), re.ASCII)
    assert (job_id(*first) == job_id(*second)) == (first == second)
