"""The keys of a `script` entry."""

from __future__ import annotations

import os

from runner.suite.document import Node
from runner.suite.source_keys import SOURCE
from runner.suite.value_types import (
    ARGUMENTS,
    PATH,
    SWITCH,
    TEXT,
    WORDS,
    Key,
    ValueType,
    elements_of,
    mapping_of,
    variable_name,
    whole_number,
)


def _read_exclusions(node: Node) -> tuple[str, ...]:
    """Patterns, or the path of a file of them, which `ScriptSpec` marks with @."""
    exclusions = []
    for element in elements_of(node, split=True):
        text = TEXT.read(element)
        path = PATH.read(element.part(text.removeprefix("@") or "@"))
        is_file = text.startswith("@") or text.endswith(".txt") or os.path.isfile(path)
        exclusions.append(f"@{path}" if is_file else text)
    return tuple(exclusions)


SCRIPT_KEYS = (
    Key("script", PATH, "The script or program to run.", also=("scripts",)),
    Key("args", ARGUMENTS, "Its arguments: a list, or one text.", also=("arguments",)),
    Key("exit_code_only", SWITCH, "Pass on exit status 0, though nothing was reported."),
    Key(
        "exclude_tests", ValueType(_read_exclusions, WORDS.schema), "Patterns of tests to leave out, or a file of them."
    ),
    Key("files", mapping_of(SOURCE, variable_name), "Files that it needs, by the variable that gets each one's path."),
    Key(
        "nodes",
        whole_number(1),
        "How many nodes of a cluster run it together, each with `gpus` GPUs.",
        also=("nnodes",),
    ),
)
