"""A bad suite is refused with its file, line, key and a remedy, and no input gets past that."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import SuiteError, UsageError
from runner.specs.job import Job
from runner.specs.release import Release
from runner.suite import document
from runner.suite.jobs import Target
from runner.suite.loading import parse_suite
from runner.suite.planning import Overrides, plan_jobs
from runner.support import run_memory
from tests.rigs.suites import jobs_of, planned

EVERY_KEY = Path(__file__).with_name("every_key.yaml").read_text()


def refusal(text, *argv):
    with pytest.raises(UsageError) as caught:
        jobs_of(text, *argv)
    return str(caught.value)


def test_a_skip_that_names_no_release_is_refused():
    said = refusal("models: [{name: a, script: s.sh, skip_on: {release: [], reason: too old}}]")
    assert "it names no release" in said


def test_the_command_exits_2_with_file_line_key_and_remedy_and_runs_nothing(dlm):
    dlm.write("models.yaml", "models:\n  - name: a\n    script: s.sh\n    timout: 5\n")
    result = dlm("run")
    assert result.status == 2
    assert "models.yaml:4: models[a].timout: there is no key 'timout' here. Did you mean 'timeout'?" in result.stderr
    assert not (dlm.folder / "dlm-results").exists()


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("timeout: soon", "is not a duration"),
        ("onnx: again.onnx", "the key 'onnx' is already given on line 3"),
        ("script: s.sh", "both 'onnx' and 'script'"),
        ("args: [x]", "no meaning in an entry with 'onnx'"),
        ("engine: migraph", "Did you mean 'migraphx'?"),
        ("provider: cudaa", "Did you mean 'cuda'?"),
        ("tolerance: -1", "out of range"),
        ("tolerance: {atoll: 1}", "Did you mean 'atol'?"),
        ("tolerance: .nan", "is not a number"),
        ("fast_math: maybe", "Write on or off"),
        ("gpus: 0,1", "--gpus chooses which"),
        ("min_change: 5", "such as 5%"),
        ("limits: {latency_p50: 5}", "Write {max: ...}"),
        ("limits: {x: {min: 2, max: 1}}", "min is above max"),
        ("xfail: true", "needs its reason"),
        ("xfail: {release: rocm-6.0}", "'reason' is missing"),
        ("xfail: {reason: r, status: pass}", "is not one of"),
        ("xfail: {reason: r, variant: {bacth: 1}}", "Did you mean 'batch'?"),
        ("matrix: {bacth: [1, 4]}", "Did you mean 'batch'?"),
        ("matrix: {colour: [red]}", "can have no effect on a model"),
        ("matrix: {timeout: [1, 2]}", "can have no effect on a model"),
        ("matrix: {batch: []}", "there are no values"),
        ("matrix: {batch: [1, 01]}", "given twice"),
        ("matrix: {batch: [0]}", "from 1 up"),
        ("inputs: {x: {shape: [-1, 3]}}", "leaves the size open"),
        ("inputs: {x: {range: [2, 1]}}", "is not a range"),
        ("inputs: {x: {range: [0, 1], fill: 1}}", "Keep one"),
        ("dynamic_batch: {min: 4, max: 1}", "out of order"),
        ("env: {A: [1]}", "one value belongs here"),
        ("env: {A B: 1}", "not the name of a variable"),
        ('env: {A: "\\0"}', "NUL"),
        ("mounts: [a:b]", "not an absolute path"),
        ("wrap: a 'b", "quote is not closed"),
        ("golden: dlm:prepare/quantise.py", "Did you mean 'dlm:prepare/quantize.py'?"),
        ("reference_model: {url: 'https://x.example', sha256: abc}", "64 hexadecimal digits"),
        ("reference_model: {url: 'https://x.example', revision: v1}", "no meaning beside 'url'"),
        ("reference_model: {hub: a/b}", "'file' is missing"),
        ("reference_model: {hub: a/b, file: ../x}", "leads out of its folder"),
        ("reference_model: {model: nn}", "no entry named 'nn'"),
        ("task: {kind: text-classification}", "the task has no data"),
        ("task: {kind: text-classification, data: d, metric: f1}", "has no score 'f1'"),
        ("task: {kind: text-classification, data: d, baseline: m}", "gates nothing without min_relative"),
        ("task: {kind: text-classification, data: d, min_relative: 0.9, baseline: mm}", "Did you mean 'm'?"),
        ("owner: !include other.yaml", "the YAML tag !include"),
        ("owner: *nowhere", "has no finished anchor"),
        ("owner: a: b", "not valid YAML"),
        ("owner: \x01", "cannot hold the character"),
    ],
)
def test_a_bad_key(key, said):
    message = refusal(f"models:\n  - name: m\n    onnx: m.onnx\n    {key}\n")
    assert said in message
    assert message.startswith("models.yaml:2:" if key.startswith("script") else "models.yaml:4:")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "models.yaml:1: the file is empty"),
        ("- name: a", "a suite is a mapping"),
        ("model: []", "Did you mean 'models'?"),
        ("models: []", "the suite has no entries"),
        ("models: {a: {script: s}}", "Start each entry with `- name: ...`"),
        ("models:\n\t- name: a", "models.yaml:2: a tab indents this line"),
        ("models: []\n---\nmodels: []", "models.yaml:3: a second document"),
        ("models: [{script: s}]", "'name' is missing"),
        ("models: [{name: a}]", "does not say what to run"),
        ("models:\n- {name: a, script: s}\n- {name: a, script: t}", "yaml:3: models[a].name: the entry on line 2"),
        ("models: [{name: a, script: s, tag: x, tags: y}]", "a spelling of 'tags'"),
        ("models: [{name: a, script: s, matrix: {model: [x]}}]", "dlm itself sets DLM_MODEL"),
        ("models: [{name: a, script: s, matrix: {n: [1], N: [2]}}]", "the same DLM_<KEY>"),
        ("models: [{name: a, onnx: m, engine: migraphx, matrix: {optimization: [off]}}]", "no effect on the engine"),
        ("models: [{name: a, onnx: m, inputs_file: i.npz, matrix: {batch: [1]}}]", "no effect on stored inputs"),
        ("models: [{name: a, onnx: m, dynamic_batch: 1-4, matrix: {batch: [1]}}]", "contradicts"),
        ("models: [{name: a, onnx: {model: b}}, {name: b, onnx: {model: a}}]", "made from each other: b -> a -> b"),
        ("defaults: {matrix: {bacth: [1]}}\nmodels: [{name: a, onnx: m}]", "Did you mean 'batch'?"),
        (
            "defaults: {release: rcom-6.0}\nmodels: [{name: a, script: s}]",
            "yaml:1: defaults.release: there is no release",
        ),
        ("default_tags: smok\nmodels: [{name: a, script: s, tags: smoke}]", "Did you mean 'smoke'?"),
        ("releases: {r: {image: i, pip: [x]}}\nmodels: []", "both 'image' and 'pip'"),
        ("releases: {r: {image: i, args: {A: 1}}}\nmodels: []", "no meaning beside 'image'"),
        ("toggles: {batch: {on: {A: 1}}}\nmodels: []", "a setting of dlm's own"),
        ("toggles: {t: {on: {A: 1}}}\nmodels: [{name: a, script: s, matrix: {t: [auto]}}]", "has no position 'auto'"),
    ],
)
def test_a_bad_suite(text, said):
    assert said in refusal(text)


def test_a_suite_in_windows_1252_is_read_with_a_warning(capsys):
    Path("models.yaml").write_bytes(b"models:\n- {name: caf\xe9, script: s.sh}\n")
    with run_memory.scope():
        assert [job.model for job in planned()] == ["café"]
    assert "models.yaml is not UTF-8, and is read as Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"models: [\x81]", "is neither UTF-8"), (b"\x1f\x8b\x08", "is compressed"), (b"m\0o\0", "is not a text file")],
)
def test_a_suite_that_is_no_text(content, cause):
    Path("models.yaml").write_bytes(content)
    with pytest.raises(SuiteError, match=rf"models\.yaml: it {cause}"):
        planned()


def test_limits(monkeypatch):
    aliases = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 12))
    assert "limit of 2,000,000 values" in refusal(f"{aliases}models: []")
    assert "limit of 64 levels" in refusal("models: " + "[" * 70 + "]" * 70)
    assert "nesting" in refusal("models: " + "[" * 100_000)
    deep = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 70))
    assert "limit of 64 levels" in refusal(deep)
    axes = ", ".join(f"k{n}: [0, 1, 2, 3]" for n in range(40))
    assert "limit of 100,000 variants" in refusal(f"models: [{{name: a, script: s, matrix: {{{axes}}}}}]")
    settings = [f"--set=k{n}=0,1,2,3" for n in range(40)]
    assert "limit of 200,000 jobs" in refusal("models: [{name: a, script: s}]", *settings)
    doubling = "".join(
        f"- {{name: m{n}, onnx: {{prepare: p, sources: {{a: {{model: m{n - 1}}}, b: {{model: m{n - 1}}}}}}}}}\n"
        for n in range(1, 50)
    )
    assert "limit of 100 sources" in refusal(f"models:\n- {{name: m0, onnx: m}}\n{doubling}")
    monkeypatch.setattr(document, "LARGEST_SUITE_BYTES", 1000)
    assert "larger than the limit" in refusal("#" * 1001)


def read_and_plan(text):
    """Either a refusal, or jobs that survive being stored."""
    with suppress(UsageError):
        suite = parse_suite(text, Path("models.yaml"))
        jobs = plan_jobs(suite, suite.entries, [Target(Release("r", gpu="amd"))], Overrides())
        assert msgspec.json.decode(msgspec.json.encode(jobs), type=list[Job]) == jobs


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


WORDS = st.sampled_from(
    ["", " ", "-1", "0", "1e999", "²", "٣", "on", "~", "dlm:", "a:b", "5%", ",", "@", "model", "9" * 5000]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | WORDS
ANYTHING = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)
SOUND = json.dumps(yaml.safe_load(EVERY_KEY))


@given(st.data())
def test_any_value_in_any_place_is_read_or_refused(data):
    suite = json.loads(SOUND)
    parent, key = data.draw(st.sampled_from(list(places_in(suite))))
    parent[key] = data.draw(ANYTHING)
    read_and_plan(yaml.dump(suite, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))


@given(
    st.integers(0, len(EVERY_KEY)), st.integers(0, 20), st.text("{}[]:,&*!|>'\"#%-? \n\t\\<ax1\x85\ufeff", max_size=6)
)
def test_any_slip_of_the_hand_is_read_or_refused(position, dropped, typed):
    read_and_plan(EVERY_KEY[:position] + typed + EVERY_KEY[position + dropped :])


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
def test_any_text_survives_as_an_env_value(value):
    text = yaml.safe_dump({"models": [{"name": "m", "script": "s", "env": {"A": value}}]})
    assert parse_suite(text, Path("models.yaml")).entries[0].job.env == {"A": value}
