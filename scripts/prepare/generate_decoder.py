"""Prepare step: write a tiny decoder with a key-value cache, whose inputs and outputs have Optimum's names."""

from __future__ import annotations

import math

import numpy as np
import onnx
from graph_builder import Graph
from model_files import save_model
from onnx import TensorProto

VOCABULARY = 256
POSITIONS = 256
LAYERS = 2
HEADS = 4
HEAD_SIZE = 16
WIDTH = HEADS * HEAD_SIZE


def decoder(graph: Graph) -> None:
    """A GPT-like model."""
    ids = graph.input("input_ids", ["batch", "sequence"], TensorProto.INT64)
    mask = graph.input("attention_mask", ["batch", "total"], TensorProto.INT64)
    positions = graph.input("position_ids", ["batch", "sequence"], TensorProto.INT64)
    words = graph.node("Gather", graph.weight(VOCABULARY, WIDTH, spread=1), ids)
    state = graph.node("Add", words, graph.node("Gather", graph.weight(POSITIONS, WIDTH, spread=1), positions))
    penalty = _penalty(graph, mask, positions)
    presents = {}
    for layer in range(LAYERS):
        attended, cache = _attention(graph, graph.layer_norm(state, WIDTH), penalty, layer)
        presents.update(cache)
        state = graph.node("Add", state, attended)
        widened = graph.relu(graph.dense(graph.layer_norm(state, WIDTH), WIDTH, 2 * WIDTH))
        state = graph.node("Add", state, graph.dense(widened, 2 * WIDTH, WIDTH))
    logits = graph.dense(graph.layer_norm(state, WIDTH), WIDTH, VOCABULARY)
    graph.output("logits", logits, ["batch", "sequence", VOCABULARY])
    for name, value in presents.items():
        graph.output(name, value, ["batch", HEADS, "total", HEAD_SIZE])


def _penalty(graph: Graph, mask: str, positions: str) -> str:
    """What keeps a token from seeing padding and the tokens after it."""
    present = graph.node("Cast", mask, to=TensorProto.FLOAT)
    places = graph.node("CumSum", present, graph.constant(1, np.int64), exclusive=1)
    across, down = graph.constant([1, 2], np.int64), graph.constant([1, 3], np.int64)
    own = graph.node("Unsqueeze", graph.node("Cast", positions, to=TensorProto.FLOAT), down)
    ahead = graph.relu(graph.node("Sub", graph.node("Unsqueeze", places, across), own))
    absent = graph.node("Unsqueeze", graph.node("Sub", graph.constant(1), present), across)
    return graph.node("Mul", graph.node("Add", ahead, absent), graph.constant(-100))


def _attention(graph: Graph, state: str, penalty: str, layer: int) -> tuple[str, dict[str, str]]:
    """Return the layer's result, and its cache by the outputs' names."""

    def by_head() -> str:
        split = graph.reshape(graph.dense(state, WIDTH, WIDTH), 0, 0, HEADS, HEAD_SIZE)
        return graph.node("Transpose", split, perm=[0, 2, 1, 3])

    cache = {}
    for part in ("key", "value"):
        past = graph.input(f"past_key_values.{layer}.{part}", ["batch", HEADS, "past", HEAD_SIZE])
        cache[f"present.{layer}.{part}"] = graph.node("Concat", past, by_head(), axis=2)
    keys, values = cache.values()
    scores = graph.node("MatMul", by_head(), graph.node("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = graph.node("Add", graph.node("Div", scores, graph.constant(math.sqrt(HEAD_SIZE) / 2)), penalty)
    mixed = graph.node("MatMul", graph.node("Softmax", scores, axis=-1), values)
    joined = graph.reshape(graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, WIDTH)
    return graph.dense(joined, WIDTH, WIDTH), cache


def main() -> None:
    graph = Graph("generated-decoder")
    decoder(graph)
    model = graph.model()
    save_model(model)
    onnx.checker.check_model(model, full_check=True)


if __name__ == "__main__":
    main()
