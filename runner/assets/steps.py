"""Run a prepare step once, and find its files again by the content of all that went into them."""

from __future__ import annotations

import ast
import os
import re
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from runner.assets.download import shown
from runner.assets.external_weights import with_weights
from runner.errors import SetupError, suggest
from runner.specs.sources import HubSource, PathSource, PreparedSource
from runner.support import capacity, progress, secrets
from runner.support.bundled import bundled
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256, is_cached
from runner.support.cached_child import start_server
from runner.support.environments import python_with
from runner.support.files import empty_folder
from runner.support.forking import ForkServer, server_for
from runner.support.outlet import mask_files
from runner.support.processes import Ending, run_process
from runner.support.units import duration_text

INSTALL_TIMEOUT_S = 3600.0
"""For a step's packages, apart from the step's own timeout."""
_KIND = "prepared"
_RESULT = "out"
_PLACEHOLDER = re.compile(r"\$(?:\{([^}]+)\}|([\w-]+))")
_TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
_CATCHING_WARNINGS = threading.Lock()  # the filters are those of the whole process


def step_key(step: PreparedSource, source_keys: Mapping[str, str]) -> str:
    """Make the cache key of a step. It leaves out `output`, so that one run serves each file that it writes."""
    script = Path(step.script)
    if not script.is_file():
        raise SetupError(f"the prepare step {script} does not exist", "Paths are relative to the suite file.")
    code = [file_sha256(script), *sorted(map(file_sha256, _imported_files(script.resolve())))]
    return content_key(code, step.args, dict(source_keys), sorted(step.pip))


def result_folder(step: PreparedSource, key: str, sources: Mapping[str, Path]) -> Path:
    """Return the folder of the step's files, running the step unless it is cached."""

    def make(entry: Path) -> None:
        # A name of its own, since the step of a run that was killed a moment ago may still be writing.
        scratch = Path(tempfile.mkdtemp(dir=entry))
        scratch.chmod(entry.stat().st_mode)
        ending = _run(step, sources, scratch)
        _check_output(step, scratch, ending.output)
        scratch.rename(entry / _RESULT)

    folder = cached_folder(_KIND, key, make) / _RESULT
    _check_output(step, folder)
    return folder


def finished_folder(key: str) -> Path | None:
    return cache_root() / _KIND / key / _RESULT if is_cached(_KIND, key) else None


def python_of(step: PreparedSource) -> Path:
    return python_with(step.pip, timeout_s=INSTALL_TIMEOUT_S) if step.pip else Path(sys.executable)


def _run(step: PreparedSource, sources: Mapping[str, Path], folder: Path) -> Ending:
    python, name = python_of(step), Path(step.script).name
    argv = [*_interpreter(Path(step.script), python), step.script, *_arguments(step, sources)]
    title = " ".join(("preparing with", name, *_arguments(step, _labels(step))))

    def run() -> Ending:
        with progress.activity(title):
            env = _environment(step, python, sources, folder)
            return run_process(argv, timeout_s=step.timeout_s, cwd=folder, env=env, server=_server_for(step))

    inputs = with_weights(*sources.values())
    ending = capacity.run_when_free(title, run, inputs=inputs, reset=partial(empty_folder, folder))
    for file in mask_files(folder):
        progress.warn(f"the prepare step {name} wrote a secret to {file.name}; {file.error or 'it is masked'}")
    if ending.timed_out:
        cause = f"the prepare step {name} timed out after {duration_text(step.timeout_s)}"
        raise SetupError(cause, "Give the step a longer `timeout`.", log=ending.output)
    if not ending.succeeded:
        raise SetupError(f"the prepare step {name} {ending}", log=ending.output)
    return ending


def _server_for(step: PreparedSource) -> ForkServer | None:
    """dlm's own steps share one import of onnx. Anyone else's may depend on a Python that has just started."""
    if step.pip or Path(step.script).parent != bundled("scripts", "prepare"):
        return None
    start_server()  # the model that it makes will need a reference
    return server_for(("onnx", "onnxruntime"), {**os.environ, **_PYTHON_SETTINGS})


def _interpreter(script: Path, python: Path) -> list[str]:
    if script.suffix == ".py":
        return [str(python)]
    if script.suffix == ".sh":
        return [shutil.which("bash") or "sh"]
    if not os.access(script, os.X_OK):
        raise SetupError(f"the prepare step {script} is not executable", "Use chmod +x, or name it *.py or *.sh.")
    return []


def _arguments(step: PreparedSource, sources: Mapping[str, object]) -> list[str]:
    """Replace `$name` and `${name}` by that source. All other text stays as it is."""
    return [_PLACEHOLDER.sub(lambda word: str(sources.get(word[1] or word[2], word[0])), text) for text in step.args]


def _labels(step: PreparedSource) -> dict[str, str]:
    """Give each source the short name of where it began."""
    labels = {}
    for name, source in step.sources.items():
        while isinstance(source, PreparedSource) and source.sources and source.output.endswith(".onnx"):
            source = next(iter(source.sources.values()))
        if isinstance(source, HubSource):
            labels[name] = source.repository
        elif isinstance(source, PreparedSource):
            labels[name] = source.output
        else:
            labels[name] = Path(source.path if isinstance(source, PathSource) else shown(source.url)).name
    return labels


def _environment(step: PreparedSource, python: Path, sources: Mapping[str, Path], folder: Path) -> dict[str, str]:
    foreign = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV") if step.pip else ()
    for variable in _TOKEN_VARIABLES:
        secrets.hide(os.environ.get(variable, ""))
    return {
        **{name: value for name, value in os.environ.items() if name not in foreign},
        **{"DLM_SOURCE_" + re.sub(r"\W", "_", name).upper(): str(path) for name, path in sources.items()},
        "DLM_OUT": str(folder),
        "PWD": str(folder),
        "PATH": os.pathsep.join((str(python.parent), os.environ.get("PATH", os.defpath))),
        **_PYTHON_SETTINGS,
    }


def _check_output(step: PreparedSource, folder: Path, log: str = "") -> None:
    output, name = folder / step.output, Path(step.script).name
    if not Path(os.path.normpath(output)).is_relative_to(folder):
        raise SetupError(f"the `output` of the prepare step {name}, {step.output}, lies outside the step's folder")
    if not output.exists():
        written = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
        remedy = f"Name its file with `output`. {suggest(step.output, written)}" if written else ""
        cause = f"the prepare step {name} did not write {step.output}"
        raise SetupError(cause, remedy or "It must write that file in the folder that it starts in, $DLM_OUT.", log=log)
    if output.is_file() and not output.stat().st_size:
        raise SetupError(f"the prepare step {name} left {step.output} empty", log=log)


def _imported_files(script: Path) -> set[Path]:
    """Find the modules in the script's folder, or below it, that it imports, directly or through each other."""
    found: set[Path] = set()
    pending = [script] if script.suffix == ".py" else []
    while pending:
        for module in _imported_modules(pending.pop(), script.parent):
            for file in (module.with_name(f"{module.name}.py"), module / "__init__.py"):
                if file not in found and file.is_file():
                    found.add(file)
                    pending.append(file)
    return found


def _imported_modules(file: Path, root: Path) -> Iterator[Path]:
    """Yield the path that each module named in the file would have, without its suffix."""
    try:
        with _CATCHING_WARNINGS, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return  # running it will report the fault
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            base = file.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            yield from (base.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))
