"""Find out whether this CPU's int8 kernels saturate.

Without VNNI, x86 kernels add pairs of uint8 x int8 products in 16 bits, which large operands overflow:
https://github.com/microsoft/onnxruntime/issues/14642
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.worker.engines.ort_session import Session
from runner.worker.protocol import EngineSettings

PROBE_MODEL = Path(__file__).with_name("ort_saturation.onnx")
"""`y = MatMulInteger(a, b)`, where `b` is all 127. tests/worker/test_ort_saturation.py builds it."""
_SIZE = 16


def saturates(settings: EngineSettings) -> bool:
    """Return whether the kernels saturate under these settings, one of which may be the remedy."""
    session = Session(str(PROBE_MODEL), replace(settings, threads=1, verbose=False))
    product = session.run({"a": np.full((_SIZE, _SIZE), 255, np.uint8)})["y"]
    return not np.array_equal(np.asarray(product), np.full((_SIZE, _SIZE), 255 * 127 * _SIZE))
