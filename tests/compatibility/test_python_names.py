"""Every public Python name of dlm 1.0 still imports from its old module, and takes its old arguments."""

import ast
import importlib
import inspect
from collections import defaultdict
from pathlib import Path

import pytest

from runner import compat
from tests.compatibility.python_names import imported, members_of, parameters_of


def released_names():
    names = defaultdict(list)
    for line in Path(__file__).with_name("format-1").joinpath("python-names.txt").read_text().splitlines():
        module, _, name = line.partition(" ")
        names[module] += [name] if name else []
    return names


RELEASED = released_names()


def parsed(parameters):
    """By name: the position, or None for a keyword only, and the default's text, or None for a required one."""
    arguments = ast.parse(f"def f{parameters}: pass").body[0].args
    by_position = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(by_position) - len(arguments.defaults)) + arguments.defaults
    found = {one.arg: (index, defaults[index]) for index, one in enumerate(by_position)}
    found |= {one.arg: (None, value) for one, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)}
    found |= {
        stars: (None, ast.Constant(...)) for stars, one in (("*", arguments.vararg), ("**", arguments.kwarg)) if one
    }
    return {name: (position, value and ast.unparse(value)) for name, (position, value) in found.items()}


def broken_calls(then, now):
    then, now = parsed(then), parsed(now)
    for name, (position, default) in then.items():
        if name not in now:
            yield f"lost the parameter {name}"
            continue
        position_now, default_now = now[name]
        if position is not None and position_now != position:
            yield f"moved the parameter {name}"
        if default is not None and default_now != default:
            yield f"changed the default of {name} from {default} to {default_now}"
    for name, (_, default) in now.items():
        if name not in then and default is None:
            yield f"needs the new parameter {name}"


def faults_of(module, line):
    path, bracket, rest = line.partition("(")
    name, _, member = path.partition(".")
    if not hasattr(module, name):
        return ["is gone"]
    thing = getattr(module, name)
    if member:
        if not (hasattr(thing, member) or member in members_of(thing)):
            return ["is gone"]
        thing = getattr(thing, member, None)
    if not bracket:
        return []
    now = parameters_of(thing)
    return list(broken_calls(bracket + rest, now)) if now else ["can no longer be called"]


@pytest.mark.parametrize("module_name", RELEASED)
def test_released_names_keep_their_arguments(module_name):
    module = imported(module_name)

    assert inspect.ismodule(module)
    assert [f"{line} {fault}" for line in RELEASED[module_name] for fault in faults_of(module, line)] == []


@pytest.mark.parametrize(
    ("now", "faults"),
    [
        ("(a, b=1, d=None, *, c=2, e=3)", []),
        ("(a=0, b=1, c=2)", []),
        (
            "(b, a, *, c=2)",
            ["moved the parameter a", "moved the parameter b", "changed the default of b from 1 to None"],
        ),
        ("(a, b=1)", ["lost the parameter c"]),
        ("(a, b=1, *, c=2, d)", ["needs the new parameter d"]),
    ],
)
def test_the_guard_sees_a_broken_call(now, faults):
    assert list(broken_calls("(a, b=1, *, c=2)", now)) == faults


def test_the_table_has_one_line_for_a_name_and_no_stale_line():
    lines = Path(compat.__file__).with_name("names.txt").read_text().splitlines()
    keys = [line.partition(" -> ")[0] for line in lines if line.startswith("runner")]
    released = {f"{module}:{line.partition('(')[0]}" for module, names in RELEASED.items() for line in names}

    stale = []
    for key in keys:
        module, _, name = key.partition(":")
        if "." in name or "(" in name:  # these stand under today's names, and take effect only there
            is_current = importlib.import_module(module).__spec__.origin is not None
        else:
            is_current = key in released or key in RELEASED
        if not is_current:
            stale.append(key)

    assert len(keys) == len(set(keys))
    assert stale == []
