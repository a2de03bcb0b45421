"""The suites that `dlm init` writes."""

from __future__ import annotations

import json
import re
from pathlib import Path

from runner.support import progress

SCRIPT_PATH = "scripts/example.sh"
EXAMPLE_SCRIPT = """\
#!/bin/sh
# A script starts in an empty folder, $DLM_OUT, and what it leaves there is kept. The suite's folder is $DLM_SUITE.
# It fails by exiting with another status than 0. Each key of its matrix arrives as DLM_<KEY>.
set -eu
seq "$DLM_COUNT" >numbers.txt
echo "performance: $(wc -c <numbers.txt) size_bytes"
"""

_MAX_MODELS_FOUND = 50
_HEADING = """\
# The models and scripts that `dlm run` runs. Paths are relative to this file, and `dlm schema` lists every key.
defaults:
  timeout: 10m

# releases:                    # run on one with --release NAME; rocm-X.Y and ort-X.Y.Z are built in
#   candidate: {image: registry.example/ort:rc1, gpu: amd}

models:
"""
_EXAMPLE_MODEL = """\
  - name: example-model
    tags: [example]
    onnx: {prepare: dlm:prepare/generate.py, output: conv.onnx}    # put the path of your own model here
    matrix: {batch: [1, 4]}
"""
_SCRIPT_ENTRY = f"""
  - name: example-script
    tags: [example]
    script: {SCRIPT_PATH}
    matrix: {{count: [10, 1000]}}
"""


def starter_suite(folder: Path) -> str:
    """An entry for each model file in the folder and those just below it, else for a generated one."""
    paths = (path.relative_to(folder) for pattern in ("*.onnx", "*/*.onnx") for path in sorted(folder.glob(pattern)))
    found = [path for path in paths if str(path).isprintable() and not path.parts[0].startswith(".")]
    entries = [
        f"  - name: {_scalar(str(path.with_suffix('')))}\n    onnx: {_scalar(f'./{path}')}\n"
        for path in found[:_MAX_MODELS_FOUND]
    ]
    if len(found) > len(entries):
        progress.warn(f"only the first {_MAX_MODELS_FOUND} of {len(found)} model files are listed")
    return _HEADING + ("\n".join(entries) or _EXAMPLE_MODEL) + _SCRIPT_ENTRY


def _scalar(text: str) -> str:
    return (
        text
        if re.fullmatch(r"[\w./-]+", text) and text.lower() not in ("null", "-")
        else json.dumps(text, ensure_ascii=False)
    )
