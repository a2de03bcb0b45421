import importlib

import msgspec

from runner.specs.task import TaskSpec
from tests.rigs import tasks


def test_the_task_child_answers_and_refuses_in_the_files_of_1_0(tmp_path):
    main = importlib.import_module("runner.accuracy.tasks.__main__").main
    orders = importlib.import_module("runner.accuracy.tasks.orders")
    model = tasks.sentiment_model(tmp_path / "m.onnx")
    (data := tmp_path / "reviews.csv").write_text("text,label\ngood,1\nbad,0\n")

    def read(name, kind):
        return msgspec.json.decode((tmp_path / name).read_bytes(), type=kind)

    main("outline", tmp_path, str(model))
    outline = read(orders.ANSWER_FILE, orders.Outline)
    files = {"tokenizer": str(tmp_path / "vocab.txt")}
    order = orders.Order(TaskSpec("text-classification"), str(data), outline.inputs, outline.outputs, files)
    (tmp_path / orders.ORDER_FILE).write_bytes(msgspec.json.encode(order))
    main("score", tmp_path, str(model))
    assert read(orders.ANSWER_FILE, orders.Scores).values == {"accuracy": 100}

    main("outline", tmp_path, str(data))
    assert "is not an ONNX model" in read(orders.REFUSAL_FILE, orders.Refusal).cause
