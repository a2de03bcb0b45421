"""Run the layer-by-layer probe in a worker of its own, so that an engine that dies on it costs only that check."""

from __future__ import annotations

import gc
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from runner.worker import protocol
from runner.worker.journal import Journal
from runner.worker.protocol import Group, Model, Probe, Request

# What is kept of the job's time limit, for starting its container and for answering.
_SPARE_SHARE, _SPARE_S = 0.05, 3.0
# With these, the probe would be saved in the model's place.
_SAVING = ("optimized_model_filepath", "ep.context_")


def run_probe(request: Request, probe: Probe, journal: Journal) -> None:
    journal.enter("layers", "")
    out = journal.out / protocol.PROBE_FOLDER
    out.mkdir(exist_ok=True)
    own, engine, timeout_s = _request_for(request, probe, out), request.engine, time_left_s(request, journal)
    # A GPU's runtime does not survive a fork, and another library may not.
    if engine.name == "ort" and engine.provider == protocol.CPU_PROVIDER and not engine.custom_ops:
        status = _run_forked(own, timeout_s)
    else:
        status = _run_afresh(own, probe.python, journal.scratch / "probe.json", timeout_s)
    if status is None:
        journal.update(probe_ending="did not finish within the job's timeout")
    elif status < 0:
        journal.update(probe_ending=f"was killed ({signal.strsignal(-status)})")
    elif status:
        journal.update(probe_ending=f"exited with status {status}")


def _run_forked(request: Request, timeout_s: float | None) -> int | None:
    """Answer a request with the imports that this worker has. Return the exit status, or None for a timeout."""
    import multiprocessing

    from runner.worker.main import answer

    process = multiprocessing.get_context("fork").Process(target=answer, args=(request,))
    gc.freeze()  # to free an earlier session, the child would wait for threads that it does not have
    process.start()
    process.join(timeout_s)
    status = process.exitcode
    process.kill()
    process.join()
    return status


def _run_afresh(request: Request, python: tuple[str, ...], path: Path, timeout_s: float | None) -> int | None:
    path.write_bytes(protocol.encode(request))
    command = [*python, str(Path(__file__).with_name("launch.py")), str(path)]
    try:
        return subprocess.run(command, timeout=timeout_s, check=False).returncode
    except subprocess.TimeoutExpired:
        return None


def time_left_s(request: Request, journal: Journal) -> float | None:
    """Return how long an optional check may still take, or None where the job has no time limit."""
    if not request.timeout_s:
        return None
    return request.timeout_s * (1 - _SPARE_SHARE) - _SPARE_S - (time.monotonic() - journal.started)


def _request_for(request: Request, probe: Probe, out: Path) -> Request:
    model = Model(
        probe.path, probe.outputs, probe.output_ranks, has_fixed_shapes=True, identity=f"{request.model.identity}/probe"
    )
    # The job's own run has shown who does the work. Cuts add copies, which would count as the CPU's.
    options = {name: text for name, text in request.engine.session_options.items() if not name.startswith(_SAVING)}
    if request.engine.name == "ort":  # in 1.17, a probe in fp16 overwrites its own results from the second call on
        options["enable_mem_pattern"] = "0"
    engine = replace(request.engine, max_cpu_share=1.0, session_options=options)
    return Request(model, str(out), (Group(probe.inputs, timed=False),), engine, programs=request.programs)
