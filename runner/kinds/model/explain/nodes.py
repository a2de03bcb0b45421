"""Find where a model first goes wrong, and the smallest part of it that still does.

No tensor is watched inside the running model, since that would switch off the fusions that are often at fault. Each
step runs a cut as a model of its own, and the steps halve what is left.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.accuracy.graph.cutting import CannotCut, Cut, CuttableGraph, node_label
from runner.accuracy.layers.cuts import Layering
from runner.accuracy.model_info import InputGroup
from runner.errors import SetupError
from runner.explain.experiments import OutOfTime
from runner.explain.records import ConfirmedCase, Notes, Observation
from runner.explain.symptoms import FailureSymptom, has_wrong_output
from runner.kinds.model.edge_cases import FAILED_EDGE_CASE, edge_case_text
from runner.kinds.model.explain.subgraphs import FailingSubgraph, SubgraphTester
from runner.kinds.model.kind import model_of
from runner.kinds.model.layer_findings import first_wrong_layer
from runner.kinds.model.work import model_file, prepared_inputs
from runner.records import Status, Verdict
from runner.specs.model import Tolerance
from runner.support.units import count_text

MAX_SAMPLES = 10
MAX_SINGLE_REMOVALS = 12
GRADUAL_SHARE = 0.25
"""An error builds up where the failing cut keeps this share of it without its first or its last node."""

_MAX_NAMED = 8
_CONVERTERS = ("QuantizeLinear", "DequantizeLinear")


class NodeSearch:
    """The search for the nodes at fault. It keeps what it has seen between calls."""

    def __init__(self, confirmed: ConfirmedCase) -> None:
        assert isinstance(confirmed.symptom, FailureSymptom)
        self._confirmed = confirmed
        self._failure = confirmed.symptom
        self._spec = model_of(confirmed.job)
        self._tester: SubgraphTester | None = None

    def __call__(self, confirmed: ConfirmedCase, notes: Notes) -> None:
        try:
            self._tester = self._tester or self._failing_tester(notes)
            if self._tester:
                outputs = self._outputs(self._tester.graph)
                Reduction(self._tester, outputs, self._failure.verdict.status, notes).carry_out()
        except (SetupError, CannotCut) as error:
            notes.tried.append(f"cutting the model: {error}")

    def _failing_tester(self, notes: Notes) -> SubgraphTester | None:
        """Return the first tester in which the whole model, run as a cut, shows the failure."""
        for tester, title in self._testers():
            whole = tester.graph.cut(self._outputs(tester.graph))
            observation = tester.look(whole, title)
            if observation and observation.state == "present":
                tester.trace_if_small(model_file(self._spec.source).stat().st_size)
                return tester
        spec = self._spec
        own = ", and agrees with its own reference" if spec.golden or spec.test_data or spec.reference_model else ""
        notes.tried.append(f"cutting the model: on single samples of fixed shape it does not fail{own}")
        return None

    def _testers(self) -> Iterator[tuple[SubgraphTester, str]]:
        """Yield each way of judging the model, with its title.

        The default tolerance comes first: it allows for rounding at any scale, which one stated for an output does not.
        """
        spec, verdict = self._spec, self._failure.verdict
        experiments, job = self._confirmed.experiments, self._confirmed.job
        graph = CuttableGraph(model_file(spec.source))
        prepared = prepared_inputs(experiments.limited(job))
        groups = prepared.facts.all_groups
        group = _failing_group(verdict, groups)
        samples = min(groups[group].samples, MAX_SAMPLES)

        tolerances = [Tolerance()]
        reference_paths: list[Path | None] = [None]
        if wrong := [output.name for output in verdict.outputs if output.status is Status.FAIL]:
            tolerances.append(spec.output_tolerances.get(wrong[0], spec.tolerance))
            if spec.reference_model:
                reference_paths.append(model_file(spec.reference_model))

        for reference_path in reference_paths:
            reference_graph = CuttableGraph(reference_path) if reference_path else None
            for tolerance in dict.fromkeys(tolerances):
                how = " against the reference model" if reference_graph else ""
                if tolerance != Tolerance():
                    how += " at its tolerance"
                if groups[group].purpose:
                    how = f" of {edge_case_text(groups[group])}{how}"
                for sample in range(samples):
                    feeds = prepared.values("inputs", group, sample)
                    tester = SubgraphTester(experiments, job, self._failure, graph, feeds, tolerance, reference_graph)
                    yield tester, f"the whole model on sample {sample}{how}"

    def _outputs(self, graph: CuttableGraph) -> tuple[str, ...]:
        is_wrong = has_wrong_output(self._failure.verdict)
        return self._spec.outputs if is_wrong and self._spec.outputs else graph.outputs


class Reduction:
    """Shrinks a whole model that fails to the smallest cut that still does."""

    def __init__(self, tester: SubgraphTester, outputs: tuple[str, ...], status: Status, notes: Notes) -> None:
        self._tester = tester
        self._graph = tester.graph
        self._outputs = outputs
        self._status = status
        self._notes = notes
        self._order = self._graph.in_order(outputs)
        self._looked: set[Cut] = set()
        self._best: FailingSubgraph
        self._fails(self._graph.cut(outputs), "the whole model")

    def carry_out(self) -> None:
        try:
            self._start_at_wrong_layer()
            if not self._find_end():
                return
            self._keep_one_output()
            self._find_start()
            self._remove_single_nodes()
            self._conclude()
        except OutOfTime:
            self._notes.tried.append(f"cutting the model: {self._size()} still fail, and are the reproducer")
            raise

    def _start_at_wrong_layer(self) -> None:
        """Try the first layer that the check layer by layer found wrong."""
        graph, end = self._graph, first_wrong_layer(self._best.observation.experiment.verdict)
        if not end or end not in (layering := Layering(graph, self._outputs)).ends:
            return
        title = f"the first wrong layer, {layering.layer(end).title}"
        cut = layering.cut_of(end)
        if not self._fails(cut, title):
            self._fails(_with_quantizers_around(graph, cut), f"{title}, in its quantizers")

    def _find_end(self) -> bool:
        """Shorten the model from its end. False where the failure has nothing to do with its nodes."""
        graph, whole = self._graph, self._best.cut
        order = [position for position in self._order if position in whole.nodes]
        varying = [any(map(graph.varies, graph.nodes[position].output)) for position in order]
        lengths = [length for length, varies in enumerate(varying[:-1], start=1) if varies]

        def fails(length: int) -> bool:
            return self._fails(graph.start(order, length, whole.outputs), f"the first {length} of {len(order)} nodes")

        if bisect_left(lengths, True, key=fails) == 0 and self._tester.look_at_nothing().state == "present":
            self._notes.tried.append("cutting the model: an empty one of its opset fails too, so no node is at fault")
            self._notes.reduced = None
            return False
        return True

    def _keep_one_output(self) -> None:
        cut, results = self._best.cut, self._best.observation.experiment.verdict.outputs
        if wrong := [
            each.name for each in results if each.status is Status.FAIL and each.name in self._graph.producers
        ]:
            kept = [max(wrong, key=lambda name: self._order.index(self._graph.producers[name]))]
        else:
            last = max(cut.nodes, key=self._order.index)
            kept = [name for name in cut.outputs if self._graph.producers[name] == last]
        self._fails(self._graph.cut(kept, cut.nodes), f"only what makes '{kept[0]}'")

    def _find_start(self) -> None:
        """Shorten the cut from its start. Most faults take few nodes, so the sizes double from one at first."""
        cut = self._best.cut
        nearest = self._graph.nearest_first(cut)

        def fails(size: int) -> bool:
            return self._fails(self._graph.cut(cut.outputs, nearest[:size]), f"the last {count_text(size, 'node')}")

        passing, size = 0, 1
        while size < len(nearest) and not fails(size):
            passing, size = size, size * 2
        # Its result is not needed, since `_fails` keeps the smallest cut that failed.
        bisect_left(range(passing + 1, min(size, len(nearest))), True, key=fails)

    def _remove_single_nodes(self) -> None:
        """Drop nodes one at a time, since those of side branches lie as near to the output as the relevant ones."""
        nearest = self._graph.nearest_first(self._best.cut)
        if self._builds_up():
            return
        for position in reversed(nearest[1 : MAX_SINGLE_REMOVALS + 1]):
            cut = self._best.cut
            if position in cut.nodes:
                title = f"without {node_label(self._graph.nodes[position])}"
                self._fails(self._graph.cut(cut.outputs, cut.nodes - {position}), title)

    def _builds_up(self) -> tuple[float, float] | None:
        """Where the error grows node by node, return that of the failing cut and of a passing one a node shorter."""
        cut, error = self._best.cut, _error(self._best.observation)
        if len(cut.nodes) < 2 or not error:
            return None
        nearest = self._graph.nearest_first(cut)
        without_first = self._graph.cut(cut.outputs, nearest[:-1])
        inner = [position for position in self._order if position in cut.nodes]
        without_last = self._graph.start(inner, len(inner) - 1, ())
        for shorter, title in ((without_first, "without its first node"), (without_last, "without its last node")):
            self._looked.add(shorter)
            observation = self._tester.look(shorter, title)
            if observation and observation.state == "absent" and _error(observation) >= GRADUAL_SHARE * error:
                return error, _error(observation)
        return None

    def _conclude(self) -> None:
        cut, outcome = self._best.cut, self._best.observation.experiment.outcome
        nodes = [self._graph.nodes[position] for position in self._order if position in cut.nodes]
        labels = [node_label(node) for node in nodes]
        named = " + ".join(labels) if len(labels) <= _MAX_NAMED else f"{labels[0]} ... {labels[-1]}"
        last = next((node for node in reversed(nodes) if node.op_type not in _CONVERTERS), nodes[-1])
        growth = self._builds_up()
        evidence = (
            f"The cut: {outcome}",
            f"{count_text(len(self._looked), 'cut')} were run, each as a model of its own",
        )
        if self._status is Status.UNSUPPORTED:
            domain = f" of the domain {nodes[-1].domain}" if nodes[-1].domain else ""
            summary = f"The engine cannot load {nodes[-1].op_type}{domain}: {named}, cut out, is refused the same way."
            self._notes.found("operator", nodes[-1].op_type, summary, *evidence)
        elif growth:
            summary = (
                f"No one node is at fault: rounding builds up over {self._size()}, and passes the tolerance at "
                f"{labels[-1]}. Their RMS error is {growth[0]:.2g}, and with a node fewer still {growth[1]:.2g}."
            )
            self._notes.found("node", "rounding", summary, *evidence)
        else:
            self._notes.found("node", named, self._sentence(named, node_label(last)), *evidence)

    def _sentence(self, named: str, last: str) -> str:
        cut = self._best.cut
        if len(cut.nodes) == 1:
            alone = "that node alone fails"
        elif len(cut.nodes) == len(self._order):
            alone = f"no smaller part was found to fail: {named}"
        else:
            alone = f"{self._size()} still fail: {named}"
        if not has_wrong_output(self._best.observation.experiment.verdict):
            return f"It first goes wrong at {last}, and {alone}."
        against = "differs from the reference model" if self._tester.reference_graph else "goes wrong"
        sentence = f"The output first {against} at {last}, and {alone}."
        if self._tester.tolerance != Tolerance():
            sentence += " The whole model is within the default tolerance, so the stated one may ask for too much."
        return sentence

    def _size(self) -> str:
        return f"{len(self._best.cut.nodes)} of its {count_text(len(self._order), 'node')}"

    def _fails(self, cut: Cut, title: str) -> bool:
        """Run a cut. One that fails becomes the best, since each that is tried is a part of the best so far."""
        cut = _with_quantized_weights(self._graph, cut)
        observation = self._tester.look(cut, title)
        self._looked.add(cut)
        if observation and observation.state == "present":
            self._best = self._notes.reduced = FailingSubgraph(self._tester, cut, observation)
            return True
        return False


def _failing_group(verdict: Verdict, groups: Sequence[InputGroup]) -> int:
    """Return the first size of the batch, or else the edge case, on which the job went wrong."""
    failed = [each.name for each in verdict.tests if each.status.is_red]
    failed += [each.case for each in verdict.outputs if each.status is Status.FAIL]
    failed += [verdict.details[FAILED_EDGE_CASE]] if FAILED_EDGE_CASE in verdict.details else []
    return next((number for number, group in enumerate(groups) if group.name in failed), 0)


def _with_quantized_weights(graph: CuttableGraph, cut: Cut) -> Cut:
    """Keep the dequantizers of a cut's weights. With floats in their place, the engine would choose other kernels."""
    constants = [name for name in graph.needs(cut) if name in graph.producers and not graph.varies(name)]
    dequantized = [name for name in constants if graph.nodes[graph.producers[name]].op_type == "DequantizeLinear"]
    return Cut(cut.nodes | graph.cut(dequantized).nodes, cut.outputs)


def _with_quantizers_around(graph: CuttableGraph, cut: Cut) -> Cut:
    """Widen a layer by the quantizers before it and a dequantizer after it, without which some kernels are not made."""
    sources = (graph.producers.get(name) for name in graph.needs(cut))
    before = {each for each in sources if each is not None and graph.nodes[each].op_type == "QuantizeLinear"}
    for position, node in enumerate(graph.nodes):
        if node.op_type == "DequantizeLinear" and node.input[0] in cut.outputs:
            return graph.cut(node.output, {*cut.nodes, *before, position})
    return graph.cut(cut.outputs, cut.nodes | before)


def _error(observation: Observation) -> float:
    return max((output.rms_error or 0.0 for output in observation.experiment.verdict.outputs), default=0.0)
