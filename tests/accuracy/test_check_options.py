"""What the command line of `dlm check` means. Nothing runs here."""

import shlex
from contextlib import suppress

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from runner.cli.check import check_request
from runner.cli.check_options import options_for_any_model
from runner.cli.main import build_parser
from runner.errors import UsageError
from runner.runs.checking import check_jobs
from runner.specs.model import InputSpec, SizeRange, Tolerance
from tests.rigs.gpus import GpuHost

PARSER = build_parser(["check"])


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").touch()


def jobs(line):
    request = check_request(PARSER.parse_args(["check", *shlex.split(line)]))
    return check_jobs(request.check, request.releases)


def job(line):
    (only,) = jobs(line)
    return only


@pytest.mark.parametrize(
    ("line", "engine", "target", "fast_math"),
    [
        ("m.onnx", None, None, False),
        ("m.onnx --fast-math", None, None, True),
        ("m.onnx --target ref", "migraphx", "ref", False),
        ("--onnx m.onnx", "migraphx", "gpu", True),
        ("--onnx m.onnx --release migraphx-ref", "migraphx", None, True),
        ("--onnx m.onnx --disable-fast-math --target cpu", "migraphx", "cpu", False),
        ("--onnx m.onnx --engine ort", "ort", None, True),
        ("--onnx m.onnx --ort-run", "ort", None, True),
        ("--tf m.onnx", "migraphx", "gpu", True),
    ],
)
def test_what_implies_migraphx_and_fast_math(line, engine, target, fast_math):
    found = job(line)
    assert (found.work.engine.name, found.work.engine.target, found.fast_math) == (engine, target, fast_math)


def test_the_checker_uses_the_gpu_where_there_is_one(tmp_path, monkeypatch):
    for name, value in GpuHost(tmp_path / "host", 1).env.items():
        monkeypatch.setenv(name, str(value))
    assert [job(line).vendor for line in ("--onnx m.onnx", "--onnx m.onnx --target ref", "m.onnx")] == [
        "amd",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("line", "tested", "reference"),
    [
        ("m.onnx --provider cuda", "CUDAExecutionProvider", None),
        ("--onnx m.onnx --provider ROCMExecutionProvider", None, "ROCMExecutionProvider"),
        ("m.onnx --release migraphx-ref --provider rocm", None, "ROCMExecutionProvider"),
        ("--onnx m.onnx --provider CPUExecutionProvider", None, None),
    ],
)
def test_whose_provider_it_is(line, tested, reference):
    spec = job(line).work
    assert (spec.engine.provider, spec.reference_provider) == (tested, reference)


def test_a_whole_command_line_of_the_checker():
    spec = job(
        "--onnx m.onnx --batch 4 --fill1 --fp16 --argmax --verbose --tolerance 1e-2 --input-dim in/a:0:4,3 "
        "--input-dim b:2 --ort-logging --disable-offload-copy --exhaustive_tune --split-single-dyn-dim"
    ).work
    assert (spec.dims, spec.fill, spec.argmax, spec.tolerance) == ({"batch": 4}, 1, True, Tolerance(0.01, 0.01))
    assert spec.inputs == {"in/a:0": InputSpec(shape=(4, 3)), "b": InputSpec(shape=(2,))}
    engine = spec.engine
    assert (engine.precision, engine.verbose, engine.offload_copy, engine.exhaustive_tune) == (
        "fp16",
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--dyn-input-dim @x:0 '[{min:1, max:4}, 3]'", InputSpec(shape=(SizeRange(1, 4), 3))),
        ("--dyn-input-dim @x:0 '[{min:1,max:4,optimals:[2,4]},3]'", InputSpec(shape=(SizeRange(1, 4, (2, 4)), 3))),
        ("""--dyn-input-dim x:0 '[{"min":1,"max":2}]'""", InputSpec(shape=(SizeRange(1, 2),))),
        ("--input-dim x:0=1x3", InputSpec(shape=(1, 3))),
        ("--input-dim x:0:batch,3 --range x:0=-1,1e2", InputSpec(shape=("batch", 3), range=(-1, 100))),
        ("--values x:0=[[1,2],[3,-4]]", InputSpec(values=(1, 2, 3, -4))),
        ("--fill x:0=-0.5", InputSpec(fill=-0.5)),
    ],
)
def test_what_is_said_of_an_input(options, expected):
    assert job(f"m.onnx {options}").work.inputs == {"x:0": expected}


def test_tolerances_for_all_outputs_and_for_one():
    spec = job("m.onnx --atol 1e-2 --tolerance 'out:0={cosine:0.99, top1: 95%}' --tolerance n=1").work
    assert spec.tolerance == Tolerance(atol=0.01)
    assert spec.output_tolerances == {"out:0": Tolerance(cosine=0.99, top1=0.95), "n": Tolerance(1, 1)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no model is named"),
        ("n.onnx", "Did you mean 'm.onnx'"),
        ("m.onnx --tolerance -1", "--tolerance"),
        ("m.onnx --tolerance nan", "--tolerance"),
        ("m.onnx --input-dim 1,3", "NAME:1,3,224,224"),
        ("m.onnx --range x=2,1", "not a range"),
        ("m.onnx --batch 0", "--batch"),
        ("m.onnx --engine mygraphx", "migraphx"),
        ("m.onnx --inputs none.npz", "does not exist"),
        ("m.onnx --dyn-input-dim @x '[{min:4, max:1}]'", "out of order"),
        ("m.onnx --range x=0,1 --fill x=1", "two options"),
        ("--tf m.onnx --engine ort", "only MIGraphX"),
        ("m.onnx --golden . --inputs m.onnx", "each give the inputs"),
        ("m.onnx --save-golden g --release local --release ort-1.20.1", "one model on one release"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(line, words, capsys):
    with pytest.raises((UsageError, SystemExit)) as refusal:
        jobs(line)
    assert words in f"{refusal.value} {capsys.readouterr().err}"


def test_folders_of_folders_are_searched_and_names_stay_apart(tmp_path):
    for name in ("zoo/a/model.onnx", "zoo/a/test_data_set_0/input_0.pb", "zoo/b/net.onnx", "zoo/c/net.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = {each.model: each.work.test_data for each in jobs("zoo zoo/a")}
    assert found == {"a": str(tmp_path / "zoo/a"), "b/net.onnx": None, "c/net.onnx": None}


@given(
    st.sampled_from(
        ["--input-dim", "--dim", "--range", "--values", "--fill", "--tolerance", "--atol", "--dynamic-batch"]
    ),
    st.lists(
        st.sampled_from([*"x01.,:=-[]{} '\"\n@&*!#é\0\udc80", "min", "max", "atol", "1e9", "nan"]), max_size=12
    ).map("".join),
)
@example("--input-dim", "[\udc80:x")
def test_any_value_is_read_or_refused(option, text):
    assume(text != "--")  # refused before the parser sees it
    with suppress(SystemExit, UsageError):
        options = PARSER.parse_args(
            ["check", f"{option}={text}", "--dyn-input-dim", "x", f" {text}" if "[" in text else "1"]
        )
        assert options_for_any_model(options).spec.inputs
