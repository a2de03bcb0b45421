"""Verdicts on an engine that does not clamp: the real MIGraphX provider, as the tests run it without a GPU.

It counts the sound runs that fail with one reference and with two. To show what the second reference lets through, each
planted fault runs both there and on onnxruntime's CPU provider, which has only the first.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from tabulate import tabulate

from benchmarks.verdicts import EXACT_KERNELS, status_of
from runner.accuracy.model_info import Habit, ReferenceRequest
from runner.accuracy.reference.cached import CachedReference
from runner.accuracy.reference.with_habit import fill_habit
from runner.assets.sources import obtain
from runner.records import Status
from runner.specs.sources import PreparedSource
from runner.support.bundled import bundled
from runner.worker.capabilities import NEWEST_QDQ_RULES
from tests.rigs import faults
from tests.rigs.models import prepare_here, run_engine, samples_of, spec_of
from tests.rigs.rocm_on_cpu import PROVIDER, provider_python
from tests.rigs.worker import ask

MODELS = {"conv": (), "transformer": ("--ops", "MatMul"), "inception": (), "shufflenet": ()}
FAULTS = [kind for kind in faults.KINDS if kind != "wrong batch row"]
HABIT = Habit("dropped-clamps", NEWEST_QDQ_RULES.takes, NEWEST_QDQ_RULES.reuses_quantized)
COLUMNS = ("sound runs", "fail with one", "fail with two", "faults", "caught on the CPU", "caught on MIGraphX")


def quantized(name):
    steps = bundled("scripts", "prepare")
    files = {"model": f"{name}.onnx", "samples": f"{name}.npz"}
    sources = {key: PreparedSource(str(steps / "generate.py"), output=file) for key, file in files.items()}
    arguments = ("$model", "--calibration", "$samples", *MODELS[name])
    return obtain(PreparedSource(str(steps / "quantize.py"), arguments, sources))


def on_migraphx(model, inputs, scratch):
    answer = ask(scratch, model, {"": tuple(inputs)}, engine={"provider": PROVIDER}, python=(provider_python(),))
    return [answer.outputs(0, sample) for sample in range(len(inputs))]


def try_seed(path, seed, fault_count, scratch):
    first = prepare_here(path, scratch / "first", seed=seed)
    (scratch / "second").mkdir()
    fill_habit(ReferenceRequest(spec_of(path), str(path)), HABIT, first.folder, scratch / "second")
    second = CachedReference(scratch / "second", first.facts)
    model, inputs, random = onnx.load(path), samples_of(first, "inputs"), np.random.default_rng(seed)

    def fails(outputs):
        return status_of(first, outputs) is Status.FAIL and status_of(second, outputs) is not Status.PASS

    sound = on_migraphx(model, inputs, scratch)
    counts = Counter({"sound runs": 1, "fail with two": fails(sound)})
    counts["fail with one"] = status_of(first, sound) is Status.FAIL
    for number in range(seed * fault_count, (seed + 1) * fault_count):
        if faulty := faults.plant(model, FAULTS[number % len(FAULTS)], random):
            on_cpu = run_engine(faulty.SerializeToString(), inputs, session_options=EXACT_KERNELS)
            counts["faults"] += 1
            counts["caught on the CPU"] += status_of(first, on_cpu) is Status.FAIL
            counts["caught on MIGraphX"] += fails(on_migraphx(faulty, inputs, scratch))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="for each model")
    parser.add_argument("--faults", type=int, default=3, help="for each seed")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    totals = {name: Counter() for name in (*MODELS, "all")}
    for name in MODELS:
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                counts = try_seed(quantized(name), seed, options.faults, Path(scratch))
            totals[name].update(counts)
            totals["all"].update(counts)
    rows = [[name, *(int(counts[column]) for column in COLUMNS)] for name, counts in totals.items()]
    print(tabulate(rows, ["model", *COLUMNS], tablefmt="github"))
    return 1 if totals["all"]["fail with two"] else 0


if __name__ == "__main__":
    sys.exit(main())
