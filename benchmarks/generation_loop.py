"""The time of dlm's generation loop, against a bare loop round the same session. The target is at most 3% more.

The two take turns in random order, so that both meet the same load. A second bare loop shows the noise of the method.
"""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from runner.accuracy.generation.layout import GraphPorts, decoder_of
from runner.accuracy.graph.reading import read_graph
from runner.worker.engines.ort_session import Session
from runner.worker.generation.loop import Loop
from runner.worker.generation.messages import Decoder
from runner.worker.generation.ort_steppers import HostStepper
from runner.worker.protocol import EngineSettings
from tests.rigs import decoders

TARGET = 1.03
PROMPT_TOKENS = NEW_TOKENS = 32


def bare_loop(session: Session, decoder: Decoder, prompt: np.ndarray) -> Callable[[], None]:
    """Nothing but the calls and the choice of each token: even the masks and positions are made beforehand."""
    names, wanted = [tensor.past for tensor in decoder.cache], decoder.step_outputs
    empty = [np.zeros(tensor.shape, tensor.type) for tensor in decoder.cache]
    taken = {port.name for port in decoder.graphs[0].inputs}
    steps = []
    for total in range(PROMPT_TOKENS, PROMPT_TOKENS + NEW_TOKENS):
        positions = np.arange(total)[None] if total == PROMPT_TOKENS else np.array([[total - 1]])
        fixed = {"attention_mask": np.ones((1, total), np.int64), "position_ids": positions}
        steps.append({name: value for name, value in fixed.items() if name in taken})

    def generate() -> None:
        tokens, cache = prompt, empty
        for fixed in steps:
            logits, *cache = session.native.run(wanted, dict(zip(names, cache), input_ids=tokens, **fixed))  # noqa: B905
            tokens = logits[:, -1:].argmax(-1)

    return generate


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def compare(model: Path, head_size: int, seconds: float) -> tuple[float, float, float]:
    """Return the bare time of a token in milliseconds, and the median ratios to it of dlm's and another bare loop's."""
    graph = read_graph(model)
    decoder = decoder_of([GraphPorts(str(model), graph.inputs, graph.outputs)], {}, head_size)
    session, prompt = Session(str(model), EngineSettings(threads=1)), np.arange(PROMPT_TOKENS)[None]
    ways = {
        "dlm": Loop(decoder, [HostStepper(session, decoder.step_outputs)], prompt, NEW_TOKENS).timed,
        "bare": bare_loop(session, decoder, prompt),
        "control": bare_loop(session, decoder, prompt),
    }
    turns, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline or len(turns) < 9:
        turns.append({name: seconds_of(ways[name]) for name in random.sample(list(ways), len(ways))})
    own, control = (statistics.median(turn[name] / turn["bare"] for turn in turns) for name in ("dlm", "control"))
    return statistics.median(turn["bare"] for turn in turns) * 1e3 / NEW_TOKENS, own, control


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="decoders of one graph, besides the tiny one")
    parser.add_argument("--head-size", type=int, default=64, help="for a graph that leaves it open")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for model in (decoders.prepare("generate_decoder.py", Path(folder, "tiny")), *options.models):
            bare_ms, own, control = compare(model, options.head_size, options.seconds)
            print(f"{model.parent.name}: {bare_ms:.3g} ms a token; dlm {own:.3f} times that, a bare loop {control:.3f}")
            ratios.append(own)
    raise SystemExit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
