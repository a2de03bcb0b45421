"""Find a suite, read it and check it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace as with_fields
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SuiteError, UsageError, suggest
from runner.specs.job import ClusterSpec, Toggles
from runner.specs.release import Release
from runner.suite import settings
from runner.suite.common_keys import checked_name
from runner.suite.contents import Entry, Suite, Surroundings
from runner.suite.document import Node, Origin, parse_document, read_text
from runner.suite.entries import make_entry, offered_source, with_defaults
from runner.suite.keys import SUITE
from runner.suite.matrix_rules import check_free_key
from runner.suite.rules import project_rules
from runner.suite.selecting import select
from runner.suite.source_keys import SourceResolver
from runner.suite.value_types import Values
from runner.support import progress, secrets
from runner.support.bundled import bundled

_DEFAULT_NAMES = ("models.yaml", "models.yml", "models.json")
_BUILT_IN = {"zoo": "zoo.yaml", "builtin": "models.yaml"}
_BUILD_FIELDS = ("context", "args", "secret_args")
_MEANINGLESS_BESIDE = {"image": _BUILD_FIELDS, "dockerfile": (), "pip": ("context",), "python": _BUILD_FIELDS}


def find_suite(name: str | None) -> Path:
    """The file that `--models` names. Without it: this folder's suite, else the built-in one."""
    if name is None:
        return _suite_here() or bundled("models.yaml")
    path = Path(os.path.expanduser(name))
    if name in _BUILT_IN and not path.is_file():
        return bundled(_BUILT_IN[name])
    if path.is_dir():
        if found := _suite_in(path):
            return found
        raise UsageError(f"the folder '{name}' holds no models.yaml or models.json", "`dlm init` starts a suite.")
    if not path.exists():
        beside = [str(file) for pattern in ("*.yaml", "*.yml", "*.json") for file in path.parent.glob(pattern)]
        raise UsageError(f"there is no suite '{name}'", suggest(name, (*beside, *_BUILT_IN)))
    return path


def _suite_here() -> Path | None:
    """madengine's MODEL_DIR comes before this folder's models.json, which is a copy that madengine left."""
    here, folder = _suite_in(Path()), os.environ.get("MODEL_DIR")
    if not folder or (here and here.suffix != ".json"):
        return here
    if (elsewhere := Path(folder, "models.json")).is_file():
        return elsewhere
    if not os.path.isdir(folder):
        raise UsageError(f"MODEL_DIR names {folder}, which is not a folder", "Correct or unset it, or give --models.")
    progress.warn(f"MODEL_DIR is ignored: {folder} holds no models.json")  # other tools use that name too
    return here


def _suite_in(folder: Path) -> Path | None:
    return next((folder / name for name in _DEFAULT_NAMES if os.path.lexists(folder / name)), None)


def load_suite(name: str | None) -> Suite:
    path = find_suite(name)
    text = read_text(path, str(path))
    for rules in project_rules():
        if project := rules.read_project(path, text):
            return project
    return parse_suite(text, path)


def parse_suite(text: str, path: Path) -> Suite:
    absolute = Path(os.path.abspath(path))
    root = parse_document(text, Origin(str(path), absolute.parent))
    if not root.is_mapping:
        cause = "the file is empty" if root.is_null else "a suite is a mapping with the key 'models'"
        raise root.error(cause, "List the entries under `models:`; `dlm init` writes an example.")
    values = SUITE.read(root)
    toggles = _toggles(values)
    suite = Suite(
        path=absolute,
        entries=_entries(values, toggles),
        releases={name: _release(name, release) for name, release in values.get("releases", {}).items()},
        toggles=toggles,
        cluster=values.get("cluster", ClusterSpec()),
        default_tags=values.get("default_tags", ()),
        default_releases=values.get("defaults", {}).get("release", ()),
        data=values.get("data", {}),
    )
    if suite.default_tags:
        try:
            select(suite.entries, suite.default_tags)
        except UsageError as error:
            raise values.nodes["default_tags"].error(error.cause, error.remedy) from error
    return _without_secret_values(suite, values)


def _entries(values: Values, toggles: Toggles) -> tuple[Entry, ...]:
    defaults = values.get("defaults", Values(values.node))
    by_name: dict[str, Values] = {}
    for entry in values["models"]:
        if (earlier := by_name.get(entry["name"])) is not None:
            cause = f"the entry on line {earlier.node.line} already has this name"
            raise entry.nodes["name"].error(cause, "Rename one, or join them with a matrix.")
        by_name[entry["name"]] = with_defaults(entry, defaults)
    offered = {name: offered_source(entry) for name, entry in by_name.items()}
    models = {name: source for name, source in offered.items() if source is not None}
    default_matrix = {settings.canonical_key(key): nodes for key, nodes in defaults.get("matrix", {}).items()}
    around = Surroundings(SourceResolver(models), toggles, values.get("data", {}), default_matrix)
    entries = tuple(make_entry(entry, around) for entry in by_name.values())
    for key, nodes in default_matrix.items():
        if entries and not any(settings.is_declared(entry.job, key, toggles) for entry in entries):
            settings.read_values(entries[0].job, key, nodes, toggles)
            raise nodes[0].error(f"no entry has a dimension '{key}'", "Name it under `dims` where it applies.")
    return entries


def _toggles(values: Values) -> Toggles:
    if "toggles" not in values:
        return {}
    toggles = {}
    for spelling, node in values.nodes["toggles"].items():
        name, typed = settings.canonical_key(spelling), values["toggles"][spelling]
        if name != settings.FAST_MATH:
            check_free_key(name, node)
            if name in settings.built_in_settings():
                raise node.error(f"'{name}' is a setting of dlm's own", "Give the toggle another name.")
        positions = {settings.position_name(position): variables for position, variables in typed.items()}
        if len(positions) < len(typed):
            raise node.error("one position is given in two spellings", "Remove one.")
        if not any(positions.values()):
            raise node.error("the toggle sets nothing", "Write {on: {NAME: value}, off: {NAME: value}}.")
        toggles[name] = {"on": {}, "off": {}} | positions if positions.keys() <= {"on", "off"} else positions
    return toggles


def _release(name: str, values: Values) -> Release:
    try:
        checked_name(name)
    except ValueError as error:
        raise values.node.error(str(error)) from error
    kinds = [kind for kind in _MEANINGLESS_BESIDE if values.get(kind)]
    if len(kinds) > 1:
        raise values.node.error(f"it has both '{kinds[0]}' and '{kinds[1]}'", "Keep one.")
    for kind in kinds:  # with none, it adjusts the built-in release of its name
        for field in _MEANINGLESS_BESIDE[kind]:
            if field in values:
                raise values.nodes[field].error(f"it has no meaning beside '{kind}'", "Remove it.")
    return values.make(Release, name=name, gpu=None if values.get("gpu") == "none" else values.get("gpu"))


def _without_secret_values(suite: Suite, values: Values) -> Suite:
    """A name that is marked anywhere is a secret everywhere, so that no other entry's plan can show its value."""
    names = {name for entry in suite.entries for name in entry.job.secrets}
    names.update(name for release in suite.releases.values() for name in release.secret_args)
    if not names:
        return suite
    for name, release in suite.releases.items():
        _refuse_secrets(release.env, names, values["releases"][name].node)
    for positions in suite.toggles.values():
        _refuse_secrets(
            [name for variables in positions.values() for name in variables], names, values.nodes["toggles"]
        )
    found: dict[str, str] = {}

    def without(variables: Mapping[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
        held = tuple(name for name in variables if name in names)
        for name in held:
            secrets.hide(variables[name])
            if found.setdefault(name, variables[name]) != variables[name]:
                cause = f"the secret {name} is given two different values"
                raise SuiteError(cause, "Give each value a name of its own.", file=values.node.origin.name)
        return {name: value for name, value in variables.items() if name not in names}, held

    entries, releases = [], {}
    for entry in suite.entries:
        env, held = without(entry.job.env)
        job = replace(entry.job, env=env, secrets=tuple(dict.fromkeys(entry.job.secrets + held)))
        entries.append(with_fields(entry, job=job))
    for name, release in suite.releases.items():
        args, held = without(release.args)
        releases[name] = replace(release, args=args, secret_args=tuple(dict.fromkeys(release.secret_args + held)))
    return with_fields(suite, entries=tuple(entries), releases=releases, secret_values=found)


def _refuse_secrets(variables: Iterable[str], secret_names: set[str], node: Node) -> None:
    for name in variables:
        if name in secret_names:
            remedy = "Set it in an entry's env, or in dlm's environment."
            raise node.error(f"the secret {name} cannot be set here", remedy)
