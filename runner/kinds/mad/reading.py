"""Read a models.json project as a suite."""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runner.errors import SuiteError, did_you_mean
from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.project import KNOWN_FIELDS, MadModel, find_models, generated_models
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.suite.common_keys import NAME, TAGS
from runner.suite.contents import UNPLACED, Entry, Suite, Surroundings
from runner.suite.entries import make_entry
from runner.suite.keys import ENTRY
from runner.suite.source_keys import SourceResolver

_NO_SURROUNDINGS = Surroundings(SourceResolver({}), toggles={}, data_names=(), default_matrix={})


def read_project(path: Path, text: str) -> Suite:
    places: dict[str, str] = {}
    entries = []
    for model in find_models(path, text):
        entry = entry_of(model)
        entries.append(entry)
        if entry.name in places:
            raise model.node.error(f"{places[entry.name]} already has a model of this name", "Rename one.")
        places[entry.name] = f"{model.origin.name}:{model.line}" if model.line else model.origin.name
    return Suite(Path(os.path.abspath(path)), tuple(entries))


def updated(entries: Sequence[Entry]) -> list[Entry]:
    """Run the generators again: a generated model has its final fields only once it has been selected."""
    names = defaultdict(set)
    for entry in entries:
        if entry.generator:
            names[entry.generator, Path(mad_model_of(entry.job).project_folder)].add(entry.name)
    final = {
        entry.name: entry
        for (generator, project), selected in names.items()
        for entry in map(entry_of, generated_models(generator, selected, project=project))
    }
    for entry in entries:
        if entry.generator and entry.name not in final:
            raise SuiteError(
                f"it listed '{entry.name}' once, and not again",
                "List the same models each time.",
                file=str(entry.generator),
            )
    return [dataclasses.replace(final[one.name], matrix=one.matrix) if one.generator else one for one in entries]


def entry_of(model: MadModel) -> Entry:
    """Make a model's entry. A broken one gets an `error` row when it is selected, and stops no other."""
    node = model.node
    try:
        entry = make_entry(ENTRY.read(node), _NO_SURROUNDINGS)
    except SuiteError as error:
        fields, tags = dict(node.items()), tuple[str, ...]()
        with suppress(KeyError, SuiteError):
            tags = TAGS.read(fields["tags"])
        spec = MadSpec(str(model.origin.folder), refusal=str(error))
        entry = Entry(Job(id="", model=NAME.read(fields["name"]), release=UNPLACED, work=spec, tags=tags))
    warnings = []
    for field in model.unknown_fields:
        hint = did_you_mean(field, KNOWN_FIELDS)
        cause = f"neither madengine nor dlm reads the field '{field}'"
        warnings.append(str(node.error(cause, hint)))
    return dataclasses.replace(entry, warnings=tuple(warnings), generator=model.generator)
