"""Forms of the tiny decoder, and an engine that runs one with a fault in how it uses its cache."""

import subprocess
import sys
import textwrap

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from runner.support.bundled import bundled

PASTS = [f"past_key_values.{layer}.{part}" for layer in range(2) for part in ("key", "value")]

FAULTY_ENGINE = textwrap.dedent('''
    """onnxruntime, with the fault that the variable FAULT names."""
    import os
    import time

    import numpy as np
    import onnxruntime


    class Faulty:
        def __init__(self, path):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self.session = onnxruntime.InferenceSession(path, options)
            self.fault, _, size = os.environ.get("FAULT", "").partition(":")
            self.size = float(size or 0)
            self.random = np.random.default_rng(0)
            self.shapes, self.calls = set(), 0

        def run(self, inputs):
            self.calls += 1
            pasts = [name for name in inputs if name.startswith("past")]
            shape = inputs["attention_mask"].shape
            if self.fault.startswith("compiles") and shape not in self.shapes:
                time.sleep(self.size)
                self.shapes = {shape, *self.shapes} if self.fault == "compiles-and-keeps" else {shape}
            read = {name: self.misread(name, inputs[name]).astype(inputs[name].dtype) for name in pasts}
            names = [output.name for output in self.session.get_outputs()]
            outputs = dict(zip(names, self.session.run(None, {**inputs, **read})))
            for name in pasts:  # what it stores is sound, so only its reading shows
                outputs[name.replace("past_key_values", "present")][:, :, : inputs[name].shape[2]] = inputs[name]
            if self.fault == "nan" and shape[1] == self.size:
                outputs["logits"][0, 0, 0] = np.nan
            return outputs

        def misread(self, name, past):
            if self.fault in ("key", "value") and name.endswith(self.fault):
                return past * (1 + self.size)
            if self.fault == "last-key" and name == self.session.get_inputs()[-2].name:
                return past * (1 + self.size)
            if self.fault == "noise":
                return past * (1 + self.size * self.random.standard_normal(past.shape))
            if self.fault == "newest" and past.shape[2]:
                return np.concatenate([past[:, :, :-1], past[:, :, -1:] * 0], axis=2)
            if self.fault == "head":
                return np.concatenate([past[:, :-1], past[:, -1:] * (1 + self.size)], axis=1)
            if self.fault == "row":
                return past[:1].repeat(len(past), axis=0)
            if self.fault == "later" and self.calls > self.size:
                return past * 1.03
            return past
''')


def prepare(script, folder, *arguments):
    """Run one of dlm's prepare steps in a new folder, and return its model."""
    folder.mkdir(parents=True)
    subprocess.run([sys.executable, bundled("scripts/prepare", script), *arguments], cwd=folder, check=True)
    return folder / "model.onnx"


def saved(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def in_four_bits(source, path, level):
    """Replace each product with weights by a MatMulNBits of blocks of 32."""
    model = onnx.load(source)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights:
            name, (inward, outward) = node.input[1], weights[node.input[1]].shape
            blocks = weights[name].T.reshape(outward, -1, 32)
            scales = np.abs(blocks).max(-1, keepdims=True) / 7
            codes = (np.round(blocks / scales) + 8).astype(np.uint8)
            packed = {f"{name}.codes": codes[..., ::2] | codes[..., 1::2] << 4, f"{name}.scales": scales.ravel()}
            model.graph.initializer.remove(next(each for each in model.graph.initializer if each.name == name))
            model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in packed.items())
            sizes = {"K": inward, "N": outward, "bits": 4, "block_size": 32, "accuracy_level": level}
            inputs = [node.input[0], *packed]
            node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return saved(model, path)


def with_scaled_past(source, path, factor):
    """A faulty export: the graph itself scales the first layer's past keys as it reads them."""
    model = onnx.load(source)
    for node in model.graph.node:
        node.input[:] = ["scaled" if name == PASTS[0] else name for name in node.input]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
    model.graph.node.insert(0, helper.make_node("Mul", [PASTS[0], "factor"], ["scaled"]))
    return saved(model, path)


def without_past(source):
    model = onnx.load(source)
    for node in model.graph.node:
        if node.op_type == "Concat" and node.input[0] in PASTS:
            node.CopyFrom(helper.make_node("Identity", node.input[1:], node.output))
    del model.graph.input[3:]
    return model


def as_two_graphs(source, folder):
    """Optimum's separate graphs."""
    saved(onnx.load(source), folder / "decoder_with_past_model.onnx")
    return saved(without_past(source), folder / "decoder_model.onnx")


def as_merged(source, path):
    """Optimum's merged graph: an If chooses between the two. As there, a name may have another type in each."""
    model, branches = onnx.load(source), {}
    for name, graph in (("then_branch", model.graph), ("else_branch", without_past(source).graph)):
        twin = helper.make_node("Shape", ["input_ids"], ["twin"])
        if name == "then_branch":
            twin = helper.make_node("Sqrt", [PASTS[0]], ["twin"])
        doubled = helper.make_node("Add", ["twin", "twin"], ["doubled"])
        results = [
            helper.make_node("Identity", [f"inner.{each.name}"], [f"result.{each.name}"]) for each in graph.output
        ]
        outputs = {each.name for each in graph.output}
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [f"inner.{each}" if each in outputs else each for each in names]
        declared = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in results]
        branches[name] = helper.make_graph([twin, doubled, *graph.node, *results], name, [], declared)
    del model.graph.node[:]
    model.graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    model.graph.node.append(
        helper.make_node("If", ["use_cache_branch"], [each.name for each in model.graph.output], "choice", **branches)
    )
    return saved(model, path)


def like_genai(path, opset=17):
    """Two layers as onnxruntime-genai writes them: GroupQueryAttention, no positions, and a head's size left open."""
    random, width = np.random.default_rng(0), 64
    angles = np.arange(128)[:, None] / 10000 ** (np.arange(8) / 8)
    weights = {"words": random.standard_normal((256, width)), "cos": np.cos(angles), "sin": np.sin(angles)}
    node = helper.make_node
    nodes = [
        node("Gather", ["words", "input_ids"], ["state0"]),
        node("ReduceSum", ["attention_mask", "one"], ["count"], keepdims=0),
        node("Sub", ["count", "one"], ["last"]),
        node("Cast", ["last"], ["seqlens"], to=TensorProto.INT32),
        node("ReduceMax", ["count"], ["longest"], keepdims=0),
        node("Cast", ["longest"], ["total"], to=TensorProto.INT32),
    ]
    for layer in range(2):
        for name, outward in (("q", width), ("k", width // 2), ("v", width // 2)):
            weights[f"w{name}{layer}"] = random.standard_normal((width, outward)) / 8
            nodes.append(node("MatMul", [f"state{layer}", f"w{name}{layer}"], [f"{name}{layer}"]))
        pasts = PASTS[2 * layer : 2 * layer + 2]
        inputs = [f"q{layer}", f"k{layer}", f"v{layer}", *pasts, "seqlens", "total", "cos", "sin"]
        outputs = [f"mixed{layer}", *(name.replace("past_key_values", "present") for name in pasts)]
        heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        nodes.append(node("GroupQueryAttention", inputs, outputs, domain="com.microsoft", **heads))
        nodes.append(node("Add", [f"state{layer}", f"mixed{layer}"], [f"state{layer + 1}"]))
    weights["head"] = random.standard_normal((width, 256)) / 8
    nodes.append(node("MatMul", ["state2", "head"], ["logits"]))

    def port(name, *dims, element=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, element, ["batch_size", *dims])

    inputs = [port("input_ids", "sequence_length", element=TensorProto.INT64)]
    inputs.append(port("attention_mask", "total_sequence_length", element=TensorProto.INT64))
    inputs += [port(name, 2, "past_sequence_length", "kv_cache_dim") for name in PASTS]
    presents = [name.replace("past_key_values", "present") for name in PASTS]
    outputs = [port("logits", "sequence_length", 256)]
    outputs += [port(name, 2, "total_sequence_length", "kv_cache_dim") for name in presents]
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    constants.append(numpy_helper.from_array(np.array([1]), "one"))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "genai", inputs, outputs, constants)
    saved(helper.make_model(graph, opset_imports=opsets, ir_version=10 if opset > 20 else 8), path)
    (path.parent / "genai_config.json").write_text('{"model": {"decoder": {"head_size": 16}}}')
    return path


def write_tokenizer(folder, *, first_token=False):
    """A tokenizer of one token for each byte."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if first_token:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 255)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer
