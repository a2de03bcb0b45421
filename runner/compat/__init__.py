"""The Python names of dlm 1.0, kept importable. `names.txt` says where each one is now.

`runner/__init__.py` installs the import hook. Nothing else imports this package.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

TYPE_CHECKING = False  # importing `typing` for this would slow down `dlm --help`
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def install() -> None:
    table = _Table(os.path.join(os.path.dirname(__file__), "names.txt"))
    sys.meta_path.insert(0, _Finder(table))
    sys.modules["runner"].__class__ = _module_with_old_names(table)


class _Table:
    def __init__(self, path: str) -> None:
        self.modules: dict[str, str] = {}
        """Each old module, and the one that has its contents now. A package that is gone has an empty text."""
        self.names: dict[str, dict[str, str]] = {}
        """By module, each old name and the `module:name` that stands for it."""
        with open(path, encoding="utf-8") as file:
            for line in file:
                if line.startswith("runner"):
                    self._add(line)

    def _add(self, line: str) -> None:
        old, _, new = line.strip().partition(" -> ")
        module, _, name = old.partition(":")
        if name:
            self.names.setdefault(module, {})[name] = new
        else:
            self.modules[module] = new
            self.names.setdefault(module.rpartition(".")[0], {})

    def target(self, module: str, name: str) -> str | None:
        """The `module:name` that stands for a name of an old module, if any does."""
        if name in self.names.get(module, {}):
            return self.names[module][name]
        if self.modules.get(module) and (name == "__file__" or not name.startswith("__")):
            return f"{self.modules[module]}:{name}"
        return None


def _resolve(target: str) -> object:
    return getattr(*_home(target))


def _home(target: str) -> tuple[ModuleType, str]:
    module, _, name = target.partition(":")
    return importlib.import_module(module), name


class _Finder:
    def __init__(self, table: _Table) -> None:
        self._table = table

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._table.modules and name not in self._table.names:
            return None
        spec = PathFinder.find_spec(name, path)
        # A folder that holds only stale bytecode has a spec too, but no origin.
        if spec is not None and spec.origin is not None:
            spec.loader = _ExistingModuleLoader(self._table, name, spec.origin)
            return spec
        is_package = not self._table.modules.get(name)
        loader = _OldModuleLoader(self._table)
        return ModuleSpec(name, loader, is_package=is_package)  # type: ignore[arg-type]


class _ExistingModuleLoader(SourceFileLoader):
    """Loads a module that is still there, and gives it back the names that have left it."""

    def __init__(self, table: _Table, name: str, path: str) -> None:
        super().__init__(name, path)
        self._table = table

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        module.__class__ = _module_with_old_names(self._table)
        for old, new in self._table.names.get(module.__name__, {}).items():
            path, _, keyword = old.removesuffix(")").partition("(")
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            if keyword:
                setattr(owner, name, _with_old_keyword(getattr(owner, name), keyword, new))
            elif class_name:
                setattr(owner, name, _old_member(owner, new))


def _with_old_keyword(function: Callable[..., object], old: str, new: str) -> Callable[..., object]:
    import functools

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        if old in keywords:
            keywords[new] = keywords.pop(old)
        return function(*arguments, **keywords)

    vars(call)["old_keywords"] = {**vars(call).get("old_keywords", {}), new: old}
    return call


def _old_member(owner: object, target: str) -> object:
    """What gives a member its old name too. The target is its new name."""
    if callable(getattr(owner, target, None)):
        return getattr(owner, target)
    return property(lambda self: getattr(self, target), lambda self, value: setattr(self, target, value))


class _OldModuleLoader:
    def __init__(self, table: _Table) -> None:
        self._table = table

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _module_with_old_names(self._table)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if new_name := self._table.modules.get(module.__name__):
            importlib.import_module(new_name)

    def get_code(self, name: str) -> CodeType:
        """Serves `python -m`, with which a Slurm task that was queued before an upgrade starts."""
        source = f"import runpy; runpy.run_module({self._table.modules[name]!r}, run_name='__main__', alter_sys=True)"
        return compile(source, name, "exec")


def _module_with_old_names(table: _Table) -> type[ModuleType]:
    """A class for one module. Its old names are read from their new homes, and patching one takes effect there."""
    replaced: dict[str, list[object]] = {}

    class ModuleWithOldNames(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name == "__all__":
                return [one for one in dir(self) if not one.startswith("_")]
            if f"{self.__name__}.{name}" in table.modules:  # importing one module used to load many others
                return importlib.import_module(f"{self.__name__}.{name}")
            target = table.target(self.__name__, name)
            if target is None:
                raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
            return _resolve(target)

        def __dir__(self) -> list[str]:
            names = {*vars(self), *filter(str.isidentifier, table.names.get(self.__name__, ()))}
            if new_module := table.modules.get(self.__name__):
                names.update(dir(importlib.import_module(new_module)))
            return sorted(names)

        def __setattr__(self, name: str, value: object) -> None:
            target = table.target(self.__name__, name)
            # Importing a submodule sets it on its package.
            is_submodule = getattr(value, "__name__", None) == f"{self.__name__}.{name}"
            is_own = is_submodule or name in vars(self) or name.startswith("__")
            if target is None or is_own or not hasattr(*_home(target)):
                super().__setattr__(name, value)
            else:
                replaced.setdefault(name, []).append(_resolve(target))
                setattr(*_home(target), value)

        def __delattr__(self, name: str) -> None:
            # mock and pytest undo a patch by deleting it, since they did not find the name in this module itself.
            target = table.target(self.__name__, name)
            if target and replaced.get(name):
                setattr(*_home(target), replaced[name].pop())
            else:
                super().__delattr__(name)

    return ModuleWithOldNames
