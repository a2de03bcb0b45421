"""The steps of a request: run and time each group, then any load, a task's batches, edge cases and a reference."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from runner.worker import protocol
from runner.worker.after_timing import Pace, finished_edge_cases, rerun_timed_sample, run_edge_cases, shapes_of
from runner.worker.batches import run_batches
from runner.worker.engines import Engine, open_engine
from runner.worker.failures import EngineFailure
from runner.worker.inputs import load_inputs
from runner.worker.journal import Journal
from runner.worker.load.messages import Load
from runner.worker.probe import run_probe, time_left_s
from runner.worker.protocol import EdgeCase, EngineSettings, Group, Request
from runner.worker.timing import measure
from runner.worker.values import load_file, save_values

_ENOUGH_FOR_A_PROFILE_S = 120.0


def carry_out(request: Request, journal: Journal) -> None:
    journal.add_software({"engine": request.engine.name, "numpy": np.__version__})
    # onnxruntime's profiler takes much memory, and slows the first run. A GPU's session is too costly to make twice.
    is_on_cpu = request.engine.name == "ort" and request.engine.provider == protocol.CPU_PROVIDER
    profiles_apart = request.profile and is_on_cpu
    measured = replace(request, profile=False) if profiles_apart else request
    if request.generation:
        from runner.worker.generation.running import generate

        run_batches(generate(measured, request.generation, journal), request, journal)
    else:
        _run_samples(measured, journal)
    if profiles_apart:
        _profile_apart(request, journal)


def _run_samples(request: Request, journal: Journal) -> None:
    engine = open_engine(request, journal)
    pace = Pace()
    for index, group in enumerate(request.groups):
        journal.begin_group(group.name)
        try:
            _run_group(engine, request, index, journal, pace)
            if group.timed:
                _time_group(engine, request, group, journal)
                rerun_timed_sample(engine, request, index, journal, pace)
            if request.load and group is request.groups[-1]:
                _run_under_load(engine, request, request.load, index, journal)
        except EngineFailure as failure:
            never_built = journal.progress.phase in ("parse", "compile") and journal.response.compile_ms is None
            if never_built or failure.ends_job:
                raise
            journal.update_group(failure=failure.record(journal.progress.phase))
        finally:
            journal.record_peak_memory()
    run_batches(engine, request, journal)
    run_edge_cases(engine, request, journal, pace)
    del engine  # frees its memory, on the device too
    if journal.response.software.get("u8s8") == "saturates":
        _run_exactly(request, journal)
    if request.reference_provider:
        _run_reference(request, request.reference_provider, journal)
    if request.probe:
        run_probe(request, request.probe, journal)


def _run_group(engine: Engine, request: Request, index: int, journal: Journal, pace: Pace) -> None:
    for sample, path in enumerate(request.groups[index].inputs):
        inputs = load_inputs(path)
        began = time.perf_counter()
        engine.prepare(inputs)
        journal.enter("run")
        started = time.perf_counter()
        outputs = engine.run(inputs, request.kept_outputs)
        elapsed_ms = (time.perf_counter() - started) * 1e3
        pace.record(inputs, prepare_s=started - began, run_s=elapsed_ms / 1e3)
        if sample == 0:
            # Before anything is filed, since this is what finds out who did the work.
            engine.profile(inputs)
            journal.update_group(first_run_ms=elapsed_ms)
        save_values(journal.out / protocol.output_file(index, sample), outputs)
        del outputs  # or the next run would hold two sets
        journal.update_group(outputs_written=sample + 1)


def _time_group(engine: Engine, request: Request, group: Group, journal: Journal) -> None:
    inputs = load_inputs(group.inputs[0])
    engine.prepare(inputs)
    journal.enter("timing")
    with engine.timed_call(inputs, request.kept_outputs) as call:
        measured = measure(call, request.timing, on_gpu=engine.on_gpu)
    journal.update_group(samples_ms=measured.samples_ms, warmup_runs=measured.warmup_runs, warnings=measured.warnings)


def _profile_apart(request: Request, journal: Journal) -> None:
    """Profile in new sessions, once all else is measured. The host says so where that gives no profile."""
    left_s = time_left_s(request, journal)
    if left_s is not None and left_s < min(time.monotonic() - journal.started, _ENOUGH_FOR_A_PROFILE_S):
        journal.note("too little of the job's timeout was left for a profile")
        return
    journal.enter("profile", "")
    if request.generation:
        from runner.worker.generation.running import profile_generation

        profile_generation(request, request.generation, journal)
    for group, result in zip(request.groups, journal.response.groups):
        if not result.failure:
            engine, inputs = open_engine(request, journal), load_inputs(group.inputs[0])
            engine.prepare(inputs)
            journal.profile_name = group.name
            engine.profile(inputs)
            del engine  # before the next is made


def _run_under_load(engine: Engine, request: Request, load: Load, index: int, journal: Journal) -> None:
    from runner.worker.load.scenarios import run_scenario

    inputs = [load_inputs(path) for path in request.groups[index].inputs]
    if {"int8", "fp8"} & set(journal.response.converted_to):  # the MIGraphX provider would calibrate on each anew
        inputs = inputs[:1]
    samples = {
        sample: (
            partial(engine.run, feeds, request.kept_outputs),
            load_file(journal.out / protocol.output_file(index, sample)),
        )
        for sample, feeds in enumerate(inputs)
        if shapes_of(feeds) == shapes_of(inputs[0])  # another shape may have the engine compile again
    }
    run_scenario(request, load, samples, journal)


def _run_exactly(request: Request, journal: Journal) -> None:
    """Run the samples on int8 kernels that cannot saturate, so the host can tell whether saturation is at fault."""
    journal.enter("run", "")
    options = {**request.engine.session_options, "session.x64quantprecision": "1"}
    with suppress(EngineFailure):
        settings = replace(request.engine, session_options=options, probe_saturation=False)
        _run_aside(request, settings, protocol.exact_file, journal, finished_edge_cases(request, journal))
        journal.update(exact_written=True)


def _run_reference(request: Request, provider: str, journal: Journal) -> None:
    journal.enter("reference", "")
    own = request.engine
    settings = EngineSettings(provider=provider, optimization="off", verbose=own.verbose, custom_ops=own.custom_ops)
    try:
        software = _run_aside(request, settings, protocol.reference_file, journal)
    except EngineFailure as failure:
        context = f"the reference on {provider} failed"
        raise EngineFailure(
            "error", failure.message, "reference", is_in_log=failure.is_in_log, context=context
        ) from failure
    journal.add_software({"reference": f"onnxruntime {software['onnxruntime']} on {provider}"})
    journal.update(references_written=True)


def _run_aside(
    request: Request,
    settings: EngineSettings,
    file_name: Callable[[int, int], str],
    journal: Journal,
    edge_cases: Sequence[EdgeCase] = (),
) -> dict[str, str]:
    """Run every sample under other settings, and return the versions that did so."""
    # A journal of its own keeps these times and versions out of the row.
    side = Journal(journal.scratch)
    side.scratch.mkdir(exist_ok=True)
    unprofiled = replace(
        request, engine=settings, profile=False, profile_operators=False, count_operators=False, programs=None
    )
    engine = open_engine(unprofiled, side)
    files = {index: group.inputs for index, group in enumerate(request.groups)}
    files.update({case.number: case.inputs for case in edge_cases})
    for index, paths in files.items():
        for sample, path in enumerate(paths):
            inputs = load_inputs(path)
            engine.prepare(inputs)
            outputs = engine.run(inputs, request.kept_outputs)
            engine.profile(inputs)
            save_values(journal.out / file_name(index, sample), outputs)
    return side.response.software
