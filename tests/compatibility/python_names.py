"""Describe a module's public names, one a line. `python python_names.py CHECKOUT` lists those of a whole release.

A line is `module name`, or `module Class.member`, followed by the parameters if the name can be called. A default
that is not a plain literal is written `...`.
"""

import ast
import enum
import importlib
import inspect
import sys
import textwrap
from pathlib import Path
from unittest import mock

# Importing this one runs the command.
_PROGRAMS = {"runner.__main__"}


class _AnyValue:
    def __repr__(self):
        return "..."


def parameters_of(thing):
    """Such as `(a, b=1, *, c=...)`, or an empty text where nothing can be called."""
    is_code = inspect.isroutine(thing) or inspect.isclass(thing) or hasattr(thing, "__wrapped__")
    if not (is_code and callable(thing)) or isinstance(thing, enum.EnumMeta):
        return ""
    if getattr(thing, "_is_protocol", False):
        return ""
    try:
        signature = inspect.signature(thing)
    except ValueError:  # an exception that inherits its constructor
        return ""
    old_keywords = getattr(thing.__init__ if inspect.isclass(thing) else thing, "old_keywords", {})
    parameters = [
        parameter.replace(
            name=old_keywords.get(name, name), annotation=parameter.empty, default=_plain_default(parameter)
        )
        for name, parameter in signature.parameters.items()
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _plain_default(parameter):
    value = parameter.default
    if value is parameter.empty or value is None or type(value) in (bool, int, str) or repr(value) == "()":
        return value
    return value if type(value) is float and abs(value) < float("inf") else _AnyValue()


def members_of(cls):
    """Its methods, properties and fields, and the attributes that its methods set."""
    names = set()
    for base in cls.__mro__:
        if not base.__module__.startswith("runner."):
            continue
        definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        names.update(_defined_in(definition.body))
        for node in ast.walk(definition):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and isinstance(node.value, ast.Name) and node.value.id == "self":
                names.add(node.attr)
    return sorted(name for name in names if not name.startswith("_"))


def _defined_in(statements):
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in getattr(statement, "targets", None) or [statement.target]:
                for node in target.elts if isinstance(target, ast.Tuple) else [target]:
                    if isinstance(node, ast.Name):
                        yield node.id


def imported(module_name):
    """One module is for TensorFlow's own environment. Its names can be read without the library."""
    if not module_name.endswith("tensorflow_script"):
        return importlib.import_module(module_name)
    sys.modules["tensorflow"] = mock.MagicMock()
    try:
        return importlib.import_module(module_name)
    finally:
        del sys.modules["tensorflow"]


def lines_of(module_name, file):
    module = imported(module_name)
    names = {*_defined_in(ast.parse(file.read_text()).body), *getattr(module, "__all__", ())}
    yield module_name
    for name in sorted(name for name in names if not name.startswith("_")):
        thing = getattr(module, name)
        yield f"{module_name} {name}{parameters_of(thing)}"
        if inspect.isclass(thing) and thing.__module__ == module_name:
            for member in members_of(thing):
                yield f"{module_name} {name}.{member}{parameters_of(getattr(thing, member, None))}"


if __name__ == "__main__":
    checkout = Path(sys.argv[1])
    sys.path.insert(0, str(checkout))
    for file in sorted(checkout.glob("runner/**/*.py")):
        name = ".".join(file.relative_to(checkout).with_suffix("").parts).removesuffix(".__init__")
        if name not in _PROGRAMS:
            print(*lines_of(name, file), sep="\n")
