"""Find where a model first goes wrong, and the smallest part of it that still does.

No tensor is watched inside the running model, since that would switch off the fusions that are often at fault. Each
step runs a cut as a model of its own, and the steps halve what is left.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

from runner.errors import SetupError
from runner.explain.experiments import OutOfTime
from runner.explain.inquiry import ConfirmedCase, Notes
from runner.explain.symptoms import FailureSymptom, Observation, has_wrong_output
from runner.kinds.model.explain.cutting import CannotCut, Cut, CuttableGraph, node_label
from runner.kinds.model.explain.subgraphs import FailingSubgraph, SubgraphTester
from runner.kinds.model.kind import model_of
from runner.kinds.model.work import model_file, prepared_inputs
from runner.records import Status
from runner.specs.model import Tolerance
from runner.support.units import count_text

MAX_SAMPLES = 10
MAX_SINGLE_REMOVALS = 12
GRADUAL_SHARE = 0.25
"""An error builds up where the failing cut keeps this share of it without its first or its last node."""

_MAX_NAMED = 8


class NodeSearch:
    """It keeps what it has seen between calls."""

    def __init__(self, inquiry: ConfirmedCase) -> None:
        assert isinstance(inquiry.symptom, FailureSymptom)
        self._inquiry = inquiry
        self._failure = inquiry.symptom
        self._spec = model_of(inquiry.job)
        self._shop: SubgraphTester | None = None

    def __call__(self, inquiry: ConfirmedCase, notes: Notes) -> None:
        try:
            shop = self._shop = self._shop or self._failing_workshop(notes)
            if shop:
                Reduction(shop, self._outputs(shop.network), self._failure.verdict.status, notes).carry_out()
        except (SetupError, CannotCut) as error:
            notes.tried.append(f"cutting the model: {error}")

    def _failing_workshop(self, notes: Notes) -> SubgraphTester | None:
        """The first way of judging the whole model as a cut that shows the failure."""
        for shop, title in self._workshops():
            whole = shop.network.cut(self._outputs(shop.network))
            if (sighting := shop.look(whole, title)) and sighting.state == "present":
                shop.trace_if_small(model_file(self._spec.source).stat().st_size)
                return shop
        spec = self._spec
        own = ", and agrees with its own reference" if spec.golden or spec.test_data or spec.reference_model else ""
        notes.tried.append(f"cutting the model: on single samples of fixed shape it does not fail{own}")
        return None

    def _workshops(self) -> Iterator[tuple[SubgraphTester, str]]:
        """The default tolerance first: it allows for rounding at any scale, which one stated for an output does not."""
        spec, verdict, inquiry = self._spec, self._failure.verdict, self._inquiry
        network, prepared = CuttableGraph(model_file(spec.source)), prepared_inputs(inquiry.lab.limited(inquiry.job))
        red = [test.name for test in verdict.tests if test.status.is_red]
        group = next((number for number, each in enumerate(prepared.facts.groups) if each.name in red), 0)
        wrong = [output.name for output in verdict.outputs if output.status is Status.FAIL]
        stated = [spec.output_tolerances.get(name, spec.tolerance) for name in wrong[:1]]
        twins: list[Path | None] = (
            [None, model_file(spec.reference_model)] if wrong and spec.reference_model else [None]
        )
        for twin_path in twins:
            twin = CuttableGraph(twin_path) if twin_path else None
            for tolerance in dict.fromkeys([Tolerance(), *stated]):
                how = (" against the reference model" if twin else "") + (
                    " at its tolerance" * (tolerance != Tolerance())
                )
                for sample in range(min(prepared.facts.groups[group].samples, MAX_SAMPLES)):
                    feeds = prepared.values("inputs", group, sample)
                    shop = SubgraphTester(inquiry.lab, inquiry.job, self._failure, network, feeds, tolerance, twin)
                    yield shop, f"the whole model on sample {sample}{how}"

    def _outputs(self, network: CuttableGraph) -> tuple[str, ...]:
        is_wrong = has_wrong_output(self._failure.verdict)
        return self._spec.outputs if is_wrong and self._spec.outputs else network.outputs


class Reduction:
    """One search, from a whole model that fails."""

    def __init__(self, shop: SubgraphTester, outputs: tuple[str, ...], status: Status, notes: Notes) -> None:
        self._shop, self._network, self._outputs, self._status, self._notes = shop, shop.network, outputs, status, notes
        self._order = self._network.in_order(outputs)
        self._looked: set[Cut] = set()
        self._best: FailingSubgraph
        self._fails(self._network.cut(outputs), "the whole model")

    def carry_out(self) -> None:
        try:
            if not self._find_end():
                return
            self._keep_one_output()
            self._find_start()
            self._remove_single_nodes()
            self._conclude()
        except OutOfTime:
            self._notes.tried.append(f"cutting the model: {self._size()} still fail, and are the reproducer")
            raise

    def _find_end(self) -> bool:
        """Shorten the model from its end. False where the failure has nothing to do with its nodes."""
        network, order = self._network, self._order
        varying = [any(map(network.varies, network.nodes[position].output)) for position in order]
        lengths = [length for length, varies in enumerate(varying[:-1], start=1) if varies]

        def fails(length: int) -> bool:
            return self._fails(network.start(order, length, self._outputs), f"the first {length} of {len(order)} nodes")

        if bisect_left(lengths, True, key=fails) == 0 and self._shop.look_at_nothing().state == "present":
            self._notes.tried.append("cutting the model: an empty one of its opset fails too, so no node is at fault")
            self._notes.specimen = None
            return False
        return True

    def _keep_one_output(self) -> None:
        cut, results = self._best.cut, self._best.sighting.experiment.verdict.outputs
        if wrong := [result.name for result in results if result.status is Status.FAIL]:
            kept = [max(wrong, key=lambda name: self._order.index(self._network.producers[name]))]
        else:
            last = max(cut.nodes, key=self._order.index)
            kept = [name for name in cut.outputs if self._network.producers[name] == last]
        self._fails(self._network.cut(kept, cut.nodes), f"only what makes '{kept[0]}'")

    def _find_start(self) -> None:
        """Most faults take few nodes, so the sizes that are tried double from one before they are halved."""
        cut = self._best.cut
        nearest = self._network.nearest_first(cut)

        def fails(size: int) -> bool:
            return self._fails(self._network.cut(cut.outputs, nearest[:size]), f"the last {count_text(size, 'node')}")

        passing, size = 0, 1
        while size < len(nearest) and not fails(size):
            passing, size = size, size * 2
        bisect_left(range(passing + 1, min(size, len(nearest))), True, key=fails)

    def _remove_single_nodes(self) -> None:
        """Those of side branches lie as near to the output as the ones that matter."""
        nearest = self._network.nearest_first(self._best.cut)
        if self._builds_up():
            return
        for position in nearest[:0:-1][-MAX_SINGLE_REMOVALS:]:
            if position in (cut := self._best.cut).nodes:
                title = f"without {node_label(self._network.nodes[position])}"
                self._fails(self._network.cut(cut.outputs, cut.nodes - {position}), title)

    def _builds_up(self) -> tuple[float, float] | None:
        """Where the error grows node by node: that of the failing cut, and of one that is a node shorter and passes."""
        cut, error = self._best.cut, _error(self._best.sighting)
        if len(cut.nodes) < 2 or not error:
            return None
        nearest = self._network.nearest_first(cut)
        without_first = self._network.cut(cut.outputs, nearest[:-1])
        inner = [position for position in self._order if position in cut.nodes]
        without_last = self._network.start(inner, len(inner) - 1, ())
        for shorter, title in ((without_first, "without its first node"), (without_last, "without its last node")):
            self._looked.add(shorter)
            sighting = self._shop.look(shorter, title)
            if sighting and sighting.state == "absent" and _error(sighting) >= GRADUAL_SHARE * error:
                return error, _error(sighting)
        return None

    def _conclude(self) -> None:
        cut, outcome = self._best.cut, self._best.sighting.experiment.outcome
        nodes = [self._network.nodes[position] for position in self._order if position in cut.nodes]
        labels = [node_label(node) for node in nodes]
        named = " + ".join(labels) if len(labels) <= _MAX_NAMED else f"{labels[0]} ... {labels[-1]}"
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
            self._notes.found("node", named, self._sentence(named, labels[-1]), *evidence)

    def _sentence(self, named: str, last: str) -> str:
        cut = self._best.cut
        if len(cut.nodes) == 1:
            alone = "that node alone fails"
        elif len(cut.nodes) == len(self._order):
            alone = f"no smaller part was found to fail: {named}"
        else:
            alone = f"{self._size()} still fail: {named}"
        if not has_wrong_output(self._best.sighting.experiment.verdict):
            return f"It first goes wrong at {last}, and {alone}."
        against = "differs from the reference model" if self._shop.twin else "goes wrong"
        sentence = f"The output first {against} at {last}, and {alone}."
        if self._shop.tolerance != Tolerance():
            sentence += " The whole model is within the default tolerance, so the stated one may ask for too much."
        return sentence

    def _size(self) -> str:
        return f"{len(self._best.cut.nodes)} of its {count_text(len(self._order), 'node')}"

    def _fails(self, cut: Cut, title: str) -> bool:
        """A cut that fails becomes the best, since each that is tried is a part of the best so far."""
        sighting = self._shop.look(cut, title)
        self._looked.add(cut)
        if sighting and sighting.state == "present":
            self._best = self._notes.specimen = FailingSubgraph(self._shop, cut, sighting)
            return True
        return False


def _error(sighting: Observation) -> float:
    return max((output.rms_error or 0.0 for output in sighting.experiment.verdict.outputs), default=0.0)
