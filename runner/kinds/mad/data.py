"""The entries of data.json, and what a job needs for each: a mount, or a script to run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError, suggest
from runner.kinds.mad.context import REMARKS, Context
from runner.kinds.mad.json_files import read_json
from runner.kinds.mad.keys import project_path
from runner.kinds.mad.run_options import host_mount
from runner.specs.job import Mount
from runner.specs.mad import MadData, MadStep
from runner.suite.document import Node, Origin
from runner.suite.value_types import RAW_TEXT, SWITCH, TEXT, Key, Values, items_of, record

_PROVIDERS = ("custom", "local")
"""In the order in which they are tried."""
_DEFAULT_HOME = "/data_dlm"
_PROVIDER = record(
    Key("path", TEXT, "The data, or a custom provider's script.", required=True),
    Key("home", TEXT, "Where the container has it."),
    Key("args", RAW_TEXT, "The script's arguments."),
    Key("readwrite", SWITCH, "Whether the job may write there."),
    Key("mirrorlocal", TEXT, "A folder on the host that keeps what the script fetched."),
    free_prefixes=REMARKS,
)


@dataclass(frozen=True)
class Provision:
    data: MadData
    mounts: tuple[Mount, ...]


def data_entries(project_folder: str, context: Context) -> dict[str, Node]:
    path = context.data_file or Path(project_folder, "data.json")
    origin = Origin(str(context.data_file or path.name), Path(project_folder))
    listed = dict(items_of(read_json(path, origin))) if context.data_file or path.exists() else {}
    entries = listed | dict(context.values.get("data", {}))
    return {name: node for name, node in entries.items() if not name.startswith(REMARKS)}


def provision(
    name: str, position: int, entries: Mapping[str, Node], folder: str, mirror: str | None
) -> Provision | None:
    """Choose the first provider whose path exists. With none, madengine runs the model all the same."""
    if entries and name not in entries:
        raise UsageError(f"data.json has no entry '{name}'", suggest(name, entries) or "Add it.")
    listed = items_of(entries[name]) if entries else ()
    providers = {provider: node for provider, node in listed if not provider.startswith(REMARKS)}
    if entries and not providers:  # as `huggingface` is, whose weights the script fetches itself
        return Provision(MadData(name, "none", ""), ())
    for provider in _PROVIDERS:
        values = _PROVIDER.read(providers[provider]) if provider in providers else None
        if values and os.path.exists(os.path.join(folder, os.path.expanduser(values["path"]))):
            home = f"{values.get('home', _DEFAULT_HOME)}_{position}"
            if not home.startswith("/"):
                raise values.nodes["home"].error("this is not an absolute path", "Start it with /.")
            if provider == "local":
                return _local(name, home, values, folder)
            return _custom(name, home, values, folder, mirror)
    if others := [provider for provider in providers if provider not in _PROVIDERS]:
        cause = f"dlm does not fetch the data '{name}' from {' or '.join(others)}"
        raise UsageError(cause, "Copy it to this machine and give it a `local` provider, or write a `custom` one.")
    return None


def _local(name: str, home: str, values: Values, folder: str) -> Provision:
    if "mirrorlocal" in values:
        raise values.nodes["mirrorlocal"].error("a local provider has nothing to mirror", "Remove it.")
    # madengine mounts an explicit `home` as it is, yet points MAD_DATAHOME at the numbered one.
    targets = [home]
    if "home" in values:
        targets.append(values["home"])
    writable = values.get("readwrite", False)
    mounts = tuple(host_mount(values["path"], target, folder, writable=writable) for target in targets)
    return Provision(MadData(name, "local", home), mounts)


def _custom(name: str, home: str, values: Values, folder: str, forced_mirror: str | None) -> Provision:
    step = MadStep(project_path(values["path"], folder, values.nodes["path"]), values.get("args", ""))
    if not (root := forced_mirror or values.get("mirrorlocal")):
        return Provision(MadData(name, "custom", home, step), ())
    if "/" in name or name in (".", ".."):
        raise UsageError(f"the data name '{name}' cannot name a folder under {root}", "Rename it.")
    mount = host_mount(os.path.join(root, name), home, folder, writable=True)
    return Provision(MadData(name, "custom", home, step, mount.source), (mount,))
