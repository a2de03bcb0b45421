"""Images that would take too much disk as batches."""

from pathlib import Path

import numpy as np
import pytest

from runner.tasks.messages import MAX_STORED_BYTES
from runner.tasks.streaming import MAX_WAITING_BATCHES, stream_batches
from runner.worker.values import save_values
from tests.rigs import tasks

SIDE = 512
# It is right for the task's first two batches, and then does something else.
ENGINE = """
import os, pathlib
import numpy as np

class Engine:
    seen = 0

    def __init__(self, model_path):
        pass

    def run(self, inputs):
        self.seen += len(inputs["x"]) == 5
        if self.seen > 2:
            {afterwards}
        return {{"logits": inputs["x"].mean(axis=(2, 3), dtype=np.float64).astype(np.float32)}}
"""


@pytest.fixture
def suite(dlm, empty_cache):
    """Ninety images, of which nine lie in the wrong class's folder."""
    assert 90 * 3 * SIDE * SIDE * 4 > MAX_STORED_BYTES
    tasks.colour_model(dlm.folder / "m.onnx", shape="b,3,h,w")
    for colour in tasks.COLOURS:
        for number in range(30):
            shown = "green" if colour == "red" and number < 9 else colour
            tasks.save_picture(dlm.folder / "images" / colour / f"{number}.png", shown)

    def write(extra=""):
        task = f"data: images, labels: [red, green, blue], batch: 5, preprocess: {{size: {SIDE}, mean: 0}}, min: 90"
        entry = f"onnx: m.onnx, dims: {{h: 4, w: 4}}, iterations: 1, task: {{kind: image-classification, {task}}}"
        dlm.write("models.yaml", f"models: [{{name: m, {entry}{extra}}}]")

    return write


def megabytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def test_a_large_task_is_scored_in_every_round_and_leaves_no_batches(dlm, suite, empty_cache):
    suite()
    job = dlm("run", "--rounds", "2", "--format", "json").job
    assert (job["status"], job["metrics"]["top1"]["value"], job["details"]["task"]["samples"]) == ("pass", 90, 90)
    assert megabytes_in(empty_cache) < 1
    assert not list((empty_cache / "streams").iterdir())
    assert not list(Path(job["log"]).parent.rglob("batch-*"))

    (dlm.folder / "images/blue/7.png").write_bytes(b"no image")
    job = dlm("run", "--format", "json").job
    assert (job["status"], job["phase"]) == ("error", "prepare")
    assert "7.png cannot be read as an image" in job["reason"]


@pytest.mark.parametrize(
    ("afterwards", "status", "reason"),
    [
        ("os.abort()", "crash", "SIGABRT"),
        ("return {'logits': np.zeros((1, 3), np.float32)}", "fail", "has the shape (1, 3) for a batch of 5"),
        ("pathlib.Path(IMAGES, 'red/9.png').write_bytes(b'cut')", "error", "9.png cannot be read as an image"),
        ("pathlib.Path(IMAGES, 'red/9.png').open('ab').write(b' ')", "error", "changed during the run"),
    ],
)
def test_a_stream_that_goes_wrong_on_either_side_ends_with_its_cause(dlm, suite, afterwards, status, reason):
    dlm.write("engine.py", ENGINE.format(afterwards=afterwards.replace("IMAGES", repr(str(dlm.folder / "images")))))
    suite(", engine: engine.py, edge_cases: off")
    job = dlm("run", "--format", "json").job
    assert job["status"] == status
    assert reason in job["reason"]


def test_only_a_few_batches_wait_and_a_missing_output_is_a_fault(tmp_path):
    model = tasks.colour_model(tmp_path / "m.onnx")
    for number in range(20):
        tasks.save_picture(tmp_path / "images" / ("red", "blue")[number % 2] / f"{number}.png", "red")
    batcher = tasks.batcher_of(
        model, "image-classification", tmp_path / "images", labels=("red", "green", "blue"), batch=1
    )
    folder, out = tmp_path / "stream", tmp_path / "out"
    folder.mkdir()
    out.mkdir()
    save_values(out / "batch-0.values", {"logits": np.ones((1, 3), np.float32)})
    assert stream_batches(batcher, folder, out).fault == "the engine left no batch-1.values"
    assert len(list(folder.iterdir())) == MAX_WAITING_BATCHES
