import json
from pathlib import Path

import numpy as np
import pytest

from runner.results.store import read_run
from runner.specs.task import TaskSpec, fault_of
from runner.tasks import gates
from tests.rigs import tasks
from tests.rigs.models import save_model

# The sound model gets nine of these right, and the damaged one five.
REVIEWS = "text,label\n" + "good film,1\n" * 4 + "bad film,0\n" * 4 + "good good good,1\ngood,0\n"


@pytest.fixture
def run(dlm):
    tasks.sentiment_model(dlm.folder / "sound.onnx")
    dlm.write("reviews.csv", REVIEWS)

    def run_entries(entries, *options):
        common = {"kind": "text-classification", "data": "reviews.csv"}
        models = [
            {"name": name, "onnx": "sound.onnx", **entry, "task": {**common, **entry.get("task", {})}}
            for name, entry in entries.items()
        ]
        for model in models:
            model["task"] = {key: value for key, value in model["task"].items() if value is not None}
        dlm.write("models.yaml", json.dumps({"defaults": {"iterations": 1, "warmup": 0}, "models": models}))
        result = dlm("run", "--format", "json", *options)
        run_entries.progress = result.stderr
        return {job["model"]: job for job in result.jobs}

    return run_entries


def test_floors_mean_what_was_meant_and_a_shortfall_is_explained(dlm, run):
    tasks.sentiment_model(dlm.folder / "damaged.onnx", damaged=True)
    tasks.sentiment_model(dlm.folder / "int8.onnx", quantized=True)
    relative = {"min_relative": "99%", "baseline": "sound"}
    jobs = run(
        {
            "sound": {"task": {"min": 0.9, "min_relative": 1}},
            "share": {"task": {"min": 0.91}},
            "limit on the metric": {"metrics": {"accuracy": {"min": 0.91}}},
            "damaged": {"onnx": "damaged.onnx", "task": relative},
            "int8": {"onnx": "int8.onnx", "task": relative},
        }
    )
    sound = jobs.pop("sound")
    assert (sound["status"], sound["metrics"]["accuracy"]) == ("pass", {"value": 90, "unit": "%", "better": "higher"})
    assert not list(Path(sound["log"]).parent.rglob("batch-*"))
    assert {job["status"] for job in jobs.values()} == {"fail"}
    assert jobs["share"]["reason"].startswith("accuracy is 90.00%, below the floor of 91.00%; the model itself")
    assert jobs["damaged"]["reason"].startswith("accuracy is 50.00%, below 99% of sound's 90.00%; the model itself")
    assert "quantizing cost accuracy, not the engine" in jobs["int8"]["reason"]


def test_missing_data_subsets_and_the_cache(dlm, run):
    entries = {
        "own": {"task": {"data": "absent.csv"}},
        "built-in": {"task": {"data": None, "dataset": "sst2", "min": 99}},
        "supplied": {"task": {"data": None, "dataset": "mine", "limit": 4, "min_relative": 0.99}},
    }
    jobs = run(entries, "--data", "mine=reviews.csv")
    assert jobs["own"]["status"] == "error"
    assert "absent.csv does not exist" in jobs["own"]["reason"]
    assert jobs["built-in"]["status"] == "pass"
    assert "latency_p50" in jobs["built-in"]["metrics"]
    assert "accuracy" not in jobs["built-in"]["metrics"]
    assert "not scored: give its data with --data sst2=PATH" in jobs["built-in"]["notes"]
    rows = read_run(next(dlm.folder.rglob("plan.json")).parent).rows
    assert [row.shown.verdict.doubts for row in rows] == [(), ("not scored: give its data with --data sst2=PATH",), ()]
    assert "scored on a subset: 4 of 10 samples, seed 0" in jobs["supplied"]["notes"]

    del entries["own"], entries["built-in"]
    run(entries, "--data", "mine=reviews.csv")
    assert "making batches" not in run.progress
    assert "on the reference" not in run.progress
    dlm.write("reviews.csv", "text,label\ngood,0\nbad,1\n")
    changed = run(entries, "--data", "mine=reviews.csv")["supplied"]
    assert (changed["status"], changed["metrics"]["accuracy"]["value"]) == ("inconclusive", 0)


def test_a_changed_picture_is_scored_again(dlm, run):
    tasks.colour_model(dlm.folder / "colours.onnx")
    entries = {"a": {"onnx": "colours.onnx", "task": {"kind": "image-classification", "data": "val"}}}
    for colour, top1 in (("red", 100), ("blue", 0)):
        tasks.save_picture(dlm.folder / "val/0/a.png", colour)
        assert run(entries)["a"]["metrics"]["top1"]["value"] == top1
    entries["a"]["task"].update(metric="top5", min=90)
    assert "top5 cannot fail" in run(entries)["a"]["reason"]


@pytest.mark.slow
def test_the_real_migraphx_is_blamed_for_its_pad_and_maxpool_fault(dlm, run):
    graph = """(float[b,3,4,4] x) => (float[b,3] logits) {
        padded = Pad(x, pads) largest = MaxPool<kernel_shape = [6,6]>(padded) flat = Flatten(largest)
        logits = Mul(flat, weights)
    }"""
    weights = np.array([1, -2, -2], np.float32)
    save_model(dlm.folder / "pool.onnx", graph, opset=13, pads=np.array([0, 0, 1, 1] * 2), weights=weights)
    tasks.save_picture(dlm.folder / "val/0/a.png", "red")
    pictures = {"kind": "image-classification", "data": "val", "min_relative": 0.99}
    entries = {"sound": {"task": {"min": 90, "batch": 3}}, "pool": {"onnx": "pool.onnx", "task": pictures}}
    jobs = run(entries, "--release", "migraphx-ref")
    assert (jobs["sound"]["status"], jobs["sound"]["metrics"]["accuracy"]["value"]) == ("pass", 90)
    assert jobs["pool"]["status"] == "fail"
    assert (
        "top1 is 0.00%, below 99% of the reference's 100.00%; the engine runs this model wrongly"
        in jobs["pool"]["reason"]
    )


@pytest.mark.parametrize(
    ("got", "own", "converted_to", "words"),
    [
        (50, 90, None, "the engine runs this model wrongly: it scores 90.00% on the reference"),
        (50, 90, "int8", "the engine's conversion to int8 cost accuracy"),
        (79.9, 80.1, None, "the engine's rounding tips it"),
        (70, 70, None, "quantizing cost accuracy, not the engine"),
        (30, 70, None, "quantizing cost accuracy, and the engine loses more"),
    ],
)
def test_whose_fault_a_shortfall_is(got, own, converted_to, words):
    floor = gates.absolute_floor("f1", 80)
    assert words in gates.blame(floor, {"f1": got}, {"f1": own}, converted_to=converted_to, is_quantized=True)


def test_shares_and_percentages_are_the_same_floor():
    assert [gates.absolute_floor("f1", typed).value for typed in (0.9, 90, 1)] == [90, 90, 100]
    assert [gates.absolute_floor("spearman", typed).value for typed in (0.86, 86)] == [0.86, 0.86]
    floors = [gates.relative_floor(TaskSpec("question-answering", min_relative=typed), 50) for typed in (0.99, 99, 1.5)]
    assert [floor.value for floor in floors] == [49.5, 49.5, 75]


@pytest.mark.parametrize(
    "settings",
    [
        {"min": 0},
        {"min": -1},
        {"min": 101},
        {"min": 1.5},
        {"min": float("nan")},
        {"min_relative": 0},
        {"metric": "top1"},
        {"limit": 0},
    ],
)
def test_a_gate_that_decides_nothing_is_refused(settings):
    assert fault_of(TaskSpec("text-classification", **settings))[0] == next(iter(settings))
