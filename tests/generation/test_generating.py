"""Decoders in the forms that exporters write, and engines that misread their caches."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import dlm as api
from runner.accuracy.generation.judging import agreement_of
from runner.accuracy.generation.layout import GraphPorts, decoder_of
from runner.accuracy.graph.reading import read_graph
from runner.accuracy.model_info import Port
from runner.accuracy.reference.cpu_reference import open_probe, open_reference
from runner.errors import SetupError
from runner.kinds.model.generation.metrics import speed_metrics
from runner.worker.generation.loop import feeds_for
from runner.worker.generation.messages import GenerationResult
from runner.worker.values import load_file
from tests.rigs import decoders
from tests.rigs.models import save_model


def faulty(model, fault, **entry):
    return {"onnx": model, "engine": "faulty.py", "env": {"FAULT": fault}, **entry}


def value_of(job, metric):
    return job["metrics"][metric]["value"]


def tokens_of(job):
    request = json.loads(Path(job["log"]).with_name("request.json").read_text())
    return load_file(request["generation"]["tokens"])


def test_each_form_of_a_decoder_passes_and_the_same_weights_give_the_same_tokens(generate, tiny, tmp_path):
    pair = decoders.as_two_graphs(tiny, tmp_path / "pair")
    first, later = (shutil.copy(file, tmp_path / f"{name}.onnx") for name, file in (("a", pair), ("b", tiny)))
    same_weights = {
        "one-graph": {"onnx": tiny},
        "pair": {"onnx": pair.parent},
        "named-pair": {"onnx": first, "generate": {"prompt_tokens": 9, "new_tokens": 12, "with_past": later}},
        "merged": {"onnx": decoders.as_merged(tiny, tmp_path / "merged.onnx"), "profile": True},
    }
    jobs = generate({**same_weights, "grouped": {"onnx": decoders.like_genai(tmp_path / "genai/model.onnx", opset=22)}})
    assert {name: (job["status"], job["reason"]) for name, job in jobs.items()} == dict.fromkeys(jobs, ("pass", ""))
    assert [job["details"]["generation"]["graphs"] for job in jobs.values()] == [1, 2, 2, 1, 1]

    # Without any cache: the whole text so far, at every step.
    session = onnxruntime.InferenceSession(pair)
    text = tokens_of(jobs["one-graph"])["prompt"]
    for _ in range(12):
        places = np.arange(text.size)[None]
        feeds = {"input_ids": text, "attention_mask": np.ones_like(text), "position_ids": places}
        text = np.append(text, session.run(["logits"], feeds)[0][:, -1:].argmax(-1), axis=1)
    for name in same_weights:
        assert tokens_of(jobs[name])["continuation"].tolist() == text[:, 9:].tolist()
        assert value_of(jobs[name], "kl_divergence") < 1e-9
        assert value_of(jobs[name], "top1_agreement") == 1

    profiles = jobs["merged"]["details"]["profile"]
    assert list(profiles) == ["first token", "later token"]
    assert "Concat" in profiles["later token"]["operators"]
    assert "Concat" not in profiles["first token"]["operators"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "4-bit"])
def test_a_cache_that_is_misread_by_a_few_percent_fails(generate, tiny, tmp_path, precision):
    model = tiny
    if precision == "fp16":
        model = decoders.prepare("to_fp16.py", tmp_path / "fp16", tiny, "--fp16-io")
    elif precision == "4-bit":
        model = decoders.in_four_bits(tiny, tmp_path / "4-bit.onnx", level=4)
    faults = ("none", "key:0.03", "value:-0.02", "noise:0.03", "last-key:0.05")
    jobs = generate({fault: faulty(model, fault) for fault in faults})
    assert [job["status"] for job in jobs.values()] == ["pass", "fail", "fail", "fail", "fail"]
    if precision == "fp32":
        assert jobs["value:-0.02"]["reason"].endswith("the past values 2.0% too small")
        assert jobs["last-key:0.05"]["reason"].endswith("too large in the last layer")
        assert "first at token 2" in jobs["key:0.03"]["reason"]
        assert jobs["key:0.03"]["reason"].endswith("reading the past keys 3.0% too large")


def test_other_faults_of_an_engine_fail_and_say_when(generate, tiny):
    # The trial makes 12 calls and the check 12 more.
    jobs = generate(
        {
            "row": faulty(tiny, "row", batch=2),
            "nan": faulty(tiny, "nan:15"),
            "later": faulty(tiny, "later:24"),
            "under-load": faulty(tiny, "later:90", scenario={"kind": "single-stream", "duration": "1ms"}),
            "own-limit": faulty(tiny, "key:0.03", generate={"new_tokens": 4, "max_kl": 0.01}),
        }
    )
    assert [job["status"] for job in jobs.values()] == ["fail", "fail", "fail", "fail", "pass"]
    assert jobs["nan"]["reason"] == "the logits hold NaN or infinity, first at token 7"
    assert jobs["later"]["reason"].startswith("after the timing, though not at first")
    assert jobs["under-load"]["reason"].startswith("under load, though not at first")
    assert "judged by `max_kl` alone, so the cache was not checked" in jobs["own-limit"]["notes"]


def test_a_fault_in_the_model_is_not_hidden_by_a_reference_that_shares_it(generate, tiny, tmp_path):
    quantized = decoders.in_four_bits(tiny, tmp_path / "4-bit.onnx", level=1)
    dynamic = decoders.prepare("quantize.py", tmp_path / "dynamic", tiny, "--form", "dynamic", "--ops", "MatMul")
    jobs = generate(
        {
            "bad-export": {"onnx": decoders.with_scaled_past(tiny, tmp_path / "bad.onnx", 1.03)},
            "against-fp32": {"onnx": quantized, "reference_model": tiny},
            "rounding": {"onnx": decoders.with_scaled_past(dynamic, tmp_path / "rounding.onnx", 0)},
        }
    )
    assert [job["status"] for job in jobs.values()] == ["fail", "fail", "inconclusive"]
    assert jobs["bad-export"]["reason"].startswith("the model itself misuses its cache")
    assert jobs["against-fp32"]["reason"].endswith("The engine runs this model correctly, so the models differ")


def test_an_engine_that_compiles_for_each_length_is_named(generate, tiny):
    short = {"generate": {"prompt_tokens": 2, "new_tokens": 6}, "iterations": 1}
    jobs = generate({fault: faulty(tiny, f"{fault}:0.2", **short) for fault in ("compiles", "compiles-and-keeps")})
    (again,), (kept,) = (job["warnings"] for job in jobs.values())
    assert again.startswith("the engine compiles again for each length")
    assert again.endswith("The times per token include that")
    assert kept.endswith("so a new prompt would be slower")


def test_lengths_and_batch_are_a_matrix_and_a_tokenizer_makes_the_prompt(dlm, tiny, tmp_path):
    shutil.copy(tiny, tmp_path)
    tokenizer = decoders.write_tokenizer(tmp_path)
    dlm.write(
        "models.yaml",
        """
        models:
          - name: sweep
            onnx: model.onnx
            iterations: 2
            generate: {prompt: "yes: no"}
            matrix: {prompt_tokens: [3, 9], new_tokens: [4], batch: [2]}
          - {name: plain, onnx: model.onnx, matrix: {batch: [2]}}
        """,
    )
    short, long = dlm("run", "--tags", "sweep", "--set", "new_tokens=5", "--format", "json").jobs
    assert short["workload"]["shapes"] == "batch=2 prompt_tokens=3 new_tokens=5"
    assert tokenizer.decode(tokens_of(short)["prompt"][0]).replace(" ", "") == "yes"
    assert tokens_of(long)["prompt"][0].tolist() == (tokenizer.encode("yes: no").ids * 2)[:9]
    assert len(long["rounds"][0]["samples_ms"]) == 2 * 4
    assert value_of(long, "tokens_per_second") == pytest.approx(2000 / value_of(long, "time_per_token"))

    plain = dlm("run", "--tags", "plain", "--generate", "--set", "new_tokens=2", "--format", "json").job
    assert (plain["status"], plain["variant"]) == ("pass", {"batch": 2, "generate": True, "new_tokens": 2})
    assert dlm(*shlex.split(plain["repeat"])[1:], "--format", "json").job["id"] == plain["id"]


def test_the_command_and_the_python_call_ask_for_the_same(dlm, tiny, tmp_path):
    job = dlm("check", tiny, "--new-tokens", 3, "--max-kl", "1e-4", "--iterations", 1, "--format", "json").job
    assert job["repeat"].endswith("--generate --new-tokens 3 --max-kl 0.0001")
    run = api.check(tiny, generate={"new_tokens": 3, "max_kl": 1e-4}, iterations=1, results=tmp_path / "results")
    assert (run.jobs[0].status, run.jobs[0].repeat) == ("pass", job["repeat"].replace(" ./", f" {tmp_path}/"))


def test_what_cannot_generate_is_an_error_that_says_why(generate, tiny, tmp_path):
    plain = save_model(tmp_path / "relu.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }")
    lone = decoders.saved(decoders.without_past(tiny), tmp_path / "lone.onnx")
    jobs = generate(
        {
            "it lacks the inputs input_ids, past_key_values.N.key and past_key_values.N.value": {"onnx": plain},
            "Name the graph for later tokens as `with_past`": {"onnx": lone},
            "cannot generate 32 tokens after 300": {"onnx": tiny, "generate": {"prompt_tokens": 300}},
            "a generation has no dimension 'sequence'": {"onnx": tiny, "matrix": {"sequence": [4]}},
            "a `prompt` needs a tokenizer": {"onnx": tiny, "generate": {"prompt": "Once"}},
            "`golden` cannot go with `generate`": {"onnx": tiny, "golden": "."},
        }
    )
    for words, job in jobs.items():
        assert job["status"] == "error"
        assert words in job["reason"]
        assert "progress:" not in job["reason"]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (Port("encoder_hidden_states", "float32", ("batch", "frames", 8)), "cannot fill: encoder_hidden_states"),
        (Port("past_key_values.1.key", "float32", ("batch", 2, "past", 4)), "2 inputs of a cache, and 1 outputs"),
        (Port("use_cache_branch", "bool", (1,)), "the size of 'kv_cache_dim' in the cache"),
    ],
)
def test_a_graph_that_cannot_be_driven_is_refused(extra, cause):
    past = Port("past_key_values.0.key", "float32", ("batch", 2, "past_sequence_length", "kv_cache_dim"))
    inputs = [Port("input_ids", "int64", ("batch", "sequence")), past, extra]
    with pytest.raises(SetupError, match=cause):
        decoder_of(
            [GraphPorts("m.onnx", inputs, [Port("logits", "float32"), Port("present.0.key", "float32")])], {}, None
        )


def test_a_folder_with_two_graphs_is_one_job(dlm, tiny, tmp_path):
    folder = decoders.as_two_graphs(tiny, tmp_path / "pair").parent
    assert len(dlm("check", folder, "--generate", "--dry-run", "--format", "json").jobs) == 1


def test_a_plain_check_measures_the_rounding_of_merged_graphs_and_new_opsets(tiny, tmp_path):
    merged = decoders.as_merged(tiny, tmp_path / "merged.onnx")
    for model in (merged, decoders.like_genai(tmp_path / "genai/model.onnx", opset=22)):
        graph = read_graph(model)
        decoder = decoder_of([GraphPorts(str(model), graph.inputs, graph.outputs)], {}, 16)
        feeds = feeds_for(decoder, decoder.graphs[0], np.arange(5)[None], 0)
        exact = open_reference(model).run(feeds)["logits"]
        probe = open_probe(model, None)
        first, second = (probe.run(feeds)["logits"] for _ in range(2))
        assert 0 < np.abs(first - exact).max() < 1e-3
        assert not np.array_equal(first, second)


def test_the_divergence_is_kullback_leiblers_from_the_reference():
    with np.errstate(divide="ignore"):
        expected, actual = np.log([[[0.5, 0.5, 0.0]]]), np.log([[[0.25, 0.5, 0.25]]]) + 7
    agreement = agreement_of(actual, expected)
    assert (agreement.mean_kl, agreement.top1) == (pytest.approx(0.5 * np.log(2)), 0)
    assert agreement_of(expected, actual).mean_kl == np.inf


def test_the_metrics_keep_the_first_token_apart_and_count_the_batch():
    result = GenerationResult(first_token_ms=(90, 100, 500), later_tokens_ms=((10, 30), (10, 10), (20, 80)))
    metrics = {name: metric.value for name, metric in speed_metrics(result, batch=4).items()}
    assert (metrics["ttft"], metrics["time_per_token"], metrics["time_per_token_p50"]) == (100, 20, 15)
    assert metrics["tokens_per_second"] == 200


@pytest.mark.slow
def test_the_cache_stays_on_a_device_and_a_real_compiler_is_named(dlm, tiny, tmp_path):
    from tests.rigs.gpus import GpuHost
    from tests.rigs.rocm_on_cpu import provider_python

    release = {"python": str(provider_python()), "gpu": "amd"}
    entry = {"name": "tiny", "onnx": str(tiny), "generate": {"prompt_tokens": 4, "new_tokens": 3}, "profile": True}
    dlm.write("models.yaml", json.dumps({"releases": {"amd": release}, "models": [entry]}))
    job = dlm("run", "--release", "amd", "--format", "json", env=GpuHost(tmp_path / "host", 1).env).job
    assert (job["status"], job["details"]["options"]["timed"]) == ("pass", "the cache stays on the device")
    assert job["warnings"][0].startswith("the engine compiles again for each length")
    assert "MIGraphX subgraph" in job["details"]["profile"]["later token"]["operators"]
