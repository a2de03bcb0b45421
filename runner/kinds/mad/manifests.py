"""madengine's build manifest: models with the images that were built for them, to run from elsewhere."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.errors import SuiteError, UsageError
from runner.kinds.mad.json_files import parse_json
from runner.kinds.mad.keys import DOCKERFILE
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.project import final_models, model_from
from runner.kinds.mad.reading import entry_of
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.suite.contents import Entry, Suite
from runner.suite.document import Origin, read_text
from runner.support.secrets import masked

# The rest of a manifest's context describes the machine that built it.
_PORTABLE_KEYS = (
    "gpu_vendor",
    "guest_os",
    "docker_mounts",
    "tools",
    "pre_scripts",
    "post_scripts",
    "encapsulate_script",
)
_REMEDY = "Make it again with `dlm build --manifest-output` or `madengine build`."


def read_manifest(path: Path, text: str) -> Suite:
    """Read a manifest as a suite. Its scripts lie beside it or, as under madengine, in the current folder."""
    manifest = _parsed(text, str(path))
    whole = Path(os.path.abspath(path))
    origin = Origin(str(path), whole.parent if (whole.parent / "scripts").is_dir() else Path.cwd())
    entries: dict[str, Entry] = {}
    for key, built in manifest["built_images"].items():
        fields = manifest["built_models"].get(key)
        if not (isinstance(built, dict) and isinstance(fields, dict)):
            raise SuiteError(f"the image '{key}' has no model under built_models", _REMEDY, file=str(path))
        entry = dataclasses.replace(entry_of(model_from(fields, origin, None, "")), warnings=())
        entry = entries.get(entry.name, entry)
        spec, image = mad_model_of(entry.job), str(built.get("registry_image") or built.get("docker_image") or key)
        label = os.path.basename(str(built.get("dockerfile") or key))
        images = spec.images | {key if label in spec.images else label: image}
        job = replace(entry.job, work=replace(spec, image=image, images=images))
        entries[entry.name] = dataclasses.replace(
            entry, job=job, matrix={DOCKERFILE: (*images,)} if spec.images else {}
        )
    return Suite(whole, tuple(entries.values()))


def context_in_manifest(path: Path) -> str:
    """The part of a manifest's context that holds on another machine, as the text of an additional context."""
    manifest = _parsed(read_text(path, str(path)), str(path))
    context, deployment = (_mapping(manifest.get(key)) for key in ("context", "deployment_config"))
    portable = {key: context[key] for key in _PORTABLE_KEYS if context.get(key)}
    portable |= {key: deployment[key] for key in ("slurm", "distributed") if deployment.get(key)}
    variables = _mapping(context.get("docker_env_vars")) | _mapping(deployment.get("env_vars"))
    of_that_machine = ("MAD_SYSTEM_", "MAD_RUNTIME_", "MAD_GPU_VENDOR", "MAD_GUEST_OS")
    portable["docker_env_vars"] = {
        name: text for name, text in variables.items() if not name.startswith(of_that_machine)
    }
    return json.dumps(portable)


def manifest_text(suite: Path, built: Sequence[tuple[Job, str, str | None]]) -> str:
    """Write a manifest of jobs, each with its image and the name that was pushed. Raises `UsageError`."""
    if suite.suffix.lower() != ".json" or any(mad_model_of(job).images for job, _, _ in built):
        raise UsageError("--manifest-output needs a project's models.json", "Name it with --models.")
    images, models, context = {}, {}, {}
    listed = {model.entry["name"]: model.fields for model in final_models(suite, [job.model for job, _, _ in built])}
    for job, image, pushed in built:
        spec = mad_model_of(job)
        if spec.refusal:
            raise UsageError(f"a manifest cannot hold {job.model}: {spec.refusal}")
        dockerfile = os.path.relpath(spec.build.dockerfile, spec.project_folder) if spec.build else ""
        key = f"ci-{job.model.lower().replace('/', '_')}_{os.path.basename(dockerfile).removesuffix('.Dockerfile')}"
        if key in images:
            raise UsageError(f"a manifest cannot hold {job.model} twice", "Choose one release and one variant.")
        images[key] = {"model": job.model, "docker_image": image, "dockerfile": dockerfile}
        images[key] |= {"base_docker": spec.base_docker, "gpu_vendor": spec.vendor.upper()}
        if pushed:
            images[key]["registry_image"] = pushed
        models[key] = _portable_fields(listed[job.model], job, spec)
        context = {"gpu_vendor": spec.vendor.upper(), "guest_os": spec.guest_os}
    return masked(json.dumps({"built_images": images, "built_models": models, "context": context}, indent=2)) + "\n"


def _portable_fields(fields: Mapping[str, Any], job: Job, spec: MadSpec) -> dict[str, Any]:
    own = {"name": job.model, "scripts": spec.scripts, "dockerfile": spec.dockerfile, "args": spec.all_args}
    own["url"] = spec.url
    return {key: value for key, value in fields.items() if key != "docker_build_arg"} | own


def _parsed(text: str, name: str) -> dict[str, Any]:
    manifest = _mapping(parse_json(text, name))
    for key in ("built_images", "built_models"):
        if not _mapping(manifest.get(key)):
            raise SuiteError(f"this is no build manifest: it has nothing under {key}", _REMEDY, file=name)
    return manifest


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
