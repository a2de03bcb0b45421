"""Read a model in onnxruntime's own .ort format, by having onnxruntime write it out as ONNX."""

from __future__ import annotations

import tempfile
from pathlib import Path

from runner.errors import SetupError
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings

_SIGNATURE, _SIGNATURE_PLACE = b"ORTM", slice(4, 8)


def is_ort_format(content: bytes) -> bool:
    return content[_SIGNATURE_PLACE] == _SIGNATURE


def as_onnx(path: Path) -> bytes:
    """Return the same graph as an ONNX model. Raises `SetupError`."""
    from runner.worker.engines.ort_session import Session

    if path.suffix != ".ort":
        raise SetupError(f"{path} is in onnxruntime's .ort format, which it knows only by that suffix", "Rename it.")
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.onnx")
        options = {"optimized_model_filepath": str(saved), "session.save_model_format": "ONNX"}
        try:
            Session(str(path), EngineSettings(optimization="off", session_options=options))
        except EngineFailure as failure:
            cause = f"{path} is in onnxruntime's .ort format, and dlm's own onnxruntime cannot load it: {failure}"
            raise SetupError(cause, "Convert it again, or check the ONNX model that it was made from.") from failure
        return saved.read_bytes()
