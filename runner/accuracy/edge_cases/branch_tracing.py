"""Find out which branches of a model's If nodes run on given inputs."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.accuracy.graph.model_files import loadable
from runner.accuracy.graph.protos import pb, tensor_message
from runner.accuracy.graph.reading import Graph, item, node_text, read_graph
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings
from runner.worker.values import Values

_MARK = re.compile(r"dlm/branch/(\d+)/")


@dataclass(frozen=True)
class Branch:
    node: str
    side: str
    """`then` or `else`."""
    condition: str

    def __str__(self) -> str:
        return f"the {self.side} branch of the {self.node}"


class BranchTracer:
    """Runs a copy of a model with a marking node in each branch.

    onnxruntime's profile lists every node that ran, at any depth, so no flag has to be led out of loops and functions.
    """

    def __init__(self, path: Path, names: Sequence[str], custom_ops: tuple[str, ...]) -> None:
        graph = read_graph(path)
        self.branches: list[Branch] = []
        for node in if_nodes(graph):
            for field in node.attribute:
                if field.HasField("g"):
                    _add_mark(field.g, len(self.branches))
                    side = field.name.removesuffix("_branch")
                    self.branches.append(Branch(node_text(node), side, item(node.input, 0)))
        folder = loadable(path, graph.weight_files()).parent
        options = {"session.model_external_initializers_file_folder_path": str(folder)}
        self._settings = EngineSettings(optimization="off", session_options=options, custom_ops=custom_ops)
        self._model = graph.model.SerializeToString()
        self._names = names

    def trace(self, samples: Sequence[Values]) -> list[set[Branch]]:
        """Return the branches that each sample runs; none for one that the model refuses. Raises `EngineFailure`."""
        from runner.worker.engines.ort_session import Session  # stored outputs seldom need onnxruntime

        succeeded = set()
        with tempfile.TemporaryDirectory() as scratch:
            session = Session(self._model, self._settings, profile_prefix=f"{scratch}/profile")
            for number, feeds in enumerate(samples):
                with suppress(EngineFailure):
                    session.run(feeds, self._names)
                    succeeded.add(number)
            events = json.loads(Path(session.native.end_profiling()).read_bytes(), strict=False)
        runs: list[set[Branch]] = [set()]
        for event in events:  # each is written when it ends, so a run follows its nodes
            if event["name"] == "model_run":
                runs.append(set())
            elif mark := _MARK.search(event["name"]):
                runs[-1].add(self.branches[int(mark[1])])
        if len(runs) != len(samples) + 1:
            raise EngineFailure("error", "onnxruntime's profile does not hold each run once")
        return [runs[number] if number in succeeded else set() for number in range(len(samples))]


def if_nodes(graph: Graph) -> list[pb.NodeProto]:
    """The If nodes at every depth, also those of the functions that the graph calls."""
    nodes = {id(node): node for outer in graph.model.graph.node for node in (outer, *graph.inner_nodes(outer))}
    return [node for node in nodes.values() if node.op_type == "If"]


def _add_mark(body: pb.GraphProto, number: int) -> None:
    name = f"dlm/branch/{number}/"
    constant = body.node.add(op_type="Constant", output=[f"{name}in"])
    constant.attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=tensor_message(np.zeros(1, np.float32)))
    body.node.add(op_type="Neg", name=name, input=[f"{name}in"], output=[f"{name}out"])
