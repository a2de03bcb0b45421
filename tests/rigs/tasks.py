"""Tiny models whose right answers can be worked out by eye, and their scores without dlm's processes."""

import numpy as np
from PIL import Image

from runner.accuracy.graph.reading import read_graph
from runner.accuracy.reference.cpu_reference import open_reference
from runner.kinds.model.task_files import files_of
from runner.specs.sources import PathSource
from runner.specs.task import TaskSpec
from runner.tasks.batching import Batcher
from runner.tasks.datasets import locate
from runner.tasks.messages import BatchRequest
from runner.tasks.scoring import Scorer
from tests.rigs.models import save_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "red", "fox", "##es", "cat", "dog", "what"]
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def _table(width, **rows):
    table = np.zeros((len(WORDS), width), np.float32)
    for word, row in rows.items():
        table[WORDS.index(word)] = row
    return table


def _text_model(path, outputs, body, shape="b,n", **weights):
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    graph = f"""(int64[{shape}] input_ids, int64[{shape}] attention_mask) => ({outputs}) {{
        vectors = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, two)
        masked = Mul(vectors, column)
        {body}
    }}"""
    return save_model(path, graph, one=np.array([1]), two=np.array([2]), **weights)


def sentiment_model(path, *, shape="b,n", damaged=False, quantized=False):
    """Class 1 where a text has more of `good` than of `bad`. Padding would count as `bad`, were it not masked."""
    table = _table(2, **{"good": (0, 0.1 if damaged else 1), "bad": (1, 0), "film": (0.5, 0), "[PAD]": (9, 0)})
    body = "logits = ReduceSum<keepdims = 0>(masked, one)"
    if quantized:  # with a step so coarse that nothing is left
        body = body.replace("logits", "sums") + " q = QuantizeLinear(sums, step) logits = DequantizeLinear(q, step)"
    return _text_model(path, "float[b,2] logits", body, shape, table=table, **({"step": 2.5} if quantized else {}))


def embedding_model(path, *, pooled=False):
    table = _table(
        3, **{"cat": (1, 0, 0), "dog": (1, 1, 0), "film": (0, 0, 1), "[PAD]": (9, -9, 9), "[CLS]": (0.01, 0, 0)}
    )
    if pooled:
        return _text_model(path, "float[b,3] vector", "vector = ReduceSum<keepdims = 0>(masked, one)", table=table)
    body = "pooler_output = ReduceMax<axes = [1], keepdims = 0>(vectors) tokens = Identity(vectors)"
    return _text_model(path, "float[b,3] pooler_output, float[b,n,3] tokens", body, table=table)


def answering_model(path):
    """It answers with `red foxes`, and with nothing where a passage has no such words."""
    table = _table(2, **{"red": (3, 0), "##es": (0, 3), "[CLS]": (1, 1)})
    body = "end_logits = Gather<axis = 2>(masked, second) start_logits = Gather<axis = 2>(masked, first)"
    return _text_model(path, "float[b,n] end_logits, float[b,n] start_logits", body, table=table, first=0, second=1)


def colour_model(path, *, shape="b,3,8,8", axes="2,3", element="float"):
    """The class is the strongest channel."""
    body = f"real = Cast<to = 1>(x) logits = ReduceMean<axes = [{axes}], keepdims = 0>(real)"
    return save_model(path, f"({element}[{shape}] x) => (float[b,3] logits) {{ {body} }}")


def save_picture(path, colour, size=(12, 10)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, COLOURS.get(colour, colour)).save(path, "PNG")
    return path


def batcher_of(model, kind, data, *, one_shape=False, seed=0, **settings):
    task, graph = TaskSpec(kind, **settings), read_graph(model)
    files = files_of(task, PathSource(str(model)))
    return Batcher(
        BatchRequest(task, str(locate(task, data)), graph.inputs, graph.outputs, files, None, one_shape, seed)
    )


def scores_of(model, kind, data, **settings):
    batcher, session = batcher_of(model, kind, data, **settings), open_reference(model)
    scorer = Scorer(batcher.reading)
    for feeds, rows in batcher:
        scorer.add(session.run(feeds, batcher.reading.outputs), rows)
    return {name: round(value, 4) for name, value in scorer.finish().values.items()}
