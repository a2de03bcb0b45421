"""The search for the node, against a simulated engine, and the cuts themselves, on the real reference."""

import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from runner.accuracy.graph.cutting import CuttableGraph
from runner.explain.experiments import OutOfTime
from runner.explain.records import Notes, Observation
from runner.kinds.model.explain.nodes import Reduction
from runner.records import OutputResult, Status, Verdict
from runner.specs.model import Tolerance
from runner.worker.engines.ort_session import Session
from runner.worker.protocol import EngineSettings
from tests.rigs.explain import SHAPE, Chain
from tests.rigs.worker import make_model, normal, tensor


class SimulatedTester:
    """`error_of` gives the error of an output from the names of the nodes that make it. From 1 up, it fails."""

    reference_graph, tolerance = None, Tolerance()

    def __init__(self, path, error_of, most_cuts=math.inf):
        self.graph, self.error_of, self.most_cuts = CuttableGraph(path), error_of, most_cuts
        self.cuts = set()

    def look(self, cut, title):
        self.cuts.add(cut)
        if len(self.cuts) > self.most_cuts:
            raise OutOfTime
        results = []
        for name in cut.outputs:
            makers = self.graph.in_order([name], within=cut.nodes)
            error = self.error_of({self.graph.nodes[position].name for position in makers}, cut.outputs)
            results.append(OutputResult(name, Status.FAIL if error >= 1 else Status.PASS, rms_error=error))
        fails = any(result.status is Status.FAIL for result in results)
        experiment = SimpleNamespace(verdict=Verdict(Status.FAIL, outputs=tuple(results)), outcome="")
        return Observation("present" if fails else "absent", "", experiment)

    def look_at_nothing(self):
        return Observation("absent", "", None)

    def search(self):
        self.notes = Notes(SimpleNamespace(model="m", id="m", release=SimpleNamespace(name="r"), variant={}))
        Reduction(self, self.graph.outputs, Status.FAIL, self.notes).carry_out()
        (finding,) = self.notes.findings
        return finding


def bad_fusion(names, outputs):
    """Watching the tensor between the two switches it off."""
    return 50.0 * ({"pad", "pool"} <= names and "pad:0" not in outputs)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 15), (15, 0), (7, 8), (100, 60), (900, 1600)])
def test_the_number_of_cuts_grows_with_the_logarithm(tmp_path, before, after):
    chain = Chain().blocks(before).padded_pool("AveragePool").blocks(after)
    tester = SimulatedTester(chain.save(tmp_path / "m.onnx"), bad_fusion)
    assert tester.search().subject == "Pad 'pad' + AveragePool 'pool'"
    assert len(tester.cuts) <= math.log2(len(chain.nodes)) + 6


def test_rounding_that_builds_up_is_told_from_a_faulty_node(tmp_path):
    path = Chain().blocks(20).save(tmp_path / "m.onnx")
    gradual = SimulatedTester(path, lambda names, _: len(names) / 30).search()
    assert gradual.subject == "rounding"
    assert "30 of its 80 nodes" in gradual.summary
    sudden = SimulatedTester(path, lambda names, _: len(names) / 100 + 5 * ("tanh41" in names)).search()
    assert sudden.subject == "Tanh 'tanh41'"


def test_a_search_that_runs_out_of_time_leaves_its_smallest_cut_and_no_finding(tmp_path):
    path = Chain().blocks(3).padded_pool("AveragePool").blocks(20).save(tmp_path / "m.onnx")
    tester = SimulatedTester(path, bad_fusion, most_cuts=3)
    with pytest.raises(OutOfTime):
        tester.search()
    assert not tester.notes.findings
    assert 14 <= len(tester.notes.reduced.cut.nodes) <= 25


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A constant node, a shape computation, a branch that reads from outside, a sequence and external weights."""

    def branch(operator):
        return helper.make_graph(
            [helper.make_node(operator, ["a", "w"], [operator])], operator, [], [tensor(operator, SHAPE)]
        )

    nodes = [
        helper.make_node("Constant", [], ["two"], value_float=2.0),
        helper.make_node("Mul", ["x", "two"], ["a"]),
        helper.make_node("Shape", ["a"], ["shape"]),
        helper.make_node("Flatten", ["a"], ["flat"]),
        helper.make_node("Reshape", ["flat", "shape"], ["b"]),
        helper.make_node("If", ["flag"], ["c"], then_branch=branch("Add"), else_branch=branch("Sub")),
        helper.make_node("SplitToSequence", ["b"], ["parts"], axis=1),
        helper.make_node("ConcatFromSequence", ["parts"], ["d"], axis=1),
        helper.make_node("Sum", ["c", "d", "w"], ["y"]),
    ]
    inputs = [tensor("x", SHAPE), tensor("flag", [], TensorProto.BOOL)]
    model = make_model(nodes, inputs, [tensor("y", SHAPE)], {"w": normal(*SHAPE)})
    path = tmp_path_factory.mktemp("awkward") / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    graph, feeds = CuttableGraph(path), {"x": normal(*SHAPE, seed=1), "flag": np.array(True)}
    return graph, feeds | run_cut(graph, graph.cut(graph.producers), feeds, path.parent / "all")


def run_cut(graph, cut, values, folder):
    model = graph.model_of(cut, {name: values[name] for name in graph.needs(cut)})
    graph.save(model, folder / "model.onnx")
    session = Session(str(folder / "model.onnx"), EngineSettings(optimization="off", threads=1))
    return session.run({port.name: values[port.name] for port in model.graph.input})


@given(st.sets(st.integers(0, 7), min_size=1))
def test_any_cut_computes_what_the_whole_model_does(awkward, tmp_path_factory, positions):
    graph, values = awkward
    folder = tmp_path_factory.getbasetemp() / "cut"
    results = run_cut(graph, graph.cut(graph.producers, positions), values, folder)
    assert len(results) == len(positions)
    for name, result in results.items():
        np.testing.assert_array_equal(result, values[name])
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]


def test_a_shape_at_the_edge_of_a_cut_becomes_a_weight(awkward):
    graph, values = awkward
    cut = graph.cut(["b"], {graph.producers["b"]})
    model = graph.model_of(cut, {name: values[name] for name in graph.needs(cut)})
    assert ([port.name for port in model.graph.input], [each.name for each in model.graph.initializer]) == (
        ["flat"],
        ["shape"],
    )
