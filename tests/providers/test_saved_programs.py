"""A program is compiled once and then loaded: on the real MIGraphX provider, and on MIGraphX's own `ref` target."""

import json
import os
import shlex
import uuid
from pathlib import Path

import msgspec
import numpy as np
import pytest
from onnx import numpy_helper

from runner.results.lookup import find_run
from runner.results.store import read_run
from runner.specs.model import BUILD_METRICS
from runner.support.cache import cache_root, file_sha256
from tests.rigs.migraphx import migraphx_python
from tests.rigs.models import QUICK, save_model, weights
from tests.rigs.rocm_on_cpu import NEW

pytestmark = pytest.mark.slow

LOADED = "it ran the program that an earlier launch compiled"


def dense(folder, batch="n", seed=0):
    text = f"(float[{batch},32] x) => (float[{batch},16] y) {{ m = MatMul(x, w) y = Relu(m) }}"
    return save_model(folder / f"dense-{batch}.onnx", text, external=True, w=weights(32, 16, seed=seed))


def compiled_in(job):
    """For each launch, whether the provider says that it compiled."""
    return ["Model Compile" in log.read_text() for log in sorted(Path(job["log"]).parents[1].glob("*/log*"))]


def notes_of(job):
    return " | ".join(job["notes"])


def newest_entry():
    return max(cache_root().glob("programs/*/index.json"), key=os.path.getmtime).parent


def spoil(entry, *, unnoticed):
    """Cut an entry's programs short. `unnoticed` makes their checksums fit, so that they reach the engine."""
    index = msgspec.json.decode((entry / "index.json").read_bytes())
    for file in (entry / "files").iterdir():
        file.write_bytes(file.read_bytes()[:100])
        if unnoticed:
            index["checksums"][file.name] = file_sha256(file)
    (entry / "index.json").write_bytes(msgspec.json.encode(index))


def test_three_rounds_compile_once_and_the_next_run_not_at_all(on_migraphx, dlm, tmp_path):
    slow = {"env": {"STAND_IN_COMPILE_S": "1"}, "edge_cases": False}
    entries = {"open": {"onnx": dense(tmp_path), **slow}, "fixed": {"onnx": dense(tmp_path, 2), **slow}}
    first = on_migraphx(entries, "--rounds", 3)
    for row in read_run(find_run(dlm.folder / "dlm-results", "latest")).rows:
        measured = [set(BUILD_METRICS) & set(launch.verdict.metrics) for launch in row.launches]
        assert measured == [set(BUILD_METRICS), set(), set()]
    second = on_migraphx(entries)
    for name in entries:
        assert (first[name]["status"], second[name]["status"]) == ("pass", "pass")
        assert (compiled_in(first[name]), compiled_in(second[name])) == ([True, False, False], [False])
        assert second[name]["metrics"]["compile_time"] == first[name]["metrics"]["compile_time"]
        assert first[name]["metrics"]["compile_time"]["value"] >= 1000
        assert LOADED in notes_of(second[name])
        assert LOADED not in notes_of(first[name])
    assert not list(dlm.folder.glob("dlm-results/**/*.mxr"))


def test_a_program_serves_no_other_precision_or_weights(on_migraphx, tmp_path):
    model = {"onnx": dense(tmp_path), "edge_cases": False, "layers": False}
    entries = {
        "fp32": model,
        "fp16": {**model, "precision": "fp16"},
        "same": model,
        "asked": {**model, "recompile": True},
        "limited": {**model, "limits": {"compile_time": {"max": 1e6}}},
    }
    jobs = on_migraphx(entries)
    dense(tmp_path, seed=1)
    jobs |= on_migraphx({"other-weights": model})
    assert {job["status"] for job in jobs.values()} == {"pass"}
    assert [name for name, job in jobs.items() if compiled_in(job) == [False]] == ["same"]
    assert jobs["fp32"]["metrics"]["max_diff"]["value"] < 1e-5 < jobs["fp16"]["metrics"]["max_diff"]["value"]


@pytest.mark.parametrize("own_cache", [False, True])
def test_each_length_gets_its_own_program_although_the_providers_key_is_the_same(on_migraphx, tmp_path, own_cache):
    model = save_model(tmp_path / "m.onnx", "(float[1,length] x) => (float[1,length] y) { y = Tanh(x) }")
    options = {"migraphx_model_cache_dir": str(tmp_path / "own")} if own_cache else {}
    for number, length in enumerate((4, 5, 6)):
        folder, x = tmp_path / "data" / f"test_data_set_{number}", weights(1, length)
        folder.mkdir(parents=True)
        for name, values in (("input_0.pb", x), ("output_0.pb", np.tanh(x))):
            (folder / name).write_bytes(numpy_helper.from_array(values).SerializeToString())
    entry = {"onnx": model, "test_data": tmp_path / "data", "provider_options": options}
    jobs = on_migraphx({"first": entry, "second": entry}, version=NEW)
    assert [job["status"] for job in jobs.values()] == ["pass", "pass"], jobs["first"]["reason"]
    assert Path(jobs["first"]["log"]).read_text().count("Model Compile: Begin") >= 3
    assert compiled_in(jobs["second"]) == [False]
    assert ("compile_time" in jobs["second"]["metrics"]) is not own_cache


def test_a_wrong_program_is_not_kept_and_a_damaged_one_is_compiled_again(on_migraphx, tmp_path):
    model = {"onnx": dense(tmp_path), "edge_cases": False}
    wrong = on_migraphx({"wrong": {**model, "env": {"STAND_IN_GAIN": "1.1"}}}, "--retries", 1)["wrong"]
    assert (wrong["status"], compiled_in(wrong)) == ("fail", [True, True])

    on_migraphx({"sound": model})
    for unnoticed, note in ((False, "was damaged"), (True, "did not load")):
        spoil(newest_entry(), unnoticed=unnoticed)
        job = on_migraphx({"sound": model}, "--rounds", 2)["sound"]
        assert (job["status"], compiled_in(job)) == ("pass", [True, False])
        assert f"a saved program {note}, so the model was compiled again" in job["notes"]


def test_migraphx_itself_loads_its_program_and_checks_it(dlm, tmp_path):
    env = {"DLM_PROGRAM_LIMIT": "1g", "MIGRAPHX_TEST": uuid.uuid4().hex}

    def check(seed, *options):
        arguments = (dense(tmp_path, seed=seed), *QUICK, "--edge-cases", "off", "--release", "migraphx-ref", *options)
        return dlm("check", *arguments, "--format", "json", env=env).job

    check(1)
    (other_weights,) = (newest_entry() / "files").iterdir()
    assert LOADED not in notes_of(check(0))
    again = check(0)
    assert (again["status"], LOADED in notes_of(again)) == ("pass", True)

    entry = newest_entry()
    spoil(entry, unnoticed=True)
    assert "did not load" in notes_of(check(0))

    (program,) = (entry / "files").iterdir()
    program.write_bytes(other_weights.read_bytes())
    index = msgspec.json.decode((entry / "index.json").read_bytes())
    (entry / "index.json").write_bytes(msgspec.json.encode(index | {"checksums": {program.name: file_sha256(program)}}))
    retried = check(0, "--retries", "1")
    assert retried["status"] == "pass"
    assert "flaky: 1 of 2 launches went wrong (fail" in notes_of(retried)


def test_the_cache_keeps_to_its_limit_and_can_be_cleaned(dlm, tmp_path, request):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.join(migraphx_python())} "$@"\n')
    python.chmod(0o755)
    cache = request.getfixturevalue("empty_cache")  # only now, so that MIGraphX comes from the shared one
    models = [{"name": f"m{seed}", "onnx": str(dense(tmp_path / str(seed), 2, seed))} for seed in (0, 1)]
    defaults = {"release": "own", "engine": "migraphx", "iterations": 1, "edge_cases": False}
    dlm.write(
        "models.yaml",
        json.dumps({"releases": {"own": {"python": str(python)}}, "defaults": defaults, "models": models}),
    )

    assert "that DLM_PROGRAM_LIMIT allows" in notes_of(
        dlm("run", "-t", "m0", "--format", "json", env={"DLM_PROGRAM_LIMIT": 9}).job
    )
    assert dlm("run", "-t", "m0", env={"DLM_PROGRAM_LIMIT": "1m"}).status == 0
    (first,) = cache.glob("programs/*/files/*")
    assert dlm("run", "-t", "m1", env={"DLM_PROGRAM_LIMIT": first.stat().st_size + 100}).status == 0
    (second,) = cache.glob("programs/*/files/*")
    assert second != first
    assert str(second.parents[1]) in dlm("clean", "--cache", "--dry-run").stdout
