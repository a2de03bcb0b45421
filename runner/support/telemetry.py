"""Keep onnxruntime from uploading usage data, as 1.32 and the plug-in providers do by default."""

from __future__ import annotations

import os

OPT_OUT = "ORT_DISABLE_TELEMETRY"


def telemetry_env() -> dict[str, str]:
    """Return the opt-out for a process that dlm starts. A value that the user set, such as 0, is passed on."""
    return {OPT_OUT: os.environ.get(OPT_OUT) or "1"}
