"""Find the tokenizer, class names and settings that belong to a model, so that its entry need not name them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.assets.download import HttpError
from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.specs.sources import HubSource, PreparedSource, Source
from runner.specs.task import TaskSpec
from runner.support import progress
from runner.support.cache import cached_folder, content_key
from runner.tasks.messages import COMPANIONS

_TOKENIZERS = ("tokenizer.json", "vocab.txt")
# A mirror refuses what it does not hold.
_ABSENT_STATUSES = (403, 404)


def files_of(task: TaskSpec, model: Source, *, prepares: bool = True) -> dict[str, str]:
    """Find the paths for `BatchRequest.files`. Without `prepares`, it only downloads, and nothing need be found."""
    sources: list[Source] = []
    for root in (model, task.baseline, task.tokenizer):
        if root:
            sources += _lineage(root)
    if not prepares:
        sources = [source for source in sources if not isinstance(source, PreparedSource)]
    files = {name: path for name in COMPANIONS[task.kind] if (path := _find(name, sources))}
    if task.labels_file and prepares:
        files["labels"] = obtain(task.labels_file)
    if task.kind != "image-classification":
        files |= _tokenizer_files(task, sources, prepares)
    return {name: str(path.absolute()) for name, path in files.items()}


def find_companion(name: str, model: Source) -> Path | None:
    """Find a file of settings that belongs to a model."""
    return _find(name, list(_lineage(model)))


def find_tokenizer(given: Source | None, model: Source) -> Path | None:
    """Find the tokenizer that is named, or else the model's own, if it has one."""
    if given is None:
        return _find_tokenizer(list(_lineage(model)))
    path = obtain(given)
    if found := path if path.is_file() else _find_tokenizer([given]):
        return found
    raise SetupError(f"there is no tokenizer.json or vocab.txt in {path}", "Name the file as `tokenizer`.")


def _tokenizer_files(task: TaskSpec, sources: list[Source], prepares: bool) -> dict[str, Path]:
    given = None
    if task.tokenizer:
        sources = [source for source in _lineage(task.tokenizer) if source in sources]
        given = obtain(task.tokenizer) if prepares else None
    tokenizer = given if given and given.is_file() else _find_tokenizer(sources)
    if tokenizer is None:
        if not prepares:
            return {}
        where = f"in {given}" if given else "beside the model"
        raise SetupError(
            f"there is no tokenizer.json or vocab.txt {where}", "Name the file as `tokenizer` in the task."
        )
    files = {"tokenizer": tokenizer}
    if tokenizer.suffix == ".txt" and (settings := _find("tokenizer_config.json", sources)):
        files["tokenizer_config.json"] = settings
    return files


def _find_tokenizer(sources: list[Source]) -> Path | None:
    for name in _TOKENIZERS:
        if path := _find(name, sources):
            return path
    return None


def _lineage(source: Source) -> Iterator[Source]:
    """Yield a model, and then what it was made from."""
    yield source
    if isinstance(source, PreparedSource):
        for inner in source.sources.values():
            yield from _lineage(inner)


def _find(name: str, sources: list[Source]) -> Path | None:
    """Look for a file beside each source, and then in each one's hub repository."""
    for source in sources:
        for folder in _folders_of(source):
            if (folder / name).is_file():
                return folder / name
    for source in sources:
        if isinstance(source, HubSource) and (path := _from_hub(source, name)):
            return path
    return None


def _folders_of(source: Source) -> Iterator[Path]:
    """Yield the folders to look in. Hub repositories keep the models in onnx/, and the rest one folder up."""
    path = obtain(source)
    for place in (path, path.resolve()):
        folder = place if place.is_dir() else place.parent
        yield folder
        if folder.name.lower().startswith("onnx") or (isinstance(source, HubSource) and "/" in source.file):
            yield folder.parent


def _from_hub(source: HubSource, name: str) -> Path | None:
    """Fetch a file that may be absent. Absence is cached too, so that a repeat run and an offline node ask nothing."""
    file = Path(name).name

    def fill(folder: Path) -> None:
        try:
            shutil.copyfile(obtain(HubSource(source.repository, name, source.revision)), folder / file)
        except HttpError as error:
            if error.status not in _ABSENT_STATUSES:
                raise

    try:
        folder = cached_folder("task-files", content_key(source.repository, source.revision, name), fill)
    except SetupError as error:
        if name in _TOKENIZERS:
            raise
        progress.warn(f"going on without {name}, which may hold settings for the task: {error.cause}")
        return None
    return folder / file if (folder / file).is_file() else None
