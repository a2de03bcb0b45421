"""How many planted faults the default tolerances catch, and how many sound engines they fail.

A fault counts when it moves some row of the batch beyond the cut-off. That comes from outside the tolerance under test:
it is a multiple of the model's rounding, taken as its distance from the same model computed in fp32.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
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
from tests.rigs.models import judge_outputs, prepare_here, run_engine, samples_of

TARGET = 0.99
CUT_OFF_MULTIPLE = 5
SMALLEST_CUT_OFF = {"fp32": 1e-3, "fp16": 2e-2, "int8": 0}
BATCH = 2
# A sound engine does not saturate, whatever the CPU.
EXACT_KERNELS = {"session.x64quantprecision": "1"}

# Entries of the built-in suite, each with its fp32 original.
GENERATED = {
    **{f"smoke-{net}-{kind}": f"smoke-{net}-fp32" for net in ("conv", "transformer") for kind in SMALLEST_CUT_OFF},
    **{name: name for name in ("generated-unet3d", "generated-detector", "generated-inception")},
}
DOWNLOADED = {"minilm-fp32": "minilm-fp32", "minilm-int8": "minilm-fp32"}
EXPORTED = {
    **{f"resnet50-{kind}": "resnet50-fp32" for kind in SMALLEST_CUT_OFF},
    "distilbert-sst2-int8": "distilbert-sst2-fp32",
    "bert-base-fp16": "bert-base-fp32",
}
SETS = {"generated": GENERATED, "downloaded": DOWNLOADED, "exported": EXPORTED}


def distance(samples, expected):
    """The largest relative distance of any row of the batch, in any output and sample."""
    largest = 0.0
    for found, wanted in zip(samples, expected, strict=True):
        for name, value in wanted.items():
            rows, others = (np.float64(side).reshape(len(value), -1) for side in (value, found[name]))
            size = np.sqrt((rows**2).mean())
            largest = max(largest, np.nan_to_num(np.sqrt(((others - rows) ** 2).mean(1)).max() / size, nan=np.inf))
    return float(largest)


def status_of(prepared, outputs):
    return worst_status(result.status for result in judge_outputs(prepared, outputs))


def sound_engines(model, original, precision):
    """Stand-ins for engines that are right and round otherwise: each a model, and settings of onnxruntime."""
    engines = {"optimised": (model, {"session_options": EXACT_KERNELS})}
    if precision == "fp16":
        engines["in fp32"] = (original, {})
        engines["rounding every result"] = (faults.rounding_every_result(original), {"optimization": "off"})
    elif precision == "int8" and (unrounded := faults.skipping_quantization(model)):
        engines["unrounded activations"] = (unrounded, {"optimization": "off"})
    return {name: (proto.SerializeToString(), settings) for name, (proto, settings) in engines.items()}


def try_model(name, path, original_path, options, scratch):
    """Yields a record for each sound launch and each fault."""
    model, original = onnx.load(path), onnx.load(original_path)
    precision = next((kind for kind in ("fp16", "int8") if name.endswith(kind)), "fp32")
    engines = sound_engines(model, original, precision)
    # Clipping is no rounding, so a QDQ model is measured against one that clips too.
    finer = engines.get("unrounded activations", (original_path, {}))
    random = np.random.default_rng(0)
    for seed in range(options.seeds):
        prepared = prepare_here(path, scratch, seed=seed, dims={"batch": BATCH})
        inputs, expected = samples_of(prepared, "inputs"), samples_of(prepared, "expected")
        for engine, (content, settings) in engines.items():
            status = status_of(prepared, run_engine(content, inputs, **settings))
            yield {"model": name, "seed": seed, "sound": engine, "status": status}
        rounding = distance(run_engine(finer[0], inputs, **finer[1]), expected)
        cut_off = max(CUT_OFF_MULTIPLE * rounding, SMALLEST_CUT_OFF[precision])
        for number in range(seed, options.faults, options.seeds):
            kind = faults.KINDS[(number + number // len(faults.KINDS)) % len(faults.KINDS)]
            if (outputs := faulty_outputs(model, kind, inputs, expected, random)) is not None:
                record = {"model": name, "seed": seed, "fault": kind, "status": status_of(prepared, outputs)}
                yield {**record, "effect": distance(outputs, expected), "rounding": rounding, "cut_off": cut_off}


def faulty_outputs(model, kind, inputs, expected, random):
    if kind == "wrong batch row":
        return faults.with_wrong_row(expected, random)
    faulty = faults.plant(model, kind, random)
    try:
        return faulty and run_engine(faulty.SerializeToString(), inputs, session_options=EXACT_KERNELS)
    except EngineFailure:  # such a fault needs no tolerance to be caught
        return None


def summary(records):
    counts = {}
    for record in records:
        for tally in (counts.setdefault(record["model"], Counter()), counts.setdefault("all", Counter())):
            if "sound" in record:
                tally.update({"sound": 1, record["status"]: 1})
                continue
            side = "beyond" if record["effect"] >= record["cut_off"] else "within"
            tally.update({side: 1, f"caught {side}": record["status"] == Status.FAIL})
            tally["cut-off"] = max(tally["cut-off"], record["cut_off"])
    counts["all"] = counts.pop("all")
    rows = [
        [name, tally["sound"], tally[Status.FAIL], tally[Status.INCONCLUSIVE]]
        + ["" if name == "all" else f"{tally['cut-off']:.2g}"]
        + [f"{tally[f'caught {side}']} of {tally[side]}" for side in ("beyond", "within")]
        for name, tally in counts.items()
    ]
    titles = ["model", "sound runs", "failed", "inconclusive", "largest cut-off", "caught beyond it", "caught within"]
    return tabulate(rows, titles, tablefmt="github", disable_numparse=True), counts["all"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["generated"], help=f"entries, or {', '.join(SETS)} (needs PyTorch)"
    )
    parser.add_argument("--seeds", type=int, default=10, help="for each model")
    parser.add_argument("--faults", type=int, default=60, help="for each model")
    parser.add_argument("--records", type=Path, help="add each result to this JSON Lines file, and sum up all of it")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    sources = {entry.job.model: entry.job.work for entry in load_suite(str(bundled("models.yaml"))).entries}
    originals = GENERATED | DOWNLOADED | EXPORTED
    has_earlier = options.records and options.records.exists()
    records = list(map(json.loads, options.records.read_text().splitlines())) if has_earlier else []
    for name in (name for word in options.models for name in SETS.get(word, [word])):
        print(name, file=sys.stderr)
        path, original = (obtain(sources[each].source) for each in (name, originals[name]))
        with tempfile.TemporaryDirectory() as scratch:
            for record in try_model(name, path, original, options, scratch):
                records.append(record)
                if options.records:
                    with options.records.open("a") as file:
                        print(json.dumps(record), file=file)
    table, total = summary(records)
    caught = total["caught beyond"] / total["beyond"]
    print(f"{table}\n\ncaught {caught:.1%} (target {TARGET:.0%}); {total[Status.FAIL]} false failures (target 0)")
    return 0 if caught >= TARGET and not total[Status.FAIL] else 1


if __name__ == "__main__":
    sys.exit(main())
