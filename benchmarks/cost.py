"""What dlm costs, as ratios within one run. Name some measures to run only those; use an idle machine."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.checks import first_check, repeated_check
from benchmarks.environments import environment
from benchmarks.leases import lease
from benchmarks.measuring import TRIVIAL, base_image, in_turns, line, measured, write_suite
from benchmarks.smoke import smoke
from benchmarks.task_disk import task_disk
from runner.support.docker_client import connect
from tests.rigs.command import DLM
from tests.rigs.gpus import GpuHost


def overhead() -> Iterator[str]:
    image = base_image()
    for network in ("host", "none"):
        write_suite(20, TRIVIAL, f"network: {network}")
        bare = ("docker", "run", "--rm", "--network", network, image, "sh", "-c", TRIVIAL)
        ratio, detail = in_turns(
            lambda: measured(DLM, "run", "--image", image).seconds,
            lambda bare=bare: sum(measured(*bare).seconds for _ in range(20)),
            turns=5,
        )
        yield line(f"20 script jobs / 20 docker run, network {network}", ratio, "at most 1.0", ratio <= 1, detail)


def parallel() -> Iterator[str]:
    write_suite(16, f"sleep 2; {TRIVIAL}", "network: host")
    run, host = (DLM, "run", "--image", base_image(), "--device", "gpu"), GpuHost("host", 8)
    env = {"DLM_HOST_ROOT": str(host.root.absolute())}
    ratio, detail = in_turns(
        lambda: measured(*run, "--gpus", "0", env=env).seconds, lambda: measured(*run, env=env).seconds, turns=3
    )
    yield line("16 two-second jobs, 1 GPU / 8 stand-in GPUs", ratio, "at least 6.5", ratio >= 6.5, detail)


def start() -> Iterator[str]:
    ratio, detail = in_turns(
        lambda: measured(DLM, "--help").seconds, lambda: measured(sys.executable, "-c", "pass").seconds, turns=31
    )
    yield line("dlm --help / python -c pass", ratio, "at most 6", ratio <= 6, detail)


def fidelity() -> Iterator[str]:
    yield "reported p50 / a bare timing loop (target: within 2%)"
    output = measured(sys.executable, Path(__file__).with_name("timing_fidelity.py")).output
    yield from (f"  {text}" for text in output.splitlines())


def repeat() -> Iterator[str]:
    """Every download, checksum, reference and environment leaves a file in the cache, and every build an image."""
    Path("Dockerfile").write_text(f"FROM {base_image()}\nENV MADE={time.time_ns()}\n")
    Path(".dockerignore").write_text("*\n")
    write_suite(1, TRIVIAL)
    with Path("models.yaml").open("a") as suite:
        suite.write("releases: {built: {dockerfile: Dockerfile}}\n")
    cache, own = Path("cache").absolute(), ("--models", "models.yaml", "--release", "built", "--format", "json")

    def run_both() -> tuple[float, str]:
        with tempfile.TemporaryDirectory() as elsewhere:
            tags = ("--tags", "smoke,minilm-int8")
            models = measured("env", "-C", elsewhere, DLM, "run", *tags, env={"DLM_CACHE": str(cache)})
        script = measured(DLM, "run", *own, env={"DLM_CACHE": str(cache)})
        return models.seconds + script.seconds, json.loads(script.output)["jobs"][0]["image"]

    def made() -> set[tuple[object, ...]]:
        files = {(path, path.stat().st_mtime_ns) for path in cache.rglob("*") if path.is_file()}
        return files | {(image,) for image in client.api.images(all=True, quiet=True)}

    with closing(connect()) as client:
        first_s, image = run_both()
        before = made()
        second_s, _ = run_both()
        count = len(made() - before)
        client.api.remove_image(image)
    detail = f"{second_s:.3g} s, after {first_s:.3g} s for the first run"
    yield line("cache files and images that a repeat run makes", count, "none", count == 0, detail)


def memory() -> Iterator[str]:
    write_suite(1, f"yes 'step 12345 loss 0.123456 lr 0.000100 and so on' | head -c 1000000000; echo; {TRIVIAL}")
    for title, release in (("on the host", ()), ("in a container", ("--image", base_image()))):
        usage = measured(DLM, "run", *release)
        title = f"peak MB while a job prints 1 GB {title}"
        yield line(title, usage.peak_mb, "under 120", usage.peak_mb < 120, f"{usage.seconds:.3g} s")


def scale() -> Iterator[str]:
    for title, count, options in (
        ("1,000 local jobs / 100", 100, ()),
        ("planning 10,000 / 1,000", 1000, ("--dry-run",)),
    ):
        usages = []
        for jobs in (count, count * 10):
            write_suite(jobs, TRIVIAL)
            usages.append(measured(DLM, "run", *options))
        small, large = usages
        for what, unit, few, many in (
            ("time", "s", small.seconds, large.seconds),
            ("memory", "MB", small.peak_mb, large.peak_mb),
        ):
            detail = f"{many:.3g} {unit} against {few:.3g} {unit}"
            yield line(f"{title}, {what}", many / few, "at most 10", many / few <= 10, detail)


MEASURES = {
    measure.__name__: measure
    for measure in (
        overhead,
        first_check,
        repeated_check,
        parallel,
        lease,
        environment,
        task_disk,
        smoke,
        start,
        fidelity,
        repeat,
        memory,
        scale,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="|".join(MEASURES))
    for name in parser.parse_args().measures or MEASURES:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for text in MEASURES[name]():
                print(text, flush=True)
            os.chdir("/")


if __name__ == "__main__":
    main()
