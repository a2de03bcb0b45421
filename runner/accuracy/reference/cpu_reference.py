"""The reference for an ONNX model: this machine's onnxruntime on the CPU, with optimisations off."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.accuracy.graph.model_files import loadable
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.qdq import drop_clamps
from runner.accuracy.graph.reading import Graph, read_graph
from runner.accuracy.graph.scopes import with_distinct_names
from runner.accuracy.model_info import Habit
from runner.accuracy.reference.exact_kernels import avoid_saturation, avoid_shortcuts, widen_bfloat16
from runner.accuracy.reference.kernel_habits import give_habit, nodes_for
from runner.accuracy.reference.rounding_noise import add_noise
from runner.specs.model import Precision
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings

# Several sessions live at once, and an arena would keep the peak of each.
_OPTIONS = {"session.intra_op.allow_spinning": "0", "enable_cpu_mem_arena": "0", "enable_mem_pattern": "0"}


@dataclass(frozen=True)
class Noise:
    """Other rounding in each run. How far the outputs then stray is how far a sound engine's may."""

    converted_to: Precision | None = None
    dithers: bool = True
    """Whether quantizers may round the other way too."""


def open_reference(
    model: Path, habit: Habit | None = None, custom_ops: tuple[str, ...] = (), noise: Noise | None = None
) -> Session:
    """Open a model on the reference.

    It rounds wherever the model quantizes, and never saturates. Raises `EngineFailure` and `SetupError`.
    """
    return _Opener(model, habit, custom_ops, noise).open(lambda: read_graph(model), is_edited=False)


def open_probe(
    model: Path, converted_to: Precision | None, habit: Habit | None = None, custom_ops: tuple[str, ...] = ()
) -> Session:
    return open_reference(model, habit, custom_ops, Noise(converted_to))


def open_graph(
    part: pb.ModelProto,
    model: Path,
    habit: Habit | None = None,
    custom_ops: tuple[str, ...] = (),
    noise: Noise | None = None,
) -> Session:
    """Like `open_reference`, for a part or another form of `model`, which shares its external weights."""
    return _Opener(model, habit, custom_ops, noise).open(lambda: Graph(copy.deepcopy(part), model), is_edited=True)


@dataclass(frozen=True)
class _Opener:
    model: Path
    habit: Habit | None
    custom_ops: tuple[str, ...]
    noise: Noise | None

    def open(self, read: Callable[[], Graph], *, is_edited: bool) -> Session:
        # Noise goes by each tensor's type, which is looked up by its name.
        graph = with_distinct_names(read()) if self.noise else read()
        originals = graph.types
        try:
            return self._session(graph, originals, is_edited)
        except EngineFailure:
            if "bfloat16" not in originals.values():
                raise
            graph = with_distinct_names(read()) if self.noise else read()
            widen_bfloat16(graph)
            return self._session(Graph(graph.model), originals, is_edited=True)

    def _session(self, graph: Graph, originals: dict[str, str], is_edited: bool) -> Session:
        path, habit = loadable(self.model, graph.weight_files()), self.habit
        unrounded: dict[str, str] = {}
        if habit:
            if habit.name in ("dropped-clamps", "lost-relus"):
                unrounded = drop_clamps(graph, habit)
            elif nodes_for(graph, habit):
                give_habit(graph, habit)
            graph, is_edited = Graph(graph.model), True
        if noise := self.noise:
            in_fp16 = habit is not None and habit.name == "fp16-sums"
            add_noise(
                graph, noise.converted_to, originals, unrounded=unrounded, sums_in_fp16=in_fp16, dithers=noise.dithers
            )
            graph, is_edited = Graph(graph.model), True
        if not any((avoid_shortcuts(graph), avoid_saturation(graph), is_edited)):
            return Session(str(path), self._settings(_OPTIONS))
        options = {**_OPTIONS, "session.model_external_initializers_file_folder_path": str(path.parent)}
        return Session(graph.model.SerializeToString(), self._settings(options))

    def _settings(self, options: dict[str, str]) -> EngineSettings:
        return EngineSettings(optimization="off", session_options=options, custom_ops=self.custom_ops)
