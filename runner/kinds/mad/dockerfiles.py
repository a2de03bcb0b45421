"""Choose a model's Dockerfiles, and make of one the release that the model's job runs on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SuiteError, UsageError, suggest
from runner.kinds.mad.context import parse_literal
from runner.specs.mad import OWN_RELEASE, MadBuild, MadSpec
from runner.specs.release import Release
from runner.suite.document import read_text
from runner.support import run_memory
from runner.support.text import NotText

BASE_DOCKER = "BASE_DOCKER"
_RELEASES_BASE = "BASE_IMAGE"
_HEADER = "# CONTEXT"
_HEADER_LINES = 5
_FRAMEWORKS = ("pytorch", "tensorflow", "jax", "vllm", "megatron")
_SUFFIX = ".Dockerfile"
_BASE_ARGUMENT = re.compile(rf"^[ \t]*(?i:ARG)[ \t]+{BASE_DOCKER}\b(?:=(\S*))?", re.MULTILINE)


@dataclass(frozen=True)
class Candidate:
    path: Path
    conditions: dict[str, str]

    def fits(self, facts: Mapping[str, str]) -> bool:
        return all(facts.get(key, wanted).lower() == wanted.lower() for key, wanted in self.conditions.items())


def candidates(prefix: Path) -> list[Candidate]:
    """Find the files `<prefix>.*` that have a `# CONTEXT` line, or are named as Dockerfiles."""
    if os.path.isfile(prefix):
        return [Candidate(prefix, _header(prefix) or {})]
    found = []
    for path in _files_in(prefix.parent):
        if path.name.startswith(f"{prefix.name}.") and not path.name.endswith(("~", ".bak", ".orig", ".dockerignore")):
            header = _header(path)
            if header is not None or path.name.endswith(_SUFFIX):
                found.append(Candidate(path, _conditions_in_name(path.name) if header is None else header))
    return found


def why_none_fits(spec: MadSpec, found: list[Candidate], facts: Mapping[str, str]) -> str:
    if found:
        wanted = ", ".join(f"{key} {facts[key]}" for key in facts if any(key in one.conditions for one in found))
        names = ", ".join(one.path.name for one in found)
        return f"no Dockerfile fits {wanted}: there is only {names}. Change those with --additional-context."
    if not spec.dockerfile:
        return "the model names no `dockerfile`. Add one, or run it in an image with --image."
    folder = os.path.dirname(spec.dockerfile)
    beside = (path.name.partition(".")[0] for path in _files_in(Path(spec.project_folder, folder)))
    hint = suggest(spec.dockerfile, (os.path.join(folder, name) for name in beside))
    return f"there is no Dockerfile {spec.dockerfile}.*. {hint}".rstrip()


def on_base_of(spec: MadSpec, chosen: Release) -> tuple[MadSpec, Release]:
    """Make a model's release: its own Dockerfile, on the base of the chosen release. An image is used as it is."""
    if chosen.image:
        return spec, replace(chosen, gpu=chosen.gpu or spec.vendor)
    base = _base_of(chosen)
    name = chosen.name if base else OWN_RELEASE
    if spec.image and base:
        refusal = f"it runs in the image {spec.image}, which is not built on {name}. Leave the release out."
        return replace(spec, refusal=spec.refusal or refusal), Release(name)
    if spec.image:
        return spec, Release(name, image=spec.image, gpu=chosen.gpu or spec.vendor)
    if spec.build is None:
        return spec, Release(name)
    release = _release_from(spec.build, name, replace(chosen, gpu=chosen.gpu or spec.vendor))
    default_base = _declared_base(Path(spec.build.dockerfile))
    if default_base is None:
        if not base:
            return replace(spec, base_docker=""), release
        where = os.path.relpath(spec.build.dockerfile, spec.project_folder)
        refusal = f"{where} has no `ARG {BASE_DOCKER}`, so it cannot be built on {name}. Add one, for FROM to use."
        return replace(spec, refusal=spec.refusal or refusal), Release(name)
    if base:
        _warn_of_base(name, base, spec.build.args.get(BASE_DOCKER), default_base)
        release = _with_base(release, base, chosen)
    return replace(spec, base_docker=release.args.get(BASE_DOCKER) or default_base), release


def _base_of(chosen: Release) -> str | None:
    """Return the base image that a release stands for, or None where the model keeps its own."""
    if chosen.name in ("local", OWN_RELEASE) and not (chosen.pip or chosen.python):
        return None
    base = chosen.args.get(_RELEASES_BASE) or chosen.args.get(BASE_DOCKER)
    if not (chosen.dockerfile and base):
        cause = f"the release {chosen.name} has no base image for a MAD model's Dockerfile"
        raise UsageError(cause, "Choose one with --rocm, --base-image or --image.")
    return base


def _declared_base(dockerfile: Path) -> str | None:
    """Return the default of `ARG BASE_DOCKER`, which may be empty, or None where there is no such line."""
    declared = _BASE_ARGUMENT.search(_text_of(dockerfile))
    if declared is None:
        return None
    return (declared[1] or "").strip("'\"")


def _release_from(build: MadBuild, name: str, chosen: Release) -> Release:
    return Release(
        name,
        dockerfile=build.dockerfile,
        context=build.context,
        args=dict(build.args),
        secret_args=build.secret_args,
        named_contexts=build.named_contexts,
        rebuild=build.rebuild,
        gpu=chosen.gpu,
        provides=chosen.provides,
        env=chosen.env,
    )


def _with_base(release: Release, base: str, chosen: Release) -> Release:
    """Build on the chosen release's base, with what is known of it, unless a build argument names another."""
    if release.args.get(BASE_DOCKER, base) != base:
        return release
    mark = chosen.verification.get(_RELEASES_BASE) or chosen.verification.get(BASE_DOCKER)
    return replace(
        release,
        args={BASE_DOCKER: base} | release.args,
        rocm=chosen.rocm,
        archs=chosen.archs,
        verification={BASE_DOCKER: mark} if mark else {},
    )


def _warn_of_base(release: str, base: str, given: str | None, default: str) -> None:
    if given and given != base:
        run_memory.warn_once(f"{BASE_DOCKER} is given, so the rows of {release} are built on {given} instead of {base}")
    elif lost := [name for name in _FRAMEWORKS if name in default and name not in base]:
        run_memory.warn_once(
            f"{release} puts {base} in place of {default}; for a base with {lost[0]}, add --base-image"
        )


def _header(path: Path) -> dict[str, str] | None:
    for number, line in enumerate(_text_of(path).split("\n", _HEADER_LINES)[:_HEADER_LINES], start=1):
        if line.strip().startswith(f"{_HEADER} "):
            try:
                conditions = parse_literal(line.strip().removeprefix(_HEADER), path.name)
            except SuiteError:
                conditions = None
            if not isinstance(conditions, dict):
                remedy = "Write # CONTEXT {'gpu_vendor': 'AMD', 'guest_os': 'UBUNTU'}."
                raise SuiteError("the CONTEXT line cannot be read", remedy, file=path.name, line=number)
            return {str(key): str(value) for key, value in conditions.items()}
    return None


def _conditions_in_name(name: str) -> dict[str, str]:
    """Read the conditions from a name. The first MAD had no header, and went by `<prefix>.<os>.<vendor>`."""
    match = re.search(r"\.(\w+)\.(amd|nvidia)\.Dockerfile$", name)
    return {"guest_os": match[1], "gpu_vendor": match[2]} if match else {}


def _text_of(path: Path) -> str:
    """Read a file that may be a Dockerfile. One that is no text, such as an archive of the same name, is empty."""
    try:
        return read_text(path, str(path), errors="replace")
    except SuiteError as error:
        if isinstance(error.__cause__, NotText):
            return ""
        raise


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(Path(entry.path) for entry in os.scandir(folder) if entry.is_file())
    except OSError:
        return []
