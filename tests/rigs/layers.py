"""The check layer by layer, without the worker's and the reference's processes."""

import tempfile
from pathlib import Path

import onnx

from runner.accuracy.layers import info
from runner.accuracy.layers.cached import CachedProbe
from runner.accuracy.layers.examining import examine
from runner.accuracy.layers.making import write_probe
from runner.kinds.model.habits import kernel_habits
from runner.worker.protocol import Response
from runner.worker.values import load_file

ORT_HABITS = kernel_habits(Response(software={"engine": "ort"}))


class ProbeHere:
    def __init__(self, model, prepared, folder):
        Path(folder).mkdir()
        files = tuple(str(prepared.path("inputs", 0, sample)) for sample in range(prepared.facts.groups[0].samples))
        request = info.ProbeRequest(str(model), (files,), tuple(prepared.facts.outputs))
        write_probe(request, Path(folder))
        self._cached = CachedProbe.from_folder(Path(folder), request)
        self.plan = self._cached.plan
        assert not self.plan.problem, self.plan.problem
        self.model = onnx.load(Path(folder, info.PROBE_FILE), load_external_data=False)
        self.inputs = [load_file(Path(folder, info.input_file(sample))) for sample in range(self.plan.samples)]

    def findings(self, results, habits=ORT_HABITS, converted_to=None):
        """What a closer look shows of the layers that are not plainly right. `results` has an item for each sample."""
        probe = self._cached
        if not (layers := tuple(probe.suspects(results.__getitem__, converted_to))):
            return ()
        with tempfile.TemporaryDirectory() as scratch:
            files = probe.save_results(results.__getitem__, layers, Path(scratch, "actual"))
            request = info.ExamineRequest(probe.request, str(probe.folder), layers, files, (), converted_to, habits)
            return examine(request).found

    def wrong(self, results, **options):
        return [self.plan.layers[each.layer] for each in self.findings(results, **options) if each.is_wrong]
