"""What runs before, around and after each model: the context's scripts, and the tools that it names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from runner.errors import suggest
from runner.kinds.mad.bundled_tools import BUNDLED_TOOLS, with_bundled_paths
from runner.kinds.mad.context import REMARKS, STEPS, TOOL_KEYS, Context
from runner.kinds.mad.json_files import read_json
from runner.kinds.mad.keys import project_path
from runner.specs.mad import MadStep
from runner.suite.document import Node, Origin
from runner.suite.value_types import RAW_TEXT, Key, Values, items_of, record

_TOOLS_FILE = "scripts/common/tools.json"
_TOOL = record(
    *TOOL_KEYS,
    Key("pre_scripts", STEPS, "Run first."),
    Key("post_scripts", STEPS, "Run last."),
    Key("description", RAW_TEXT, "A remark."),
    free_prefixes=REMARKS,
)


@dataclass(frozen=True)
class Hooks:
    pre_scripts: tuple[MadStep, ...]
    post_scripts: tuple[MadStep, ...]
    wrapper: tuple[str, ...]
    env: dict[str, str]
    bundled: tuple[str, ...] = ()
    """The names of the tools that the user has not defined."""


def hooks_of(project_folder: str, context: Context) -> Hooks:
    """Collect the scripts and tools. A later tool wraps the earlier ones, and its scripts run outside theirs."""
    values = context.values
    before, after = (_steps(values.get(key, ()), project_folder) for key in ("pre_scripts", "post_scripts"))
    prefix, env = values.get("encapsulate_script", ""), dict[str, str]()
    own = _own_tools(project_folder, context) if values.get("tools") else {}
    tools = dict(Node.from_data(BUNDLED_TOOLS, Origin("dlm's tools", Path(project_folder))).items()) | own
    for chosen in values.get("tools", ()):
        name = chosen["name"]
        if name not in tools and "cmd" not in chosen:
            remedy = f"{suggest(name, tools)} Define it in {_TOOLS_FILE}, give it a `cmd`, or use --wrap."
            raise chosen.nodes["name"].error(f"dlm does not have the tool '{name}'", remedy)
        tool = _TOOL.read(tools[name]) if name in tools else Values(chosen.node)
        before = _steps(tool.get("pre_scripts", ()), project_folder) + before
        after += _steps(tool.get("post_scripts", ()), project_folder)
        prefix = f"{chosen.get('cmd', tool.get('cmd', ''))} {prefix}"
        env |= tool.get("env_vars", {}) | chosen.get("env_vars", {})
    names = dict.fromkeys(chosen["name"] for chosen in values.get("tools", ()) if not chosen.get("cmd"))
    bundled = tuple(name for name in names if name in BUNDLED_TOOLS and name not in own)
    return Hooks(before, after, _as_wrapper(with_bundled_paths(prefix.strip(), project_folder)), env, bundled)


def _own_tools(project_folder: str, context: Context) -> dict[str, Node]:
    path = context.tools_file or Path(project_folder, _TOOLS_FILE)
    origin = Origin(str(context.tools_file or _TOOLS_FILE), Path(project_folder))
    if not (context.tools_file or path.exists()):
        return {}
    root = read_json(path, origin)
    return dict(items_of(dict(items_of(root)).get("tools", root)))


def _steps(listed: Iterable[Values], project_folder: str) -> tuple[MadStep, ...]:
    steps = []
    for values in listed:
        node = values.nodes["path"]
        path = project_path(values["path"], project_folder, node)
        if not os.path.isfile(os.path.join(project_folder, path)):
            raise node.error(f"the project has no script {path}", "madengine's own tools work by name, under `tools`.")
        steps.append(MadStep(path, values.get("args", "")))
    return tuple(steps)


def _as_wrapper(prefix: str) -> tuple[str, ...]:
    """Make a command of a prefix, which is bash code. Where it is only words, it needs no shell."""
    words = prefix.split()
    if re.fullmatch(r"[\w ./:,=@%+-]*", prefix) and "=" not in "".join(words[:1]):
        return tuple(words)
    return ("bash", "-c", f'{prefix} "$@"', "bash")
