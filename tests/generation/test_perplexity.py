import json
import shutil

import numpy as np
import onnxruntime
import pytest
from scipy.special import log_softmax

from runner.accuracy.graph.reading import read_graph
from runner.errors import SetupError
from runner.specs.task import TaskSpec, fault_of
from runner.tasks.gates import too_good
from runner.tasks.language import WindowBatcher
from runner.tasks.messages import BatchRequest
from tests.rigs import decoders

PARAGRAPHS = ["The ferry left at dawn, and the café was shut.", "Nobody had told the driver; he waited until nine."]
TEXT = "\n\n".join(PARAGRAPHS)


def perplexity_of(model, tokens, length):
    session, losses = onnxruntime.InferenceSession(model), []
    for start in range(0, len(tokens), length):
        ids = np.array([tokens[start : start + length]])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        scores = log_softmax(session.run(["logits"], feeds)[0][0].astype(np.float64), axis=-1)
        losses += [-scores[place, token] for place, token in enumerate(ids[0, 1:])]
    return np.exp(np.mean(losses))


def test_perplexity_is_the_same_with_and_without_a_cache_or_padding_and_is_gated(generate, tiny, tmp_path):
    model = shutil.copy(tiny, tmp_path)
    uncached = decoders.saved(decoders.without_past(tiny), tmp_path / "uncached.onnx")
    expected = perplexity_of(uncached, decoders.write_tokenizer(tmp_path).encode(TEXT).ids, 40)
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    task = {"kind": "language-modeling", "data": "text.txt", "max_length": 40}
    jobs = generate(
        {
            "generating": {"onnx": model, "task": {**task, "min_relative": 0.999}},
            "padded": {"onnx": uncached, "generate": False, "edge_cases": False, "task": {**task, "batch": 3}},
            "limited": {"onnx": model, "task": {**task, "max": round(expected * 0.99)}},
            "relative": {"onnx": model, "task": {**task, "min_relative": 1.01}},
        }
    )
    assert [job["status"] for job in jobs.values()] == ["pass", "pass", "fail", "fail"]
    for job in jobs.values():
        assert job["metrics"]["perplexity"] == {"value": pytest.approx(expected, 1e-5), "unit": "", "better": "lower"}
    assert f"above the limit of {round(expected * 0.99)}; the model itself falls short" in jobs["limited"]["reason"]


def windows_of(tiny, path, **settings):
    graph, task = read_graph(tiny), TaskSpec("language-modeling", **{"max_length": 40, **settings})
    files = {file.stem if file.stem == "tokenizer" else file.name: str(file) for file in path.parent.glob("*.json")}
    request = BatchRequest(task, str(path), graph.inputs, graph.outputs, files)
    return [feeds["input_ids"][0].tolist() for feeds, _ in WindowBatcher(request)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.txt", f"{TEXT}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("wide.txt", TEXT.encode("utf-16")),
        ("wiki.test.raw", TEXT.encode("cp1252")),
        ("rows.jsonl", "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in PARAGRAPHS).encode()),
        ("rows.csv", "".join(f'"{text}"\n' for text in ("text", *PARAGRAPHS)).encode()),
    ],
)
def test_a_text_gives_the_same_windows_however_it_is_saved(tiny, tmp_path, name, content):
    tokens = decoders.write_tokenizer(tmp_path).encode(TEXT).ids
    (tmp_path / name).write_bytes(content)
    assert windows_of(tiny, tmp_path / name) == [tokens[:40], tokens[40:80], tokens[80:]]


def test_each_window_starts_with_the_models_first_token_and_too_little_text_is_refused(tiny, tmp_path):
    decoders.write_tokenizer(tmp_path, first_token=True)
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    windows = windows_of(tiny, tmp_path / "text.txt")
    assert [(window[0], len(window)) for window in windows] == [(255, 40), (255, 40), (255, 21)]
    assert all(window in windows for window in windows_of(tiny, tmp_path / "text.txt", limit=2))
    (tmp_path / "text.txt").write_text("\n")
    with pytest.raises(SetupError, match="too little text"):
        windows_of(tiny, tmp_path / "text.txt")


@pytest.mark.parametrize(
    ("task", "key"),
    [
        (TaskSpec("language-modeling", min=0.9), "min"),
        (TaskSpec("language-modeling", max=0.9), "max"),
        (TaskSpec("text-classification", max=30), "max"),
    ],
)
def test_a_gate_that_faces_the_wrong_way_is_refused(task, key):
    assert fault_of(task)[0] == key


def test_a_table_without_a_column_of_text_is_refused_until_one_is_numbered(tiny, tmp_path):
    tokenizer = decoders.write_tokenizer(tmp_path)
    (tmp_path / "rows.csv").write_text("one\ntwo\n")
    with pytest.raises(SetupError, match="there is no column 'text'"):
        windows_of(tiny, tmp_path / "rows.csv")
    assert windows_of(tiny, tmp_path / "rows.csv", columns={"text": "1"}) == [tokenizer.encode("one\n\ntwo").ids]


def test_a_window_is_no_longer_than_the_model_allows(tiny, tmp_path):
    decoders.write_tokenizer(tmp_path)
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    (tmp_path / "genai_config.json").write_text('{"model": {"context_length": 64}}')
    assert len(windows_of(tiny, tmp_path / "text.txt", max_length=None)[0]) == 64
    with pytest.raises(SetupError, match="the model has 64 positions"):
        windows_of(tiny, tmp_path / "text.txt", max_length=65)


def test_a_perplexity_far_below_the_references_is_a_fault():
    assert "may let tokens see later ones" in too_good({"perplexity": 1.01}, {"perplexity": 20})
    assert too_good({"perplexity": 19.8}, {"perplexity": 20}) == too_good({"top1": 90}, {"top1": 70}) == ""
