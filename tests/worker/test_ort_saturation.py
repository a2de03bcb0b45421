"""How the worker's probe model is built. To write it again: `python -m tests.worker.test_ort_saturation`."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from runner.worker.engines.ort_saturation import PROBE_MODEL
from tests.rigs.worker import make_model, tensor


def probe_model():
    """Its opset and IR version are old enough for every onnxruntime that dlm supports."""
    return make_model(
        [helper.make_node("MatMulInteger", ["a", "b"], ["y"])],
        [tensor("a", [16, 16], TensorProto.UINT8)],
        [tensor("y", [16, 16], TensorProto.INT32)],
        {"b": np.full((16, 16), 127, np.int8)},
        opset=13,
        ir_version=7,
    )


def test_the_checked_in_model_is_this_one():
    onnx.checker.check_model(probe_model(), full_check=True)

    assert onnx.load(PROBE_MODEL) == probe_model()


if __name__ == "__main__":
    onnx.save(probe_model(), PROBE_MODEL)
