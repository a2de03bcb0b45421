"""The built-in releases, and what a release's name stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from runner.errors import UsageError, suggest
from runner.releases.packages import version_key
from runner.specs.release import Release
from runner.support.bundled import bundled

BASE_IMAGE = "BASE_IMAGE"
WHEEL_URL = "WHEEL_URL"
REQUIREMENTS = "REQUIREMENTS"

# What DLM_WHEEL_MIRROR stands for: up to ROCm 7.2, for 7.14, and from 10.0.
_AMD_WHEELS = re.compile(
    r"https://(repo\.radeon\.com/rocm/manylinux|rocm\.frameworks\.amd\.com|stable\.repo\.amd\.com/rocm)(?=/)"
)
_TYPED_VERSION = re.compile(r"([a-z_-]*?)-?v?(\d{1,6}\.\d{1,6})(\.\d{1,6})?(-source.*)?", re.ASCII)
_ORT_NAME = re.compile(r"ort-((\d{1,3})\.(\d{1,3})\.\d{1,3}(?:\.?(?:rc|dev|post)\d{1,14})?)", re.ASCII)
_FIRST_ORT_FOR_NUMPY_2 = (1, 19)
_FIRST_ROCM_FROM_THEROCK = (7, 9)


def find_release(name: str, own: Mapping[str, Release]) -> Release:
    """Find a suite's own release, else a built-in one. An own entry that names no software adjusts the built-in."""
    mine = own.get(name)
    if mine and (mine.image or mine.dockerfile or mine.pip or mine.python):
        return mine
    builtin = _builtin(name)
    if mine and builtin:
        return _adjusted(builtin, mine)
    if found := mine or builtin:
        return found
    raise UsageError(f"there is no release '{name}'", _remedy(name, own))


def builtin_releases() -> dict[str, Release]:
    """List the releases that have a fixed name. `ort-X.Y.Z` stands for any version, so it is not among them."""
    table = {name: _with_environment(release) for name, release in _table().items()}
    return {"local": Release(name="local"), **table}


def with_arguments(release: Release, args: Mapping[str, str]) -> Release:
    """Lay these build arguments over the release's own.

    What is known of a value goes when the value does. Another base may hold any ROCm, so no GPU is left out for it.
    """
    changed = {name for name, value in args.items() if value != release.args.get(name)}
    verification = {name: mark for name, mark in release.verification.items() if name not in changed}
    release = replace(release, args={**release.args, **args}, verification=verification)
    return replace(release, rocm="", archs=()) if BASE_IMAGE in changed else release


def mirrored(args: Mapping[str, str]) -> dict[str, str]:
    """Apply the environment's mirrors and replacements to a built-in Dockerfile's arguments."""
    return _on_mirrors(args) | _replacements(args)


def _with_environment(release: Release) -> Release:
    """Apply mirrors, which hold the same software, and then replacements, which may hold anything."""
    return with_arguments(replace(release, args=_on_mirrors(release.args)), _replacements(release.args))


def _on_mirrors(args: Mapping[str, str]) -> dict[str, str]:
    changed = dict(args)
    if BASE_IMAGE in args and (images := os.environ.get("DLM_IMAGE_MIRROR", "").rstrip("/")):
        repository = args[BASE_IMAGE] if "/" in args[BASE_IMAGE] else f"library/{args[BASE_IMAGE]}"
        changed[BASE_IMAGE] = f"{images}/{repository}"
    if wheels := os.environ.get("DLM_WHEEL_MIRROR", "").rstrip("/"):
        for name in args.keys() & {WHEEL_URL, REQUIREMENTS}:
            changed[name] = _AMD_WHEELS.sub(lambda _: wheels, args[name])
    return changed


def _replacements(args: Mapping[str, str]) -> dict[str, str]:
    given = {BASE_IMAGE: os.environ.get("DLM_BASE_IMAGE"), WHEEL_URL: os.environ.get("DLM_WHEEL_URL")}
    return {name: value for name, value in given.items() if value and name in args}


def _builtin(name: str) -> Release | None:
    if name == "local":
        return Release(name=name)
    if match := _ORT_NAME.fullmatch(name):
        numpy = ("numpy<2",) if (int(match[2]), int(match[3])) < _FIRST_ORT_FOR_NUMPY_2 else ()
        return Release(name=name, pip=(f"onnxruntime=={match[1]}", *numpy))
    return builtin_releases().get(name)


def _adjusted(builtin: Release, changes: Release) -> Release:
    given = {key: value for key, value in asdict(changes).items() if value and key != "args"}
    return replace(with_arguments(builtin, changes.args), **{**given, "env": builtin.env | changes.env})


def _remedy(name: str, own: Mapping[str, Release]) -> str:
    names = [*own, *builtin_releases()]
    typed = _TYPED_VERSION.fullmatch(name.lower())
    if not typed:
        return suggest(f"rocm-{name}" if f"rocm-{name}" in names else name, names)
    product, series, patch, variant = typed.groups(default="")
    if product in ("ort", "onnxruntime") or (not product and series.startswith("1.")):
        return f"Did you mean 'ort-{series}{patch or '.0'}'?"
    if product not in ("", "rocm"):
        return suggest(name, names)
    # A similar spelling is no help here: 7.10 is not a slip for 7.1.
    if (spelled := f"rocm-{series}{patch}{variant}") in names:
        return f"Did you mean '{spelled}'?"
    if variant:
        sources = _versions(names, r"\d+\.\d+-source.*")
        return (
            f"The table has {', '.join(sources)}. For another ROCm up to 7.2, take the nearest with "
            "`--base-image REF --build-arg ORT_REF=BRANCH`."
        )
    return _remedy_for_rocm(series, names)


def _remedy_for_rocm(series: str, names: Sequence[str]) -> str:
    known = ", ".join(_versions(names, r"\d+\.\d+"))
    if patches := _versions(names, rf"{re.escape(series)}\.\d+"):
        known += f", and of {series} it has {', '.join(patches)}"
    nearest = _nearest_series(series)
    if version_key(nearest) < _FIRST_ROCM_FROM_THEROCK:
        wheels = "--wheel-url URL"
    else:
        wheels = "--wheel-url URL --build-arg REQUIREMENTS=LINES"
    return (
        f"The table has ROCm {known}. For another, run an image that has it and onnxruntime with `--image REF "
        f"--device gpu`, or build one with `--rocm {nearest} --base-image REF {wheels}`."
    )


def _nearest_series(series: str) -> str:
    """Find the last series up to this one that is packaged as it is and installs wheels, else the first such."""
    wanted = version_key(series)
    with_wheels = [name for name, release in _table().items() if WHEEL_URL in release.args]
    alike = [
        known
        for known in _versions(with_wheels, r"\d+\.\d+")
        if (version_key(known) >= _FIRST_ROCM_FROM_THEROCK) == (wanted >= _FIRST_ROCM_FROM_THEROCK)
    ]
    earlier = [known for known in alike if version_key(known) <= wanted]
    return earlier[-1] if earlier else alike[0]


def _versions(names: Iterable[str], pattern: str) -> list[str]:
    """List what follows `rocm-` in the names where that fits the pattern, the oldest first."""
    matches = (re.fullmatch(f"rocm-({pattern})", name, re.ASCII) for name in names)
    return sorted({match[1] for match in matches if match}, key=lambda version: (version_key(version), version))


@cache
def _table() -> dict[str, Release]:
    import yaml

    path = bundled("dockerfiles", "releases.yaml")
    try:
        entries = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        checked = msgspec.convert(entries, dict[str, dict[str, Any]])
        return {name: _entry(name, keys, path.parent) for name, keys in checked.items()}
    except (OSError, ValueError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}", "Fix the release table.") from error


def _entry(name: str, keys: dict[str, Any], folder: Path) -> Release:
    if unknown := sorted(keys.keys() - set(Release.__struct_fields__)):
        raise ValueError(f"{name}: there is no key '{unknown[0]}'. {suggest(unknown[0], Release.__struct_fields__)}")
    try:
        release = msgspec.convert({**keys, "name": name}, Release)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}; put a number in quotes") from error
    paths = {key: str(folder / keys[key]) for key in ("dockerfile", "context") if keys.get(key)}
    return replace(release, **paths)
