"""The base of every stored type, and the small types that specs and records share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import msgspec

Setting = bool | int | float | str
Variant = dict[str, Setting]
Better = Literal["lower", "higher"]
Vendor = Literal["amd", "nvidia"]
USUAL_VENDOR: Vendor = "amd"
"""Taken where there is no GPU. A run then refuses to start, and a dry run still works."""
ExecutorName = Literal["docker", "local", "apptainer"]


class Frozen(msgspec.Struct, frozen=True):
    """Unknown fields are ignored on reading, so a field with a default can be added within a format version."""


class RunInfo(Frozen, frozen=True):
    run: str
    started: str
    """UTC, in ISO 8601."""
    labels: dict[str, str] = {}


def runs_in_container(executor: ExecutorName) -> bool:
    """Whether its jobs run in an image. The others run among the host's own files and variables."""
    return executor != "local"


def setting_text(value: Setting) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def variant_text(variant: Mapping[str, Setting]) -> str:
    return " ".join(f"{key}={setting_text(value)}" for key, value in variant.items())
