"""Read or run a frozen graph. It runs by path in TensorFlow's own environment, which has nothing of dlm installed.

`tensorflow_script.py REQUEST ANSWER`: both are JSON files. With `inputs`, the request asks for a run.
"""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

_MOVERS = ("Identity", "Reshape", "Cast", "ExpandDims", "Squeeze", "Transpose", "StridedSlice")
_NOT_OUTPUTS = ("Const", "Placeholder", "PlaceholderWithDefault", "SaveV2", "RestoreV2")


def describe(graph: Any, names: list[str]) -> dict[str, Any]:
    operations = graph.get_operations()
    ends = [each for each in operations if each.outputs and not any(tensor.consumers() for tensor in each.outputs)]
    names = names or [each.name for each in ends if each.type not in _NOT_OUTPUTS]
    nodes = [each.name for each in operations]
    if not names or any(name.partition(":")[0] not in nodes for name in names):
        return {"nodes": nodes}
    ancestors = {name: _ancestors(_tensor(graph, name)) for name in names}
    needed = set().union(*ancestors.values())
    return {
        "nodes": nodes,
        "inputs": [_input(each.outputs[0]) for each in operations if each.type == "Placeholder" and each in needed],
        "outputs": {name: _output(_tensor(graph, name), ancestors[name]) for name in names},
        "operators": {each.type: each.name for each in reversed(operations) if each in needed},
        "channels_first": any(each.node_def.attr["data_format"].s == b"NCHW" for each in needed if "Conv" in each.type),
        "version": tf.__version__,
    }


def run(graph: Any, names: list[str], input_files: list[str], output_files: list[str]) -> dict[str, Any]:
    values = _values_module()
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        for source, target in zip(input_files, output_files, strict=True):
            feeds = {_tensor(graph, name): value for name, value in values.load_file(source).items()}
            for tensor, value in feeds.items():
                if isinstance(value, values.Bits):
                    feeds[tensor] = value.bits.view(tensor.dtype.as_numpy_dtype)
            results = session.run([_tensor(graph, name) for name in names], feeds)
            values.save_values(target, dict(zip(names, map(np.asarray, results), strict=True)))
    return {}


def _load(path: str) -> Any:
    definition = tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())
    with tf.Graph().as_default() as graph:
        for node in definition.node:
            node.device = ""
        tf.import_graph_def(definition, name="")
    return graph


def _tensor(graph: Any, name: str) -> Any:
    return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")


def _ancestors(tensor: Any) -> set[Any]:
    found, pending = {tensor.op}, [tensor.op]
    while pending:
        new = {source.op for source in pending.pop().inputs} - found
        found |= new
        pending += new
    return found


def _input(tensor: Any) -> dict[str, Any]:
    rows, moved = [], [tensor]
    for each in moved:
        for reader in each.consumers():
            if reader.type in _MOVERS and reader.inputs[0] is each:
                moved += reader.outputs
            elif reader.type.startswith("Gather") and reader.inputs[1] is each and reader.inputs[0].shape.rank:
                axis = tf.get_static_value(reader.inputs[2]) if len(reader.inputs) > 2 else 0
                rows.append(reader.inputs[0].shape[int(axis or 0)])
            elif reader.type == "OneHot" and reader.inputs[0] is each:
                rows.append(tf.get_static_value(reader.inputs[1]))
    return {
        "name": tensor.op.name,
        "type": tensor.dtype.name,
        "dims": None if tensor.shape.rank is None else tensor.shape.as_list(),
        "table_rows": min((int(count) for count in rows if count is not None), default=None),
    }


def _output(tensor: Any, ancestors: set[Any]) -> dict[str, Any]:
    source = tensor.op
    while source.type in _MOVERS:
        source = source.inputs[0].op
    random = sorted(
        each.name for each in ancestors if each.type.startswith(("Random", "TruncatedNormal", "Multinomial"))
    )
    return {
        "type": tensor.dtype.name,
        "source": source.type,
        "types": sorted({result.dtype.name for each in ancestors if each.type != "Const" for result in each.outputs}),
        "quantizes": any(each.type.startswith(("FakeQuant", "Quantize")) for each in ancestors),
        "random": random[0] if random else "",
    }


def _values_module() -> Any:
    spec = importlib.util.spec_from_file_location("values", Path(__file__).parents[2] / "worker/values.py")
    assert spec
    assert spec.loader
    module = sys.modules["values"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main(request_file: str, answer_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    try:
        graph = _load(request["model"])
        if "inputs" in request:
            answer = run(graph, request["names"], request["inputs"], request["outputs"])
        else:
            answer = describe(graph, request["names"])
    except Exception as error:  # TensorFlow's and protobuf's errors share no base of their own
        text = getattr(error, "message", None) or str(error)
        answer = {"error": text.rpartition("<module>\n")[2].partition("Original stack trace")[0]}
    Path(answer_file).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
