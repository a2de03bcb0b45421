import pytest

from runner.kinds.model import task_work
from runner.kinds.model.engine_choice import chosen_engine, engine_name
from runner.specs.job import Job
from runner.specs.model import EngineSpec, ModelSpec
from runner.specs.release import Release, Runtime
from runner.specs.sources import PathSource
from runner.specs.task import TaskSpec
from runner.worker.values import load_file
from tests.rigs import tasks


@pytest.mark.parametrize(
    ("engine", "model_format", "release", "expected"),
    [
        (EngineSpec(), "onnx", None, "ort"),
        (EngineSpec(), "tf", None, "migraphx"),
        (EngineSpec(target="ref"), "onnx", Release("r"), "migraphx"),
        (EngineSpec(target="ref"), "onnx", Release("r", engine="onnx-mlir"), "onnx-mlir"),
        (EngineSpec(name="ort"), "onnx", Release("r", engine="migraphx"), "ort"),
    ],
)
def test_the_entry_chooses_first_then_the_release_then_what_the_model_needs(engine, model_format, release, expected):
    assert chosen_engine(engine, model_format, release) == expected


@pytest.mark.parametrize(("target", "name", "shapes"), [("ref", "migraphx", 1), (None, "ort", 2)])
def test_a_task_gets_one_shape_when_a_target_implies_migraphx(tmp_path, target, name, shapes):
    model = tasks.sentiment_model(tmp_path / "model.onnx")
    (data := tmp_path / "reviews.csv").write_text("text,label\ngood,1\nbad,0\ngood good film,1\n")
    task = TaskSpec("text-classification", data=str(data), batch=2)
    job = Job("id", "m", Release("r"), ModelSpec(PathSource(str(model)), engine=EngineSpec(target=target), task=task))

    prepared = task_work.prepare(job, Runtime("local"), model)

    assert engine_name(job) == name
    assert len({load_file(prepared.folder / batch)["input_ids"].shape for batch in prepared.batches}) == shapes
