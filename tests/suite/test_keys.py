"""What a suite's keys mean, as people type them."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from runner.specs.generation import GenerateSpec
from runner.specs.job import ClusterSpec, ContainerSpec, Job, KnownFailure, Mount
from runner.specs.load import ScenarioSpec
from runner.specs.model import EngineSpec, InputSpec, ModelSpec, SizeRange, TimingSpec, Tolerance
from runner.specs.release import Release
from runner.specs.script import MetricSpec, ScriptSpec
from runner.specs.sources import HubSource, PathSource, PreparedSource, UrlSource
from runner.specs.task import Preprocess, TaskSpec
from runner.suite.keys import json_schema
from runner.suite.loading import load_suite
from runner.support.bundled import bundled
from tests.rigs.suites import jobs_of, planned

CHECKSUM = "0123456789" * 6 + "1e10"
EVERY_KEY = Path(__file__).with_name("every_key.yaml").read_text()


def one_job(keys, *argv):
    (job,) = jobs_of("models:\n  - name: m\n" + "".join(f"    {line}\n" for line in keys.splitlines()), *argv)
    return job


def fields_set_in(value, found):
    if hasattr(value, "__struct_fields__"):
        kind = type(value)
        defaults = dict(zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False))
        for name in kind.__struct_fields__:
            inner = getattr(value, name)
            if inner != defaults.get(name) and inner != {}:
                found.add((kind, name))
            fields_set_in(inner, found)
    elif isinstance(value, (dict, tuple, list)):
        for inner in value.values() if isinstance(value, dict) else value:
            fields_set_in(inner, found)
    return found


def test_every_field_of_every_spec_has_a_key():
    jobs = jobs_of(EVERY_KEY, "--tags", "all", "--release", "built", "--set", "fast_math=on")
    suite = load_suite(None)
    found = fields_set_in([jobs, suite.releases, suite.cluster], set())
    specs = [Job, ContainerSpec, Mount, KnownFailure, ClusterSpec, Release, ScriptSpec, MetricSpec, ModelSpec]
    specs += [EngineSpec, TimingSpec, InputSpec, SizeRange, Tolerance, TaskSpec, Preprocess, GenerateSpec, ScenarioSpec]
    specs += [PathSource, UrlSource, HubSource, PreparedSource]
    without = {f"{s.__name__}.{name}" for s in specs for name in s.__struct_fields__ if (s, name) not in found}
    set_by_commands = {"EngineSpec.verbose", "ModelSpec.profile_operators", "Release.named_contexts", "Release.rebuild"}
    set_by_commands |= {"ModelSpec.matrix_dims", "Release.builtin", "Release.verification", "ClusterSpec.name"}
    set_for_mad = {"ContainerSpec.busy_host_network", "Job.cluster_options", "Job.starts_own_tasks"}
    assert without == set_by_commands | set_for_mad


def test_values_reach_their_fields(tmp_path):
    model, decoder, _, graph, script = jobs_of(EVERY_KEY, "--tags", "all", "--release", "built")
    assert decoder.work.scenario == ScenarioSpec("server", latency_bound_s=0.015, rate=10, duration_s=5)
    assert model.work.source == HubSource("org/repo", "m.onnx", "v1", CHECKSUM, ("m.data",), 1024)
    assert model.work.engine.provider == "MIGraphXExecutionProvider"
    assert (model.work.engine.optimization, model.work.engine.max_cpu_share) == ("off", 0.1)
    assert model.work.tolerance == Tolerance(1e-3, 1e-2, 0.1, 0.9, 0.99, 0.01)
    assert model.work.output_tolerances == {"out": Tolerance(atol=0.5, rtol=0.5)}
    assert model.work.inputs["z"].values == (1, 2, 3, 4)
    assert model.container.mounts == (Mount(f"{tmp_path}/data", "/data", True), Mount("/opt/x", "/opt/x", False))
    assert model.container.ulimits == {"memlock": (-1, -1), "nofile": (1, 2)}
    assert model.metrics == {"step": MetricSpec("ms", "lower", 1, 2, 0.1, 0.5, compare=False)}
    assert model.xfail == (
        KnownFailure("T-1", ("rocm-6.0",), ("gfx90a",), {"precision": ("fp16",)}, ("A.*",), ("crash",), "boom"),
    )
    assert model.tags == ("a", "pictures")
    assert (model.work.task.baseline, model.work.task.baseline_name) == (graph.work.source, "graph")
    assert graph.work.source.script == str(bundled("scripts", "prepare", "quantize.py"))
    assert (graph.work.format, graph.work.engine.name) == ("tf", "migraphx")
    assert (script.work.path, script.work.suite_folder) == (f"{tmp_path}/run.sh", str(tmp_path))
    assert model.release.args == {"ROCM": "6.10"}


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text)))


def documented_suites():
    page = (Path(__file__).parents[2] / "docs/suites.md").read_text()
    return re.findall(r"```yaml\n(# models\.yaml.*?)```", page, re.DOTALL)


@pytest.mark.parametrize(
    "text", [EVERY_KEY, *(bundled(name).read_text() for name in ("models.yaml", "zoo.yaml"))], ids=range(3)
)
def test_the_schema_accepts_sound_suites(text):
    jsonschema.Draft202012Validator(json_schema()).validate(as_an_editor_reads(text))


@pytest.mark.parametrize(
    "entry",
    [
        "{onnx: m}",
        "{name: m, timout: 1}",
        "{name: m, engine: tvm}",
        "{name: m, onnx: {hubb: x}}",
        "{name: m, batch: 0}",
    ],
)
def test_the_schema_refuses_mistakes(entry):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(as_an_editor_reads(f"models: [{entry}]"))


def test_the_printed_schema_is_one_and_takes_other_spellings(dlm):
    schema = dlm("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    suite = as_an_editor_reads("{x-mine: 1, models: [{name: m, script: s, shm-size: 1g, tag: a}]}")
    assert jsonschema.Draft202012Validator(schema).is_valid(suite)


def test_the_schema_accepts_the_suites_of_the_manual():
    for text in documented_suites():
        jsonschema.validate(as_an_editor_reads(text), json_schema())


def test_env_values_arrive_as_typed():
    job = one_job("script: s.sh\nenv: {A: 010, B: 1.10, C: no, D: 1e-3, E: , F: null, G: '$HOME', H: 12:30, on: 0x1F}")
    typed = {"A": "010", "B": "1.10", "C": "no", "D": "1e-3", "E": "", "F": "null", "G": "$HOME", "H": "12:30"}
    assert job.env == typed | {"on": "0x1F"}


def test_release_6_10_is_not_6_1():
    text = """
        defaults: {release: [6.10, 6.1]}
        releases: {6.10: {image: a}, 6.1: {image: b}}
        models: [{name: 1.10, script: s}]
    """
    assert [(job.model, job.release.name, job.release.image) for job in jobs_of(text)] == [
        ("1.10", "6.10", "a"),
        ("1.10", "6.1", "b"),
    ]


@pytest.mark.parametrize(
    ("typed", "value"),
    [("on", True), ("Off", False), ("1", True), ("0", False), ("yes", True), ("false", False), ("'true'", True)],
)
def test_switches(typed, value):
    assert one_job(f"script: s\nfast_math: {typed}").fast_math is value


@pytest.mark.parametrize(
    ("keys", "read", "value"),
    [
        ("tags: a, b", lambda job: job.tags, ("a", "b")),
        ("tag: [a, 'b,c', a, 1.10]", lambda job: job.tags, ("a", "b", "c", "1.10")),
        ("tolerance: 1e-3", lambda job: job.work.tolerance, Tolerance(atol=0.001, rtol=0.001)),
        ("tolerance: {out: {atol: 1}}", lambda job: job.work.output_tolerances, {"out": Tolerance(atol=1)}),
        ("timeout: 90", lambda job: job.timeout_s, 90),
        ("timeout:", lambda job: job.timeout_s, 7200),
        ("shm-size: 1g", lambda job: job.container.shm_bytes, 1 << 30),
        ("env: [A=1, B=x=y]", lambda job: job.env, {"A": "1", "B": "x=y"}),
        ("iterations: 1e3", lambda job: job.work.timing.iterations, 1000),
        ("batch_size: 4", lambda job: job.work.dims, {"batch": 4}),
        ("dynamic-batch: 1-4", lambda job: job.work.dynamic_batch, SizeRange(1, 4)),
        ("dynamic_batch: [1, 4]", lambda job: job.work.dynamic_batch, SizeRange(1, 4)),
        ("inputs: {input_1:0: 1x3x8}", lambda job: job.work.inputs, {"input_1:0": InputSpec((1, 3, 8))}),
        ("inputs: {x: {shape: '(n, 3)'}}", lambda job: job.work.inputs["x"].shape, ("n", 3)),
        ("inputs: {x: {shape: []}}", lambda job: job.work.inputs["x"].shape, ()),
        ("inputs: {x: [{min:1, max:4}, 3]}", lambda job: job.work.inputs["x"].shape, (SizeRange(1, 4), 3)),
        ("provider: ROCmExecutionProvider", lambda job: job.work.engine.provider, "ROCMExecutionProvider"),
        ("xfail: T-1", lambda job: job.xfail, (KnownFailure("T-1"),)),
        ("xfail: [a, {reason: b, tests: 'x, y'}]", lambda job: job.xfail[1], KnownFailure("b", tests=("x", "y"))),
        ("xfail: {reason: r, release: 6.0}", lambda job: job.xfail[0].releases, ("6.0", "rocm-6.0")),
        ("skip: no", lambda job: job.skip_reason, ""),
        ("gpus: 2", lambda job: job.gpus, 0),
    ],
)
def test_other_ways_to_say_it(keys, read, value):
    assert read(one_job(f"onnx: m.onnx\n{keys}")) == value


def test_args_may_be_one_text_and_nothing_in_it_is_expanded():
    assert one_job("script: s\nargs: --filter 'Reduce* x' $(id) 010").work.args == (
        "--filter",
        "Reduce* x",
        "$(id)",
        "010",
    )


def test_exclusions_may_be_a_file(tmp_path):
    job = one_job("script: s\nexclude_tests: [A/B.*, skipped.txt]")
    assert job.work.exclude_tests == ("A/B.*", f"@{tmp_path}/skipped.txt")


@pytest.mark.parametrize("typed", ["[numpy>=1.26,<2, 'a[b,c]', ./w.whl]", "numpy >= 1.26,<2 a[b,c], ./w.whl"])
def test_requirements_keep_their_commas(typed, tmp_path):
    (job,) = jobs_of(f"releases:\n  r:\n    pip: {typed}\nmodels: [{{name: m, script: s}}]", "--release", "r")
    assert job.release.pip == ("numpy>=1.26,<2", "a[b,c]", f"{tmp_path}/w.whl")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mark_windows_line_ends_and_anchors(encoding):
    text = "x-usual: &usual {script: s.sh, timeout: 5, env: {A: é}}\nmodels:\n- <<: *usual\n  name: m\n  timeout: 7\n"
    Path("models.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    (job,) = planned()
    assert (job.timeout_s, job.env) == (7, {"A": "é"})


def test_paths_are_relative_to_the_suite_file(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/models.yaml").write_text("models: [{name: m, onnx: ../files/m.onnx}]")
    assert planned("--models", "lab")[0].work.source == PathSource(f"{tmp_path}/files/m.onnx")


def test_the_default_suite_is_this_folders_else_the_built_in_one():
    assert load_suite(None).path == bundled("models.yaml")
    assert load_suite("zoo").path == bundled("zoo.yaml")
    Path("models.json").write_text('{"models": [{"name": "json", "script": "s"}]}')
    assert planned()[0].model == "json"
    assert jobs_of("models: [{name: yaml, script: s}]")[0].model == "yaml"


def test_defaults_are_merged_and_those_for_models_leave_scripts_alone():
    model, script = jobs_of("""
        defaults: {timeout: 5, tags: [all-of-us], env: {A: 1, B: 1}, tolerance: 0.1, batch: 2, args: [x], xfail: old}
        models:
          - {name: model, onnx: m, tags: [own], env: {B: 2}, dynamic_batch: 1-2}
          - {name: script, script: s, timeout: 0, xfail: new}
    """)
    assert (model.tags, model.env, model.timeout_s) == (("all-of-us", "own"), {"A": "1", "B": "2"}, 5)
    assert (model.work.tolerance.atol, model.work.dims) == (0.1, {})
    assert (script.timeout_s, script.work.args) == (0, ("x",))
    assert [failure.reason for failure in script.xfail] == ["old", "new"]


def test_a_default_xfail_for_a_key_of_scripts_passes_the_models_by():
    model, script = jobs_of("""
        defaults: {xfail: {reason: r, variant: {mode: fast}}}
        models: [{name: model, onnx: m}, {name: script, script: s, matrix: {mode: fast}}]
    """)
    assert (model.xfail, script.xfail) == ((), (KnownFailure("r", variant={"mode": ("fast",)}),))


def test_a_prepare_step_may_read_a_later_entrys_model(tmp_path):
    first, second = jobs_of("""
        models:
          - name: int8
            onnx: {prepare: q.py, sources: {model: {model: fp32}, samples: {model: fp32, output: in.npz}}}
          - {name: fp32, onnx: {prepare: export.py}}
    """)
    exported = PreparedSource(f"{tmp_path}/export.py")
    assert second.work.source == exported
    assert first.work.source.sources == {"model": exported, "samples": PreparedSource(exported.script, output="in.npz")}


def test_named_data(tmp_path):
    text = """
        data: {reviews: lab/reviews.csv}
        models:
          - {name: a, onnx: m, task: {kind: text-classification, dataset: sst2, text_column: body}}
          - {name: b, onnx: m, task: {kind: text-classification, data: reviews}}
          - {name: c, onnx: m, task: {kind: text-classification, data: sst2}}
    """
    assert [job.work.task.data for job in jobs_of(text)] == [None, f"{tmp_path}/lab/reviews.csv", f"{tmp_path}/sst2"]
    Path("dev.tsv").touch()
    a, c = planned("--tags", "sst2", "--data", "sst2=dev.tsv")
    assert a.work.task.data == c.work.task.data == f"{tmp_path}/dev.tsv"
    assert a.work.task.columns == {"text": "body"}
