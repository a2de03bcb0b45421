"""Choose a model's Dockerfiles, and make of one the release that the model's job runs on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SuiteError, UsageError, suggest
from runner.kinds.mad.context import parse_literal
from runner.specs.mad import OWN_RELEASE, MadSpec
from runner.specs.release import Release
from runner.suite.document import read_text
from runner.support import progress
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
    """The files `<prefix>.*` that have a `# CONTEXT` line, or are named as Dockerfiles."""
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
    """A model keeps its own Dockerfile, and the chosen release gives the base. An image is used as it is."""
    base = chosen.args.get(_RELEASES_BASE) or chosen.args.get(BASE_DOCKER)
    is_own = chosen.name in ("local", OWN_RELEASE) and not (chosen.image or chosen.pip or chosen.python)
    if not (is_own or chosen.image or (chosen.dockerfile and base)):
        cause = f"the release {chosen.name} has no base image for a MAD model's Dockerfile"
        raise UsageError(cause, "Choose one with --rocm, --base-image or --image.")
    name, gpu = OWN_RELEASE if is_own else chosen.name, chosen.gpu or spec.vendor
    if chosen.image:
        return spec, replace(chosen, gpu=gpu)
    if spec.build is None:
        return spec, Release(name)
    build = spec.build
    declared = _BASE_ARGUMENT.search(_text_of(Path(build.dockerfile)))
    if not (declared or is_own):
        where = os.path.relpath(build.dockerfile, spec.project_folder)
        refusal = f"{where} has no `ARG {BASE_DOCKER}`, so it cannot be built on {name}. Add one, for FROM to use."
        return replace(spec, refusal=spec.refusal or refusal), Release(name)
    args = ({BASE_DOCKER: base} if base and not is_own else {}) | build.args
    if base and declared and not is_own:
        _warn_of_base(name, base, build.args.get(BASE_DOCKER), (declared[1] or "").strip("'\""))
    release = Release(
        name,
        dockerfile=build.dockerfile,
        context=build.context,
        args=args,
        secret_args=build.secret_args,
        named_contexts=build.named_contexts,
        rebuild=build.rebuild,
        gpu=gpu,
        provides=chosen.provides,
        env=chosen.env,
    )
    if base and args.get(BASE_DOCKER) == base and not is_own:  # what is known of the release's base holds here too
        mark = chosen.verification.get(_RELEASES_BASE) or chosen.verification.get(BASE_DOCKER)
        release = replace(
            release, rocm=chosen.rocm, archs=chosen.archs, verification={BASE_DOCKER: mark} if mark else {}
        )
    base_docker = args.get(BASE_DOCKER) or (declared[1] or "").strip("'\"") if declared else ""
    return replace(spec, base_docker=base_docker), release


@cache  # so that it is said once
def _warn_of_base(release: str, base: str, given: str | None, default: str) -> None:
    if given and given != base:
        progress.warn(f"{BASE_DOCKER} is given, so the rows of {release} are built on {given} instead of {base}")
    elif lost := [name for name in _FRAMEWORKS if name in default and name not in base]:
        progress.warn(f"{release} puts {base} in place of {default}; for a base with {lost[0]}, add --base-image")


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
    """The first MAD had no header, and went by `<prefix>.<os>.<vendor>.Dockerfile`."""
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
