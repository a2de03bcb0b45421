"""The statuses that `dlm run` gives to real engines by default. Each `fail` must be a known fault of that engine's."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tabulate import tabulate

from benchmarks.verdicts import SETS, model_sources
from runner.assets.sources import obtain
from tests.rigs.command import DLM
from tests.rigs.gpus import GpuHost
from tests.rigs.openvino import OPENVINO, OPENVINO_ON_CPU
from tests.rigs.prepared import dynamically_quantized, quantized
from tests.rigs.rocm_on_cpu import provider_python

ENGINES = ("onnxruntime", "openvino", "migraphx", "migraphx-provider")
STATUSES = ("pass", "fail", "inconclusive", "unsupported", "known fault")
_FORMS = {
    "qdq": (),
    "qdq-uint8": ("--activations", "uint8"),
    "qdq-per-tensor": ("--per-tensor",),
    "operator": ("--form", "operator"),
}
# Engines and models, as patterns, with the fault that makes such a run no sound one.
KNOWN_FAULTS = {
    ("migraphx.*", "generated-detector"): "its Resize",
    ("migraphx.*", ".*-operator|generated-shufflenet-int8"): "its QLinearConv",
    ("migraphx.*", ".*-dynamic|minilm-int8|distil.*-int8"): "its MatMulInteger wraps the zero point",
    ("migraphx-provider", "(conv|inception|shufflenet)-qdq-uint8"): "it drops the clamps that stand for ReLUs",
    ("openvino", "vit-int8"): "it quantizes some +inf to -128, where ONNX saturates at 127",
}


def entries_for(words):
    """Return each model's source by name. `forms` stands for the generated networks, quantized in every way."""
    known, entries = model_sources(), {}
    for name in (name for word in words for name in SETS.get(word, [word])):
        if name != "forms":
            entries[name] = str(obtain(known[name].source))
            continue
        for net in ("conv", "transformer", "inception", "shufflenet"):
            entries |= {f"{net}-{form}": quantized(net, *options) for form, options in _FORMS.items()}
            entries[f"{net}-dynamic"] = dynamically_quantized(net)
    return entries


def rows_on(engine, entries, seed, folder):
    defaults = {"iterations": 1, "warmup": 0, "timeout": "30m", "seed": seed}
    release, env = ["--release", "tested"], {}
    if engine == "openvino":
        releases, defaults = {"tested": OPENVINO}, defaults | OPENVINO_ON_CPU
    elif engine == "migraphx-provider":
        releases = {"tested": {"python": str(provider_python()), "gpu": "amd"}}
        env = GpuHost(folder / "host", 1, gfx_target_version=90402).env
    else:
        releases, release = {}, ["--release", "migraphx-ref", "--executor", "local"] if engine == "migraphx" else []
    models = [{"name": name, "onnx": source} for name, source in entries.items()]
    (folder / "models.yaml").write_text(json.dumps({"defaults": defaults, "releases": releases, "models": models}))
    environment = {**os.environ, **{name: str(value) for name, value in env.items()}}
    command = [DLM, "run", *release, "--format", "json"]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)["jobs"]


def outcome_of(engine, row):
    is_known = any(re.fullmatch(one, engine) and re.fullmatch(other, row["model"]) for one, other in KNOWN_FAULTS)
    return "known fault" if is_known and row["status"] == "fail" else row["status"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["generated", "forms"], help=f"entries, {', '.join(SETS)} or forms"
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    entries, table = entries_for(options.models), []
    for engine in options.engines:
        with tempfile.TemporaryDirectory() as folder:
            rows = rows_on(engine, entries, options.seed, Path(folder))
        for row in rows:
            remarks = [row["reason"]] if row["status"] != "pass" else [note for note in row["notes"] if "layer" in note]
            for remark in remarks:
                print(f"{engine}, {row['model']}: {outcome_of(engine, row)}: {remark}")
        counts = Counter(outcome_of(engine, row) for row in rows)
        table.append([engine, *(counts.pop(status, 0) for status in STATUSES), counts.total()])
    print(tabulate(table, ["engine", *STATUSES, "other"], tablefmt="github"))
    return 1 if any(row[2] for row in table) else 0


if __name__ == "__main__":
    sys.exit(main())
