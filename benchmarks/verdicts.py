"""How many faults that are planted in an engine the default checks catch, and how many sound engines they fail.

The engine is onnxruntime, which has the fault in whatever model it gets: the whole one, or the probe of its layers.
Every fault counts that changes any bit of any layer's result.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from tabulate import tabulate

from runner.accuracy.tolerance.compare import worst_status
from runner.assets.sources import obtain
from runner.records import Status
from runner.suite.loading import load_suite
from runner.support.bundled import bundled
from runner.worker.failures import EngineFailure
from tests.rigs import faults
from tests.rigs.layers import ProbeHere
from tests.rigs.models import judge_outputs, prepare_here, run_engine, samples_of

TARGET = 0.98
BATCH = 2
# A sound engine does not saturate, whatever the CPU.
EXACT_KERNELS = {"session.x64quantprecision": "1"}
PRECISIONS = ("fp32", "fp16", "int8")
SUITES = (bundled("models.yaml"), Path(__file__).with_name("untuned.yaml"))
SETS = {
    "generated": [
        *(f"smoke-{net}-{precision}" for net in ("conv", "transformer") for precision in PRECISIONS),
        *("generated-unet3d", "generated-detector", "generated-inception", "generated-shufflenet-int8"),
    ],
    "real": [
        *("minilm-fp32", "minilm-int8", "minilm-int8-qdq", "distilbert-sst2-int8", "bert-base-fp16"),
        *(f"resnet50-{precision}" for precision in PRECISIONS),
    ],
    "untuned": [f"{net}-{precision}" for net in ("distilgpt2", "vit") for precision in PRECISIONS],
}


def model_sources():
    return {entry.job.model: entry.job.work for suite in SUITES for entry in load_suite(str(suite)).entries}


def precision_of(name):
    return next((precision for precision in PRECISIONS if precision in name), "fp32")


def status_of(prepared, outputs):
    return worst_status(result.status for result in judge_outputs(prepared, outputs))


def run(model, inputs, **settings):
    return run_engine(model.SerializeToString(), inputs, **(settings or {"session_options": EXACT_KERNELS}))


def are_equal(samples, others):
    pairs = zip(samples, others, strict=True)
    return all(np.array_equal(one[name], other[name], equal_nan=True) for one, other in pairs for name in one)


class Trial:
    """One model on one seed's inputs."""

    def __init__(self, path, model, seed, scratch):
        self._path, self._model, self._scratch = path, model, scratch
        self._prepared = prepare_here(path, scratch / "reference", seed=seed, dims={"batch": BATCH}, edge_cases=False)
        self._inputs = samples_of(self._prepared, "inputs")
        self._has_layers = self._prepared.facts.needs_layer_check
        self._sound = run(model, self._inputs)

    @cached_property
    def _probe(self):
        return ProbeHere(self._path, self._prepared, self._scratch / "probe")

    @cached_property
    def _sound_layers(self):
        return run(self._probe.model, self._probe.inputs)

    def sound_runs(self, original):
        """Yield the statuses of stand-ins for engines that are right and round otherwise. `original` is in fp32."""
        yield "optimised", self._status(self._sound, self._sound_layers if self._has_layers else None)
        if original:
            yield "in fp32", self._status(run(original, self._inputs))
            in_16_bits = run(
                faults.rounding_after_every_node(self._probe.model), self._probe.inputs, optimization="off"
            )
            rounding = faults.rounding_every_result(original)
            yield "rounding every result", self._status(run(rounding, self._inputs, optimization="off"), in_16_bits)
        elif unrounded := faults.skipping_quantization(self._model):
            yield "unrounded activations", self._status(run(unrounded, self._inputs, optimization="off"))

    def _status(self, outputs, layers=None):
        return Status.FAIL if layers and self._probe.wrong(layers) else status_of(self._prepared, outputs)

    def fault(self, kind, random):
        """Return which checks catch one fault, or None where the engine refuses it or it changes nothing."""
        if kind == "wrong batch row":
            return self._wrong_row(random)
        if not (faulty := faults.plant(self._model, kind, random)):
            return None
        fault = faults.Fault(self._model, faulty)
        try:
            outputs = run(faulty, self._inputs)
            del faulty
            end_to_end = with_layers = status_of(self._prepared, outputs) is Status.FAIL
            if not end_to_end:
                probe = fault.struck(self._probe.model)
                with_layers = bool(self._probe.wrong(run(probe, self._probe.inputs)))
                if not with_layers and are_equal(self._unoptimised(probe), self._unoptimised(self._probe.model)):
                    return None
        except EngineFailure:  # such a fault needs no tolerance to be caught
            return None
        return self._record(str(fault), end_to_end, with_layers)

    def _wrong_row(self, random):
        name, row = random.choice(list(self._sound[0])), random.integers(BATCH)
        end_to_end = status_of(self._prepared, faults.with_row_of_neighbour(self._sound, name, row)) is Status.FAIL
        with_layers = end_to_end or bool(self._probe.wrong(faults.with_row_of_neighbour(self._sound_layers, name, row)))
        return self._record(name, end_to_end, with_layers)

    def _unoptimised(self, probe):
        """A fault may change a fusion, and so some bits, although it changes no result itself."""
        return run(probe, self._probe.inputs, optimization="off", session_options=EXACT_KERNELS)

    def _record(self, place, end_to_end, with_layers):
        by_default = with_layers if self._has_layers else end_to_end
        return {"at": place, "end to end": end_to_end, "by default": by_default, "with layers": with_layers}


def try_model(name, sources, options):
    """Yield a record for each sound run and each fault."""
    path = obtain(sources[name].source)
    model, random = onnx.load(path), np.random.default_rng(options.first_seed)
    original = onnx.load(obtain(sources[name.replace("fp16", "fp32")].source)) if "fp16" in name else None
    for place in range(options.seeds):
        seed = options.first_seed + place
        with tempfile.TemporaryDirectory() as scratch:
            trial = Trial(path, model, seed, Path(scratch))
            for engine, status in trial.sound_runs(original):
                yield {"model": name, "seed": seed, "sound": engine, "status": status}
            for number in range(place, options.faults, options.seeds):
                kind = faults.KINDS[(number + number // len(faults.KINDS)) % len(faults.KINDS)]
                if caught := trial.fault(kind, random):
                    yield {"model": name, "seed": seed, "fault": kind, **caught}


def tallies_of(records):
    """Count by set of models and precision."""
    tallies = defaultdict(Counter)
    for record in records:
        group = next((title for title, names in SETS.items() if record["model"] in names), "other")
        for tally in (tallies[group, precision_of(record["model"])], tallies["all", precision_of(record["model"])]):
            if "sound" in record:
                tally.update(["sound runs", f"sound, {record['status']}"])
            else:
                tally.update(["faults", *(key for key, value in record.items() if value is True)])
    order = [*SETS, "other", "all"]
    return dict(sorted(tallies.items(), key=lambda each: (order.index(each[0][0]), PRECISIONS.index(each[0][1]))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["generated"], help=f"entries, or {', '.join(SETS)}")
    parser.add_argument("--seeds", type=int, default=3, help="for each model")
    parser.add_argument("--first-seed", type=int, default=0, help="of the inputs and the faults")
    parser.add_argument("--faults", type=int, default=60, help="for each model")
    parser.add_argument("--records", type=Path, help="add each result to this JSON Lines file, and sum up all of it")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    sources = model_sources()
    has_earlier = options.records and options.records.exists()
    records = list(map(json.loads, options.records.read_text().splitlines())) if has_earlier else []
    for name in (name for word in options.models for name in SETS.get(word, [word])):
        print(name, file=sys.stderr)
        for record in try_model(name, sources, options):
            records.append(record)
            if options.records:
                with options.records.open("a") as file:
                    print(json.dumps(record), file=file)

    tallies = tallies_of(records)
    columns = ["sound runs", "sound, fail", "sound, inconclusive", "faults", "by default", "end to end", "with layers"]
    rows = [[*key, *(tally[column] for column in columns)] for key, tally in tallies.items()]
    print(tabulate(rows, ["models", "precision", *columns], tablefmt="github"))
    for record in records:
        if record.get("by default") is False:
            print(f"missed: {record['model']}, {record['fault']} at {record['at']}")
    gated = [tally for key, tally in tallies.items() if key[0] in ("all", "untuned") or key == ("real", "int8")]
    is_met = all(tally["by default"] >= TARGET * tally["faults"] and not tally["sound, fail"] for tally in gated)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
