"""Turn cuts of a model into jobs. Each gets its inputs from the reference, so no earlier error reaches it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from runner.accuracy.graph.cutting import CannotCut, Cut, CuttableGraph
from runner.accuracy.graph.protos import TYPE_CODES, pb
from runner.accuracy.inputs.stored import write_test_data
from runner.accuracy.reference.cached import CachedReference
from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.explain.experiments import ExperimentRunner
from runner.explain.records import ExportedCase, Observation
from runner.explain.symptoms import FailureSymptom
from runner.kinds.model.engine_choice import engine_name
from runner.kinds.model.explain.check_command import TABLE_FILE, check_command, is_portable, library_files
from runner.kinds.model.external_engine import find_engine_file
from runner.kinds.model.kind import model_of
from runner.kinds.model.opinion_record import opinion_in
from runner.kinds.model.work import prepared_inputs
from runner.specs.job import Job
from runner.specs.model import ModelSpec, Tolerance
from runner.specs.sources import PathSource
from runner.support.files import remove_tree
from runner.worker.values import Values

MODEL_FILE = "model.onnx"

_REFERENCE_FILE = "reference/model.onnx"
_TRACED_WHOLE_BYTES = 1 << 20


@dataclass(frozen=True)
class FailingSubgraph:
    """A cut that shows the failure."""

    tester: SubgraphTester
    cut: Cut
    observation: Observation

    def export(self, folder: Path) -> ExportedCase:
        """Write the cut as a folder that `dlm check` runs."""
        is_doubted = opinion_in(self.observation.experiment.verdict).doubts_reference
        job = self.tester.export(self.cut, folder, with_expected=not is_doubted)
        if table := model_of(job).engine.calibration_table:
            shutil.copyfile(obtain(table), folder / TABLE_FILE)
        if engine := find_engine_file(engine_name(job)):
            shutil.copyfile(engine.path, folder / engine.path.name)
        for name, library in library_files(job).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(library, folder / name)
        experiment = self.observation.experiment
        remarks = ["Run it in this folder."]
        if not is_portable(job, experiment.attempt):
            remarks.append("dlm must be installed beside the packages that environment.json lists.")
        return ExportedCase(job, check_command(job, experiment.attempt), tuple(remarks), experiment)


class SubgraphTester:
    """Runs cuts of one model, on one sample, held to one tolerance.

    With a `reference_graph`, a cut is compared with the same part of that model. Methods may raise `OutOfTime`.
    """

    def __init__(
        self,
        experiments: ExperimentRunner,
        job: Job,
        failure: FailureSymptom,
        graph: CuttableGraph,
        feeds: Values,
        tolerance: Tolerance,
        reference_graph: CuttableGraph | None = None,
    ) -> None:
        self.graph = graph
        self.reference_graph = reference_graph
        self.tolerance = tolerance
        self._experiments = experiments
        self._job = job
        self._failure = failure
        self._feeds = feeds
        self._is_budgeted = True
        self._traced: Values = dict(feeds)
        self._seen: dict[Cut, Observation | None] = {}

    def look(self, cut: Cut, title: str) -> Observation | None:
        """Run a cut, and say whether it shows the failure. Returns None where the cut cannot be made."""
        if cut not in self._seen:
            try:
                self._seen[cut] = self._look(cut, title) if cut.nodes else None
            except CannotCut:
                self._seen[cut] = None
        return self._seen[cut]

    def look_at_nothing(self) -> Observation:
        """Run a model in the same format whose one node does nothing. Where that fails too, no node is at fault."""
        model = self.graph.model_of(Cut(frozenset(), ()), {})
        model.graph.node.add(op_type="Identity", input=["x"], output=["y"])
        for port in (model.graph.input.add(name="x"), model.graph.output.add(name="y")):
            port.type.tensor_type.elem_type = TYPE_CODES["float32"]
            port.type.tensor_type.shape.dim.add(dim_value=1)
        with self._scratch_job(self.graph, model, {"x": np.ones(1, np.float32)}) as job, self._reference(job):
            return self._failure.look(job, "an empty model of the same opset")

    def trace_if_small(self, size_bytes: int) -> None:
        """Compute every tensor of a small model now, so that one run of the reference serves every cut."""
        input_bytes = sum(value.nbytes for value in self._feeds.values() if isinstance(value, np.ndarray))
        if size_bytes + input_bytes <= _TRACED_WHOLE_BYTES:
            source = self.reference_graph or self.graph
            order = source.in_order(source.outputs)
            with suppress(CannotCut):
                self._values([name for position in order for name in source.needs(Cut(frozenset([position]), ()))])

    def export(self, cut: Cut, folder: Path, *, with_expected: bool = True) -> Job:
        """Write a cut with its inputs, and the reference's outputs where it has any. Returns the job that checks it.

        The budget does not apply, or a search that used it up would leave nothing.
        """
        self._is_budgeted = False
        values = self._values(self.graph.needs(cut))
        try:
            expected = self._values(cut.outputs)
        except CannotCut:
            expected = {}
        if not with_expected:
            expected = {}
        model = self.graph.model_of(cut, values, expected)
        self.graph.save(model, folder / MODEL_FILE)
        write_test_data(folder, [(_fed(model, values), expected)])
        return self._job_in(folder)

    def _look(self, cut: Cut, title: str) -> Observation:
        values = self._values(self.graph.needs(cut))
        with self._scratch_job(self.graph, self.graph.model_of(cut, values), values) as job:
            if self.reference_graph:
                path = Path(str(model_of(job).test_data), _REFERENCE_FILE)
                same_part = self.reference_graph.matching(values, cut.outputs)
                self.reference_graph.save(self.reference_graph.model_of(same_part, values), path)
                job = replace(job, work=replace(model_of(job), reference_model=PathSource(str(path))))
            with self._reference(job):
                return self._failure.look(job, title)

    def _values(self, names: Sequence[str]) -> Values:
        if missing := [name for name in dict.fromkeys(names) if name not in self._traced]:
            source = self.reference_graph or self.graph
            cut = source.matching(source.inputs, missing)
            feeds = {name: self._feeds[name] for name in source.needs(cut)}
            with self._scratch_job(source, source.model_of(cut, feeds), feeds) as job, self._reference(job) as prepared:
                self._traced.update(prepared.values("expected"))
            if not all(name in self._traced for name in missing):
                raise CannotCut("the reference cannot run the nodes before it")
        return {name: self._traced[name] for name in names}

    @contextmanager
    def _scratch_job(self, graph: CuttableGraph, model: pb.ModelProto, values: Values) -> Iterator[Job]:
        model.doc_string = os.urandom(8).hex()
        folder = self._experiments.scratch / f"cut-{model.doc_string}"
        try:
            graph.save(model, folder / MODEL_FILE)
            write_test_data(folder, [(_fed(model, values), {})])
            yield self._job_in(folder)
        finally:
            remove_tree(folder)

    @contextmanager
    def _reference(self, job: Job) -> Iterator[CachedReference]:
        """Make a scratch job's reference, and remove it from the cache afterwards.

        No other run can be using it, since a scratch model's text is random.
        """
        try:
            prepared = prepared_inputs(self._experiments.limited(job) if self._is_budgeted else job)
        except SetupError as error:
            raise CannotCut(error.cause) from error
        try:
            yield prepared
        finally:
            remove_tree(prepared.folder)
            prepared.folder.with_suffix(".lock").unlink(missing_ok=True)

    def _job_in(self, folder: Path) -> Job:
        own = model_of(self._job)
        source = PathSource(str(folder / MODEL_FILE))
        work = ModelSpec(source, engine=own.engine, timing=own.timing, test_data=str(folder), tolerance=self.tolerance)
        work = replace(work, layers=own.layers, custom_ops=own.custom_ops)
        return replace(self._job, work=work, metrics={})


def _fed(model: pb.ModelProto, values: Values) -> Values:
    weights = {weight.name for weight in model.graph.initializer}
    return {name: value for name, value in values.items() if name not in weights}
