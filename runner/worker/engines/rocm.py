"""Where ROCm is installed, and which it is."""

from __future__ import annotations

import os
from pathlib import Path


def rocm_folder() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def rocm_version() -> str:
    """Such as `6.0.2-115`; empty without ROCm."""
    try:
        return (rocm_folder() / ".info" / "version").read_text(errors="replace").strip()
    except OSError:
        return ""
