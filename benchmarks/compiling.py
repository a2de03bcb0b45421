"""What saved programs spare a run of several rounds, on the real MIGraphX provider. Its GPU is a stand-in.

The stand-in compiles for the CPU in far less time than a GPU's kernels take, so `--compile-s` can add to that.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from tests.rigs.command import Dlm
from tests.rigs.gpus import GpuHost
from tests.rigs.models import save_model, weights
from tests.rigs.rocm_on_cpu import provider_python

WIDTH, LAYERS = 512, 4


def dense_model(path: Path) -> Path:
    nodes = " ".join(f"m{n} = MatMul(t{n}, w{n}) t{n + 1} = Tanh(m{n})" for n in range(LAYERS))
    text = f"(float[n,{WIDTH}] t0) => (float[n,{WIDTH}] t{LAYERS}) {{ {nodes} }}"
    return Path(save_model(path, text, **{f"w{n}": weights(WIDTH, WIDTH, seed=n) for n in range(LAYERS)}))


def measure(dlm: Dlm, env: dict[str, str], *options: object) -> tuple[float, int, float]:
    """Return a run's seconds, how many programs the provider compiled, and the row's `compile_time`."""
    started = time.perf_counter()
    job = dlm("run", "--release", "provider", "--format", "json", *options, env=env).job
    seconds = time.perf_counter() - started
    if job["status"] != "pass":
        raise SystemExit(f"the job is {job['status']}: {job['reason']}")
    logs = Path(job["log"]).parents[1].glob("*/log*")
    compiled = sum(log.read_text().count("Model Compile: Begin") for log in logs)
    return seconds, compiled, job["metrics"]["compile_time"]["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--compile-s", type=int, default=0, help="seconds that the stand-in adds to each compilation")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dlm, host = Dlm(folder), GpuHost(folder / "host", 1, gfx_target_version=90402)
        entry = {"name": "dense", "onnx": str(dense_model(folder / "dense.onnx")), "iterations": 2, "warmup": 0}
        release = {"python": str(provider_python()), "gpu": "amd"}
        dlm.write("models.yaml", json.dumps({"releases": {"provider": release}, "models": [entry]}))
        measure(dlm, host.env, "--recompile")  # makes the reference
        ways = {"--recompile": ["--recompile"], "first run": [], "later run": []}
        results: dict[str, list[tuple[float, int, float]]] = {way: [] for way in ways}
        for turn in range(options.turns):
            # A variable of MIGraphX's is part of a program's key, so each turn starts with none saved.
            env = {**host.env, "STAND_IN_COMPILE_S": str(options.compile_s), "MIGRAPHX_TURN": f"{scratch} {turn}"}
            for way, words in ways.items():
                results[way].append(measure(dlm, env, "--rounds", options.rounds, *words))
    print(f"{options.rounds} rounds, {options.compile_s} s added to each compilation, median of {options.turns} turns")
    for way, turns in results.items():
        ratio = statistics.median(own[0] / base[0] for own, base in zip(turns, results["--recompile"], strict=True))
        seconds, compiled, compile_ms = map(statistics.median, zip(*turns, strict=True))
        print(f"{way:12} {seconds:6.1f} s  ratio {ratio:.2f}  {compiled:g} compiled  compile_time {compile_ms:.0f} ms")


if __name__ == "__main__":
    main()
