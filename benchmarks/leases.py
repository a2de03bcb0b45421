"""How much of the time for which dlm holds a GPU goes to the job's own process."""

import json
import subprocess
import time
from collections.abc import Iterator
from os import environ
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.checks import built_in
from benchmarks.measuring import line
from tests.rigs.command import DLM
from tests.rigs.gpus import GpuHost
from tests.rigs.models import save_model, weights

_POLL_S = 0.005


def lease_share(entry: dict[str, object], status: str, rounds: int) -> tuple[float, str]:
    """Run one entry on a stand-in GPU, and watch its lock in the kernel's own list."""
    host = GpuHost(Path(f"host-{status}-{rounds}").absolute(), 1)
    entry = {"name": "m", "provider": "CPUExecutionProvider", **entry}
    Path("models.yaml").write_text(json.dumps({"models": [entry]}))
    command = [DLM, "run", "--device", "gpu", "--rounds", str(rounds), "--format", "json"]
    env = {**environ, **host.env, "DLM_CACHE": "cache"}
    held_s, last = 0.0, time.monotonic()
    with Path("report.json").open("w") as report:
        process = subprocess.Popen(command, env=env, stdout=report, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            time.sleep(_POLL_S)
            locks, now = Path("/proc/locks").read_text(), time.monotonic()
            if any(f":{file.stat().st_ino} " in locks for file in host.root.glob("run/lock/dlm-gpu-*")):
                held_s += now - last
            last = now
    (job,) = json.loads(Path("report.json").read_text())["jobs"]
    if job["status"] != status:
        raise SystemExit(f"the job is {job['status']}: {job['reason']}")
    return job["seconds"] / held_s, f"{job['seconds']:.3g} s of {held_s:.3g} s"


def lease() -> Iterator[str]:
    logits = "(float[1,2500,16] x) => (float[1,2500,5000] y) { y = MatMul(x, w) }"
    large = save_model(Path("large.onnx"), logits, w=weights(16, 5000))
    Path("images").mkdir()
    generator = np.random.default_rng(0)
    for number in range(48):
        Image.fromarray(generator.integers(256, size=(256, 256, 3), dtype=np.uint8)).save(f"images/{number}.jpg")
    Path("images/labels.txt").write_text("".join(f"{number}.jpg {number}\n" for number in range(48)))
    task = {"kind": "image-classification", "data": "images/labels.txt", "min": 50}
    for title, entry, status, rounds in (
        ("an output of 50 MB", {"onnx": str(large)}, "pass", 1),
        ("the same in three rounds", {"onnx": str(large)}, "pass", 3),
        ("a task that fails its gate", {"onnx": str(built_in("resnet50-fp32")), "task": task}, "fail", 1),
    ):
        share, detail = lease_share(entry, status, rounds)
        yield line(f"job's share of the lease, {title}", share, "at least 0.95", share >= 0.95, detail)
