"""Prepare step: export a Hugging Face model to ONNX. It needs torch, transformers, onnx and onnxruntime."""

from __future__ import annotations

import argparse
import inspect
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from export_cache import Tensors, WithCache, causal_mask, example_step, open_axes
from model_files import NEWEST_OPSET, copy_companions, load_model, save_model

_SEQUENCE = {0: "batch", 1: "sequence"}
_BATCH = {0: "batch"}
_WITH_CACHE = "text-generation-with-past"
# For each task: the class that loads the model, and the open axes of each output.
_TASKS = {
    "feature-extraction": ("AutoModel", {"last_hidden_state": _SEQUENCE}),
    "text-classification": ("AutoModelForSequenceClassification", {"logits": _BATCH}),
    "token-classification": ("AutoModelForTokenClassification", {"logits": _SEQUENCE}),
    "question-answering": ("AutoModelForQuestionAnswering", {"start_logits": _SEQUENCE, "end_logits": _SEQUENCE}),
    "text-generation": ("AutoModelForCausalLM", {"logits": _SEQUENCE}),
    _WITH_CACHE: ("AutoModelForCausalLM", {"logits": _SEQUENCE}),
    "image-classification": ("AutoModelForImageClassification", {"logits": _BATCH}),
}
# The MIGraphX of ROCm 5.7 lacks LayerNormalization, which the exporter writes from opset 17 on.
_DEFAULT_OPSET = 14
_DEFAULT_IMAGE_SIDE = 224
_LARGEST_RELATIVE_ERROR = 1e-3


class _Positional(torch.nn.Module):
    """The exporter wants tensors in a row, in and out."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str], *, causal: bool) -> None:
        super().__init__()
        self.model, self._inputs, self._outputs, self._causal = model, inputs, outputs, causal

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = dict(zip(self._inputs, tensors))
        if self._causal:
            mask = arguments["attention_mask"]
            arguments.update(attention_mask=causal_mask(mask, mask.shape[1]), use_cache=False)
        result = self.model(**arguments)
        return tuple(result[name] for name in self._outputs)


def _text_example(model: torch.nn.Module, folder: Path, batch: int, length: int) -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.save("tokenizer.json")  # some repositories have only the older vocabulary files
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 :] = 0
    example = {"input_ids": torch.randint(tokenizer.vocab_size, mask.shape), "attention_mask": mask}
    if "token_type_ids" in set(tokenizer.model_input_names) & set(inspect.signature(model.forward).parameters):
        example["token_type_ids"] = torch.zeros_like(mask)
    return example


def _example(task: str, model: torch.nn.Module, folder: Path, batch: int, length: int) -> dict[str, torch.Tensor]:
    if task != "image-classification":
        return _text_example(model, folder, batch, length)
    side = getattr(model.config, "image_size", _DEFAULT_IMAGE_SIDE)
    return {"pixel_values": torch.randn(batch, getattr(model.config, "num_channels", 3), side, side)}


def _export(module: torch.nn.Module, example: Tensors, outputs: list[str], axes: dict, opset: int) -> None:
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            f"{scratch}/model.onnx",
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,
        )
        save_model(load_model(Path(scratch, "model.onnx")))


def _check_export(example: Tensors, expected: Tensors) -> None:
    """Tracing can freeze a size or a branch without a word, so compare on other sizes than those traced."""
    import onnxruntime

    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    results = session.run(list(expected), {name: tensor.numpy() for name, tensor in example.items()})
    for name, result in zip(expected, results):
        wanted = expected[name].numpy()
        error = np.abs(result - wanted).max() / np.abs(wanted).max()
        print(f"{name} differs from PyTorch's by {error:.1e} of its largest value")
        if not error <= _LARGEST_RELATIVE_ERROR:
            raise SystemExit(f"error: the exported model does not compute the {name} that PyTorch does")


def _export_plain(model: torch.nn.Module, folder: Path, task: str, opset: int) -> None:
    example, output_axes = _example(task, model, folder, batch=2, length=8), _TASKS[task][1]
    inputs, outputs = list(example), list(output_axes)
    input_axes = dict.fromkeys(inputs, _BATCH if task == "image-classification" else _SEQUENCE)
    module = _Positional(model, inputs, outputs, causal=task == "text-generation")
    _export(module, example, outputs, {**input_axes, **output_axes}, opset)
    example = _example(task, model, folder, batch=3, length=13)
    with torch.no_grad():
        expected = model(**example)
    _check_export(example, {name: expected[name] for name in outputs})


def _export_with_cache(model: torch.nn.Module, opset: int) -> None:
    inputs, outputs = example_step(model, batch=2, past=5, new=4)
    _export(WithCache(model), inputs, list(outputs), open_axes(inputs, outputs), opset)
    _check_export(*example_step(model, batch=3, past=0, new=13))
    _check_export(*example_step(model, batch=1, past=13, new=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model's folder, or any file in it")
    parser.add_argument("--task", choices=_TASKS, required=True)
    parser.add_argument("--opset", type=int, choices=range(13, NEWEST_OPSET + 1), default=_DEFAULT_OPSET)
    options = parser.parse_args()
    if not options.model.exists():
        parser.error(f"{options.model} does not exist. Name it under the step's `sources`, and pass it as $NAME.")
    folder = options.model if options.model.is_dir() else options.model.parent
    class_name, _ = _TASKS[options.task]
    torch.manual_seed(0)
    model, report = getattr(transformers, class_name).from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
    )
    if missing := [name for name in report["missing_keys"] if not name.startswith("pooler.")]:
        raise SystemExit(f"error: the model has no weights for {', '.join(missing[:3])}. Is it made for this --task?")
    copy_companions(folder)
    if options.task == _WITH_CACHE:
        _export_with_cache(model.eval(), options.opset)
    else:
        _export_plain(model.eval(), folder, options.task, options.opset)


if __name__ == "__main__":
    main()
