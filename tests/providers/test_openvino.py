"""OpenVINO's real provider: a fusing compiler with int8 kernels of its own, which shares no code with the reference."""

import pytest

from runner.worker.engines.ort_saturation import saturates
from runner.worker.protocol import EngineSettings
from tests.rigs.models import save_model
from tests.rigs.openvino import OPENVINO, OPENVINO_ON_CPU
from tests.rigs.prepared import generated, quantized

pytestmark = pytest.mark.slow


def test_a_sound_independent_engine_passes_and_no_cpu_work_is_filed_under_it(run_suite, tmp_path):
    text = "(float[n,4] x) => (float[n,4] y) { y = ai.onnx.ml.Binarizer(x) }"
    sources = {
        "conv": generated("conv.onnx"),
        "transformer": generated("transformer.onnx"),
        "conv-int8": quantized("conv"),
        "transformer-int8": quantized("transformer", "--ops", "MatMul"),
        "declined": save_model(tmp_path / "declined.onnx", text),
    }
    jobs = run_suite(OPENVINO, {name: {"onnx": source, **OPENVINO_ON_CPU} for name, source in sources.items()})
    declined = jobs.pop("declined")
    assert [(job["status"], job["ran_on"], job["reason"]) for job in jobs.values()] == [("pass", "OpenVINO", "")] * 4
    assert "does not show whether it made int8 kernels" in " ".join(jobs["conv-int8"]["notes"])
    assert jobs["conv-int8"]["details"]["layers"]["habits"] == (["even-weights"] if saturates(EngineSettings()) else [])
    assert (declined["status"], declined["ran_on"]) == ("unsupported", "CPU")
    assert "Binarizer" in declined["reason"]
