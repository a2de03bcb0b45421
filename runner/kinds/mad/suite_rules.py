"""How a suite describes a MAD model. What only a MAD project needs is imported once one is met."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.kinds.mad.keys import DOCKERFILE, MAD_MODEL, MODEL_FIELDS, mad_spec, option_value
from runner.kinds.mad.kind import mad_model_of
from runner.specs.base import Setting, setting_text
from runner.specs.job import Job, Toggles
from runner.specs.mad import MadSpec
from runner.specs.release import Release
from runner.specs.request import MadOptions, RunRequest
from runner.suite.contents import Entry, Suite, Surroundings
from runner.suite.document import Node
from runner.suite.matrix_rules import MatrixRules
from runner.suite.rules import ProjectRules
from runner.suite.value_types import RAW_TEXT, Key, Values

MAD_KEY = Key(MODEL_FIELDS, MAD_MODEL, "A model in madengine's form, with the fields of models.json.")


class MadMatrix(MatrixRules):
    """Each key becomes `--key value` among the script's arguments."""

    def read(
        self, job: Job, key: str, nodes: Sequence[Node], toggles: Toggles, like: Sequence[Setting]
    ) -> Sequence[Setting]:
        return [option_value(RAW_TEXT.read(node)) for node in nodes]

    def applied(self, job: Job, key: str, value: Setting) -> Job:
        spec, text = mad_model_of(job), setting_text(value)
        if key == DOCKERFILE and text in spec.images:
            return replace(job, work=replace(spec, image=spec.images[text]))
        if key == DOCKERFILE and spec.build:
            path = os.path.join(os.path.dirname(spec.build.dockerfile), text)
            return replace(job, work=replace(spec, build=replace(spec.build, dockerfile=path)))
        return replace(job, work=replace(spec, options=spec.options | {key: text}))


class MadRules(ProjectRules):
    keys = (MAD_KEY,)
    markers = (MODEL_FIELDS,)
    builds_own_image = True
    matrix = MadMatrix()

    def make_spec(self, values: Values, around: Surroundings) -> MadSpec:
        return mad_spec(values[MODEL_FIELDS])

    def on_release(self, job: Job, release: Release) -> tuple[Job, Release | None]:
        from runner.kinds.mad.dockerfiles import on_base_of

        spec, release = on_base_of(mad_model_of(job), release)
        if spec.refusal:
            return replace(job, work=spec), None
        return replace(job, work=spec), release

    def read_project(self, path: Path, text: str) -> Suite | None:
        if path.suffix.lower() != ".json":
            return None
        # A suite of dlm's own may be written in JSON too, but is a mapping.
        if text.lstrip().startswith("{"):
            from runner.kinds.mad.manifests import read_manifest

            return read_manifest(path, text) if '"built_images"' in text else None
        from runner.kinds.mad.reading import read_project

        return read_project(path, text)

    def with_options(self, entry: Entry, typed: str) -> Entry:
        """madengine's `name:a=1:b` adds `--a 1 --b` to a script's arguments. Here it is also a variant."""
        texts: dict[str, str] = {}
        for option in filter(None, map(str.strip, typed.split(":"))):
            key, _, text = option.replace("=", " ").partition(" ")
            texts[key] = f"{texts[key]} --{key} {text}".strip() if key in texts else text
        point: dict[str, tuple[Setting, ...]] = {key: (option_value(text),) for key, text in texts.items()}
        return dataclasses.replace(entry, matrix=entry.matrix | point)

    def adjusted_request(self, request: RunRequest, selected: Sequence[Entry]) -> RunRequest:
        if request.mad == MadOptions():
            return request
        from runner.kinds.mad import options

        if not has_mad_models(selected):
            options.refuse_flags(request.mad)
            return request
        return options.with_context_options(request)

    def completed(
        self,
        selected: Sequence[Entry],
        suite: Suite,
        request: RunRequest,
        releases: Sequence[Release],
        secret_names: set[str],
    ) -> list[Entry]:
        from runner.kinds.mad import options, planning, reading

        context = options.context_on(options.context_of(request), releases, secret_names)
        return planning.completed(reading.updated(selected), suite.entries, context)

    def manifest_text(self, suite: Path, built: Sequence[tuple[Job, str, str | None]]) -> str:
        from runner.kinds.mad.manifests import manifest_text

        return manifest_text(suite, built)

    def closing_hint(self, run_folder: str) -> str:
        return f"dlm writes perf.csv only when asked: `dlm report {shlex.quote(run_folder)} -o perf.csv`"

    def warning(self, job: Job) -> str:
        refusal = mad_model_of(job).refusal
        return f"{job.model}: {refusal}" if refusal else ""


def has_mad_models(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry.job.work, MadSpec) for entry in entries)


RULES = MadRules()
