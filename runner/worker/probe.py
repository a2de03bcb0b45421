"""Run the layer-by-layer probe in a worker of its own, so that an engine that dies on it costs only that check."""

from __future__ import annotations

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
    path = journal.scratch / "probe.json"
    path.write_bytes(protocol.encode(_request_for(request, probe, out)))
    command = [*probe.python, str(Path(__file__).with_name("launch.py")), str(path)]
    try:
        status = subprocess.run(command, timeout=time_left_s(request, journal), check=False).returncode
    except subprocess.TimeoutExpired:
        journal.update(probe_ending="did not finish within the job's timeout")
        return
    if status < 0:
        journal.update(probe_ending=f"was killed ({signal.strsignal(-status)})")
    elif status:
        journal.update(probe_ending=f"exited with status {status}")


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
