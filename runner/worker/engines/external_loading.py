"""Find the class of an external engine: in a file, or in a module of the release's Python."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from types import ModuleType

from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings

# Not the file's own name, so that an engine in `torch.py` can still import torch.
_FILE_MODULE = "dlm_external_engine"


def load_class(settings: EngineSettings) -> type:
    """Import the engine's module and return its class. Raises `EngineFailure`."""
    source, class_name = settings.name, ""
    if not source.endswith(".py"):
        source, _, class_name = source.rpartition(":")
    module = _import(source, settings.file)
    engine_class = _named_class(module, source, class_name) if class_name else _only_class(module, source)
    if not _has_run(engine_class):
        raise EngineFailure(
            "error",
            f"the engine {settings.name} has no method `run`. Add `run(self, inputs)`, which returns the outputs.",
        )
    return engine_class


def described(error: BaseException) -> str:
    """Return an exception's type and message, as the last line of a traceback gives them."""
    return f"{type(error).__name__}: {error}".rstrip(":. ")


def _import(source: str, file: str | None) -> ModuleType:
    try:
        return _import_file(file) if file else importlib.import_module(source)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise EngineFailure("error", _why_not_imported(source, error, is_file=bool(file))) from error


def _import_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_FILE_MODULE, path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[_FILE_MODULE] = module
    spec.loader.exec_module(module)
    return module


def _why_not_imported(source: str, error: BaseException, *, is_file: bool) -> str:
    if isinstance(error, SyntaxError):
        return (
            f"the engine {source} has a syntax error: {error}. "
            f"Fix it for the release's Python, which is {sys.version.split()[0]}."
        )
    if isinstance(error, ModuleNotFoundError) and error.name:
        remedy = "Install it in the release, or add its folder to PYTHONPATH under `env`."
        if not is_file and f"{source}.".startswith(f"{error.name}."):
            return f"the engine's module {source} was not found in the release's Python. {remedy}"
        return f"the engine {source} imports {error.name}, which was not found in the release's Python. {remedy}"
    return f"importing the engine {source} raised {described(error)}. Fix the engine; the log has the traceback."


def _named_class(module: ModuleType, source: str, name: str) -> type:
    found = getattr(module, name, None)
    if isinstance(found, type):
        return found
    if candidates := _engine_classes(module):
        remedy = f"Name one that it has: {', '.join(candidates)}."
    else:
        remedy = "Define it there, with a method `run(self, inputs)`."
    raise EngineFailure("error", f"{source} has no class {name}. {remedy}")


def _only_class(module: ModuleType, source: str) -> type:
    candidates = _engine_classes(module)
    if not candidates:
        raise EngineFailure(
            "error",
            f"{source} defines no class with a method `run`. Add one, or name a class that it imports: {source}:Class.",
        )
    first, *others = candidates
    if others:
        raise EngineFailure(
            "error", f"{source} defines several engines: {', '.join(candidates)}. Name one, as in {source}:{first}."
        )
    return candidates[first]


def _engine_classes(module: ModuleType) -> dict[str, type]:
    """Return the public classes with a `run` that the module itself defines."""
    classes = {}
    for name, member in vars(module).items():
        is_own_class = isinstance(member, type) and member.__module__ == module.__name__
        if is_own_class and _has_run(member) and not name.startswith("_"):
            classes[name] = member
    return classes


def _has_run(engine_class: type) -> bool:
    return callable(getattr(engine_class, "run", None))
