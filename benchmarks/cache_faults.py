"""How often `--generate` passes a sound engine, and fails one that misreads its cache.

Without arguments it uses forms of the tiny decoder. Give real decoders' files to use those.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from tabulate import tabulate

import dlm
from tests.rigs import decoders

FAULTS = (
    "none",
    "key:0.03",
    "key:-0.02",
    "value:0.03",
    "value:-0.02",
    "noise:0.03",
    "head:0.05",
    "last-key:0.03",
    "newest",
)


def tiny_forms(folder: Path) -> list[Path]:
    plain = decoders.prepare("generate_decoder.py", folder / "fp32")
    grouped = decoders.like_genai(folder / "grouped/model.onnx", opset=22)
    return [
        plain,
        decoders.prepare("to_fp16.py", folder / "fp16", plain, "--fp16-io"),
        decoders.in_four_bits(plain, folder / "4-bit/model.onnx", level=1),
        decoders.in_four_bits(plain, folder / "4-bit-level-4/model.onnx", level=4),
        decoders.prepare("quantize.py", folder / "dynamic-int8", plain, "--form", "dynamic", "--ops", "MatMul"),
        grouped,
    ]


def outcome(model: Path, fault: str, seed: int, new_tokens: int, folder: Path) -> str:
    # With a tokenizer the prompt is a text, so the seed also sets its length.
    generate = {"prompt_tokens": 8 + seed * 7 % 41, "new_tokens": new_tokens}
    settings = {"engine": folder / "faulty.py", "env": {"FAULT": fault}, "iterations": 1, "warmup": 0}
    (job,) = dlm.check(model, generate=generate, seed=seed, results=folder / "results", **settings).jobs
    return str(job.status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--new-tokens", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "faulty.py").write_text(decoders.FAULTY_ENGINE)
        rows = []
        for model in options.models or tiny_forms(folder):
            cells = [model.parent.name]
            for fault in FAULTS:
                counts = Counter(outcome(model, fault, seed, options.new_tokens, folder) for seed in options.seeds)
                cells.append(", ".join(f"{count} {status}" for status, count in counts.most_common()))
            rows.append(cells)
    print(tabulate(rows, ["model", *FAULTS], tablefmt="github"))


if __name__ == "__main__":
    main()
