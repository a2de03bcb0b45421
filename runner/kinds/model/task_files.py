"""Find the tokenizer, class names and settings that belong to a model, so that its entry need not name them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.specs.sources import HubSource, PreparedSource, Source
from runner.specs.task import TaskSpec
from runner.support import progress
from runner.support.cache import cached_folder, content_key
from runner.tasks.messages import COMPANIONS

_TOKENIZERS = ("tokenizer.json", "vocab.txt")
# A mirror refuses what it does not hold.
_ABSENT = re.compile(r"the server answered 40[34]\b")


def files_of(task: TaskSpec, model: Source, *, prepares: bool = True) -> dict[str, str]:
    """The paths for `Order.files`. Without `prepares`, only the downloads are done, and nothing need be found."""
    sources = [source for root in (model, task.baseline, task.tokenizer) if root for source in _lineage(root)]
    sources = [source for source in sources if prepares or not isinstance(source, PreparedSource)]
    files = {name: path for name in COMPANIONS[task.kind] if (path := _find(name, sources))}
    if task.labels_file and prepares:
        files["labels"] = obtain(task.labels_file)
    if task.kind != "image-classification":
        own = [source for source in _lineage(task.tokenizer) if source in sources] if task.tokenizer else sources
        given = obtain(task.tokenizer) if task.tokenizer and prepares else None
        found = (_find(name, own) for name in _TOKENIZERS)
        if tokenizer := given if given and given.is_file() else next(filter(None, found), None):
            files["tokenizer"] = tokenizer
            if tokenizer.suffix == ".txt" and (settings := _find("tokenizer_config.json", own)):
                files["tokenizer_config.json"] = settings
        elif prepares:
            cause = f"there is no tokenizer.json or vocab.txt {f'in {given}' if given else 'beside the model'}"
            raise SetupError(cause, "Name the file as `tokenizer` in the task.")
    return {name: str(path.absolute()) for name, path in files.items()}


def _lineage(source: Source) -> Iterator[Source]:
    """A model, and then what it was made from."""
    yield source
    for inner in source.sources.values() if isinstance(source, PreparedSource) else ():
        yield from _lineage(inner)


def _find(name: str, sources: list[Source]) -> Path | None:
    nearby = (folder / name for source in sources for folder in _folders_of(source))
    in_hub = (_from_hub(source, name) for source in sources if isinstance(source, HubSource))
    return next(filter(Path.is_file, nearby), None) or next(filter(None, in_hub), None)


def _folders_of(source: Source) -> Iterator[Path]:
    """Hub repositories and their copies keep the models in onnx/, and the rest one folder up."""
    path = obtain(source)
    for place in (path, path.resolve()):
        folder = place if place.is_dir() else place.parent
        yield folder
        if folder.name.lower().startswith("onnx") or (isinstance(source, HubSource) and "/" in source.file):
            yield folder.parent


def _from_hub(source: HubSource, name: str) -> Path | None:
    """That a repository lacks a file is cached too, so that a repeat run and an offline node ask nothing."""
    file = Path(name).name

    def fill(folder: Path) -> None:
        try:
            shutil.copyfile(obtain(HubSource(source.repository, name, source.revision)), folder / file)
        except SetupError as error:
            if not _ABSENT.search(error.cause):
                raise

    try:
        folder = cached_folder("task-files", content_key(source.repository, source.revision, name), fill)
    except SetupError as error:
        if name in _TOKENIZERS:
            raise
        progress.warn(f"going on without {name}, which may hold settings for the task: {error.cause}")
        return None
    return folder / file if (folder / file).is_file() else None
