"""The reference for an ONNX model: this machine's onnxruntime on the CPU, with optimisations off."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from runner.accuracy.graph.model_files import loadable
from runner.accuracy.graph.qdq import drop_clamps
from runner.accuracy.graph.reading import Graph, read_graph
from runner.accuracy.model_info import Habit
from runner.accuracy.reference.exact_kernels import avoid_saturation, widen_bfloat16
from runner.accuracy.reference.rounding_noise import add_noise
from runner.specs.model import Precision
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings

_OPTIONS = {"session.intra_op.allow_spinning": "0"}


def open_reference(model: Path, habit: Habit | None = None, custom_ops: tuple[str, ...] = ()) -> Session:
    """Open a model on the reference.

    It rounds wherever the model quantizes, and never saturates. Raises `EngineFailure` and `SetupError`.
    """
    return _open(model, (), habit, custom_ops)


def open_probe(
    model: Path, converted_to: Precision | None, habit: Habit | None = None, custom_ops: tuple[str, ...] = ()
) -> Session:
    """The reference with other rounding in each run. How far its outputs stray is how far a sound engine's may."""
    return _open(model, (converted_to,), habit, custom_ops)


def _open(model: Path, noise: Sequence[Precision | None], habit: Habit | None, custom_ops: tuple[str, ...]) -> Session:
    graph = read_graph(model)
    path, originals = loadable(model, graph.weight_files()), graph.types
    try:
        return _session(path, graph, noise, habit, originals, custom_ops, edited=False)
    except EngineFailure:
        if "bfloat16" not in originals.values():
            raise
        graph = read_graph(model)
        widen_bfloat16(graph)
        return _session(path, Graph(graph.model), noise, habit, originals, custom_ops, edited=True)


def _session(
    path: Path,
    graph: Graph,
    noise: Sequence[Precision | None],
    habit: Habit | None,
    originals: dict[str, str],
    custom_ops: tuple[str, ...],
    *,
    edited: bool,
) -> Session:
    sums_in_fp16 = habit is not None and habit.name == "fp16-sums"
    unrounded: dict[str, str] = {}
    if habit and not sums_in_fp16:
        unrounded = drop_clamps(graph, habit)
        graph, edited = Graph(graph.model), True
    for converted_to in noise:
        add_noise(graph, converted_to, originals, unrounded=unrounded, sums_in_fp16=sums_in_fp16)
        graph, edited = Graph(graph.model), True
    if not (avoid_saturation(graph) or edited):
        return Session(str(path), EngineSettings(optimization="off", session_options=_OPTIONS, custom_ops=custom_ops))
    options = {**_OPTIONS, "session.model_external_initializers_file_folder_path": str(path.parent)}
    return Session(
        graph.model.SerializeToString(),
        EngineSettings(optimization="off", session_options=options, custom_ops=custom_ops),
    )
