"""The peak memory of any one process while `dlm check` judges a large output, as a multiple of that output's size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from tests.rigs.command import DLM
from tests.rigs.models import QUICK, save_model, weights

TARGET_MULTIPLE = 10
# The fork server does not wait for its children, so getrusage misses them, and their peaks are read while they run.
_MEASURE = """
import contextlib, pathlib, resource, subprocess, sys, time, psutil
process, peak_kib = subprocess.Popen(sys.argv[1:], stderr=subprocess.DEVNULL), 0
while process.poll() is None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError, IndexError):
            status = pathlib.Path(f"/proc/{child.pid}/status").read_text()
            peak_kib = max(peak_kib, int(status.partition("VmHWM:")[2].split()[0]))
    time.sleep(0.05)
print(max(peak_kib, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024, file=sys.stderr)
"""


def models(folder, megabytes):
    """Yield a title, the status to expect and the arguments of `dlm check`, for outputs of this size."""
    values = megabytes * 250_000
    rows, side = values // 5000, round((values / 3) ** 0.5)
    logits = f"(float[1,{rows},16] x) => (float[1,{rows},5000] y) {{ y = MatMul(x, w) }}"
    right = save_model(folder / "logits.onnx", logits, w=weights(16, 5000))
    wrong = save_model(folder / "wrong.onnx", logits, w=weights(16, 5000) * 1.01)
    image = f"(float[1,3,{side},{side}] x) => (float[1,3,{side},{side}] y) {{ t = Tanh(x) y = Add(t, x) }}"
    flat = f"(float[{values}] x) => (float[{values}] y) {{ y = Mul(x, x) }}"
    yield "logits", "pass", [right]
    yield "logits, wrong", "fail", [wrong, "--reference-model", right]
    yield "an image from one as large", "pass", [save_model(folder / "image.onnx", image)]
    yield "one long row", "pass", [save_model(folder / "flat.onnx", flat)]


def peak_bytes(arguments, expected_status, folder):
    command = [sys.executable, "-c", _MEASURE, DLM, "check", *arguments, *QUICK, "--format", "json"]
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        done = subprocess.run(
            command, cwd=cache, env={**os.environ, "DLM_CACHE": cache}, capture_output=True, text=True, check=True
        )
    (job,) = json.loads(done.stdout)["jobs"]
    if job["status"] != expected_status:
        raise SystemExit(f"{arguments[0].name} is {job['status']}: {job['reason']}")
    return int(done.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", nargs="*", type=int, default=[50, 500], help="sizes of the output")
    rows = []
    for megabytes in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as folder:
            for title, status, arguments in models(Path(folder), megabytes):
                peak = peak_bytes(arguments, status, folder) / 1e6
                rows.append([title, megabytes, round(peak), round(peak / megabytes, 1)])
    print(tabulate(rows, ["output", "MB", "peak MB", "multiple"], tablefmt="github"))
    return 0 if max(row[-1] for row in rows) <= TARGET_MULTIPLE else 1


if __name__ == "__main__":
    sys.exit(main())
