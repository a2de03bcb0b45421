"""The most disk that an image task takes at any moment, in the cache and the results."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

from benchmarks.measuring import line
from tests.rigs.command import DLM
from tests.rigs.models import save_model, weights

# ImageNet's input and output, around next to no work.
_MODEL = """(float[b,3,224,224] x) => (float[b,1000] logits) {
    colour = ReduceMean<axes = [2, 3], keepdims = 0>(x)
    logits = MatMul(colour, w)
}"""


def bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(Path(parent, name)).st_size
    return total


def peak_mb(images: int) -> tuple[float, float]:
    """Return the peak, and the seconds that the run took."""
    Path("images/labels.txt").write_text("".join(f"{number % 1000}.jpg {number % 1000}\n" for number in range(images)))
    task = {"kind": "image-classification", "data": "images/labels.txt"}
    Path("models.yaml").write_text(json.dumps({"models": [{"name": "m", "onnx": "m.onnx", "task": task}]}))
    own, peak, started = Path(f"dlm-{images}"), 0, time.monotonic()
    command = [DLM, "run", "--results", own / "results", "-o", "report.json"]
    env = {**os.environ, "DLM_CACHE": str(own / "cache")}
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, bytes_in(own))
        time.sleep(0.1)
    (job,) = json.loads(Path("report.json").read_text())["jobs"]
    if job["status"] != "pass" or job["details"]["task"]["samples"] != images:
        raise SystemExit(f"the job is {job['status']}: {job['reason']}")
    return peak / 1e6, time.monotonic() - started


def task_disk() -> Iterator[str]:
    save_model(Path("m.onnx"), _MODEL, w=weights(3, 1000))
    Path("images").mkdir()
    for number in range(1000):
        Image.new("RGB", (256, 256), (number % 256, number // 4, 0)).save(f"images/{number}.jpg")
    (few, _), (many, seconds) = peak_mb(5000), peak_mb(50_000)
    detail = f"{many:.3g} MB against {few:.3g} MB; the larger run took {seconds:.0f} s"
    yield line("peak disk, a task of 50,000 images / 5,000", many / few, "no growth", many / few < 1.2, detail)
