"""What `dlm check` costs, against Polygraphy and against a bare script."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.measuring import in_turns, line, measured
from runner.assets.sources import obtain
from runner.kinds.model.kind import model_of
from runner.suite.loading import load_suite
from runner.support.bundled import bundled
from runner.support.environments import python_with
from tests.rigs.command import DLM

_TOKENS = ("input_ids", "attention_mask", "token_type_ids")
# For each: the built-in entry, the shapes of its inputs, and the targets for a first and for a repeated check.
_MODELS = {
    "a tiny model": ("smoke-conv-fp32", {}, 1.5, 2),
    "int8 MiniLM": ("minilm-int8", dict.fromkeys(_TOKENS, (1, 128)), 2.5, None),
    "int8 ResNet-50": ("resnet50-int8", {"pixel_values": (1, 3, 224, 224)}, 3, 1.5),
}
# What a user would write for the same row: the outputs against an unoptimised session, and a median time.
_BARE_SCRIPT = """
import statistics, sys, time
import numpy as np, onnxruntime as ort

plain = ort.SessionOptions()
plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
reference, session = ort.InferenceSession(sys.argv[1], plain), ort.InferenceSession(sys.argv[1])
(port,) = session.get_inputs()
shape = [size if isinstance(size, int) else 1 for size in port.shape]
feeds = {port.name: np.random.default_rng(0).standard_normal(shape, np.float32)}
print(np.abs(session.run(None, feeds)[0] - reference.run(None, feeds)[0]).max())
times = []
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    session.run(None, feeds)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
"""
_BARE_RUNS = 50


def built_in(name: str) -> Path:
    (entry,) = (entry for entry in load_suite(str(bundled("models.yaml"))).entries if entry.name == name)
    return obtain(model_of(entry.job).source)


def check_seconds(model: Path, shapes: dict[str, tuple[int, ...]], *, is_first: bool) -> float:
    if is_first:
        shutil.rmtree("cache", ignore_errors=True)
    options = [f"--input-dim={name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
    return measured(DLM, "check", model, *options, env={"DLM_CACHE": "cache"}).seconds


def first_check() -> Iterator[str]:
    same = [f"{name}=={version(name)}" for name in ("numpy", "onnx", "onnxruntime")]
    polygraphy = python_with(["polygraphy==0.53.6", *same], timeout_s=0).with_name("polygraphy")
    for title, (name, shapes, target, _) in _MODELS.items():
        model = built_in(name)
        options = ["--input-shapes", *(f"{port}:{list(shape)}" for port, shape in shapes.items())] if shapes else []
        theirs = (polygraphy, "run", model, "--onnxrt", "--onnxrt", *options)
        ratio, detail = in_turns(
            partial(check_seconds, model, shapes, is_first=True),
            lambda theirs=theirs: measured(*theirs).seconds,
            turns=5,
        )
        yield line(f"first check / polygraphy, {title}", ratio, f"at most {target}", ratio <= target, detail)


def repeated_check() -> Iterator[str]:
    for title, (name, shapes, _, target) in _MODELS.items():
        if target is None:
            continue
        model = built_in(name)
        ratio, detail = in_turns(
            partial(check_seconds, model, shapes, is_first=False),
            lambda model=model: measured(sys.executable, "-c", _BARE_SCRIPT, model, _BARE_RUNS).seconds,
            turns=5,
        )
        yield line(f"repeated check / bare script, {title}", ratio, f"at most {target}", ratio <= target, detail)
