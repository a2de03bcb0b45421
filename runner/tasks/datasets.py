"""The samples of each kind of task, from the forms that its data usually has. Each can be read many times over."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from runner.errors import SetupError
from runner.specs.task import TaskSpec
from runner.support.csv_rows import MAX_TITLE_ROWS
from runner.support.numbers import AmbiguousNumber, uses_decimal_comma
from runner.support.text import TextFile, encodable, encoding_note
from runner.tasks.labels import Labels
from runner.tasks.tables import DataColumn, Record, SampleTable, number_in
from runner.tasks.text_files import JsonRecords

_IMAGE_SUFFIX = r"\.(?:jpe?g|png|bmp|gif|webp|tiff?|p[bgp]m)"
_LIST_LINE = re.compile(rf"([^\t,;\"]+?{_IMAGE_SUFFIX}) +([^\t,;| ].*)", re.IGNORECASE)
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".ndjson", ".txt")
_USUAL_NAME = re.compile(r"(?:^|[-_.])(?:dev|val|valid|validation|labels|metadata)(?:$|[-_.])", re.IGNORECASE)
_LARGEST_USUAL_SCORE = 100
_LABEL = DataColumn("label", ("label", "labels", "gold_label"))
_COLUMNS = {
    "image-classification": (DataColumn("image", ("image", "file", "file_name", "path", "image_path")), _LABEL),
    "text-classification": (
        DataColumn("text", ("text", "sentence", "sentence1", "text1", "premise")),
        DataColumn("text2", ("text2", "sentence2", "hypothesis"), required=False),
        _LABEL,
    ),
    "sentence-similarity": (
        DataColumn("text", ("sentence1", "text1", "text", "sentence", "sentence_a")),
        DataColumn("text2", ("sentence2", "text2", "sentence_b")),
        DataColumn("label", ("score", "label", "similarity", "similarity_score", "relatedness_score")),
    ),
}


@dataclass(frozen=True)
class LabelledSample:
    place: str
    """Where it stands in the data, for messages."""
    texts: tuple[str, ...] = ()
    """One or two sentences, or a question and its passage."""
    image: Path | None = None
    target: float = 0.0
    answers: tuple[str, ...] = ()


class Samples(Protocol):
    notes: list[str]
    """What the row should say about how the data was read."""

    def __iter__(self) -> Iterator[LabelledSample]: ...


def locate(task: TaskSpec, data: Path) -> Path:
    """Find the file or class folders that a path stands for. A folder may hold the one file that is meant."""
    if not data.exists():
        raise SetupError(f"the task's data {data} does not exist", "Paths in a suite are relative to the suite file.")
    if data.is_file():
        return data
    if not data.is_dir():
        raise SetupError(f"the task's data {data} is neither a file nor a folder", "dlm reads it more than once.")
    has_images = task.kind == "image-classification"
    files = sorted(entry.name for entry in _entries(data) if entry.name.lower().endswith(_DATA_SUFFIXES))
    folders = [entry.name for entry in _entries(data) if entry.is_dir()]
    usual = [name for name in files if _USUAL_NAME.search(Path(name).stem)] or files
    # One folder of images beside a list is no class.
    if has_images and (len(folders) > 1 or (folders and not usual)):
        return data
    if len(usual) == 1:
        return data / usual[0]
    found = f"several data files ({', '.join(usual[:5])})" if usual else "no data file"
    if has_images:
        remedy = "Give a folder for each class, or a list of files and labels."
        raise SetupError(f"{data} holds {found} and no class folders", remedy)
    raise SetupError(f"{data} holds {found}", "Name the file.")


def samples_of(task: TaskSpec, data: Path, labels: Labels) -> Samples:
    if task.kind == "question-answering":
        return _Questions(data)
    if data.is_dir():
        return _ClassFolders(data, labels)
    return _Records(task, data, labels)


def image_files(task: TaskSpec, data: Path) -> Iterator[Path]:
    """Yield every image that may be a sample's. Without the model's labels, a header may be taken for a row."""
    if data.is_dir():
        return (image for folder in _class_folders(data) for image in _images_in(folder))
    records = _records_of(task, TextFile.from_path(data), lambda _: True)
    return filter(None, (_image_path(task, data, record) for record in records))


def subset(samples: Iterable[LabelledSample], wanted: int, available: int, seed: int) -> Iterator[LabelledSample]:
    """Choose uniformly in one pass (Knuth's Algorithm S). It uses only `random()`, which no Python version changes."""
    generator = random.Random(seed)
    for sample in samples:
        if generator.random() * available < wanted:
            wanted -= 1
            yield sample
        available -= 1
        if not wanted:
            return


class _Records:
    def __init__(self, task: TaskSpec, path: Path, labels: Labels) -> None:
        self._task = task
        self._path = path
        self._labels = labels
        file = TextFile.from_path(path)
        self._records = _records_of(task, file, labels.could_be)
        self.notes = _encoding_notes(file)

    def __iter__(self) -> Iterator[LabelledSample]:
        for record in self._records:
            if self._task.kind == "image-classification":
                if (image := _image_path(self._task, self._path, record)) is None:
                    cause = f"there is no image {record.cells['image']} in {self._task.images or self._path.parent}"
                    raise SetupError(f"{record.place}: {cause}", "Name the images' folder as `images`.")
                yield LabelledSample(record.place, image=image, target=self._target(record))
            else:
                texts = tuple(record.cells[role] for role in ("text", "text2") if role in record.cells)
                if not all(texts):
                    raise SetupError(f"{record.place}: a text is empty", "Fix or remove this row.")
                yield LabelledSample(record.place, texts, target=self._target(record))

    def _target(self, record: Record) -> float:
        label = record.cells["label"]
        if self._task.kind != "sentence-similarity":
            return self._labels.index_of(label, record.place)
        try:
            similarity = number_in(label, decimal_comma="," in label and self._scores_have_decimal_commas)
        except AmbiguousNumber as error:
            raise SetupError(f"{record.place}: the score '{label}' {error}", "Write it without a comma.") from error
        if similarity is None:
            raise SetupError(f"{record.place}: the score '{label[:60]}' is not a number", "Fix or remove this row.")
        return similarity

    @cached_property
    def _scores_have_decimal_commas(self) -> bool:
        """Tell whether `3,800` is 3.8. It is, unless the other scores show a scale that may run to thousands."""
        delimiter = self._records.delimiter if isinstance(self._records, SampleTable) else ""
        if uses_decimal_comma((record.cells["label"] for record in self._records), delimiter):
            return True
        scores = (number_in(record.cells["label"], decimal_comma=True) for record in self._records)
        return all(abs(score) <= _LARGEST_USUAL_SCORE for score in scores if score is not None)


def _encoding_notes(file: TextFile) -> list[str]:
    note = encoding_note("the task's data", file.encoding)
    return [note] if note else []


def _records_of(task: TaskSpec, file: TextFile, is_label: Callable[[str], bool]) -> Iterable[Record]:
    if task.kind == "image-classification" and _is_label_list(file):
        return _LabelList(file)
    return SampleTable(file, _COLUMNS[task.kind], task.columns, is_label)


def _is_label_list(file: TextFile) -> bool:
    return any(_LIST_LINE.fullmatch(line.strip()) for line in islice(file.lines(), MAX_TITLE_ROWS))


class _LabelList:
    """Lines of a file's name, spaces and its label, as in ImageNet's val_map.txt."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._path = file.path

    def __iter__(self) -> Iterator[Record]:
        has_begun = False
        for number, line in enumerate(map(str.strip, self._file.lines()), start=1):
            if line.startswith("#") or not line:
                continue
            if match := _LIST_LINE.fullmatch(line.replace("\t", " ")):
                has_begun = True
                yield Record(f"{self._path}:{number}", {"image": match[1], "label": match[2]})
            elif has_begun or re.search(_IMAGE_SUFFIX, line, re.IGNORECASE):
                raise SetupError(f"{self._path}:{number}: this line is not an image's name and then its label")


def _image_path(task: TaskSpec, listing: Path, record: Record) -> Path | None:
    folder = Path(task.images) if task.images else listing.parent
    name = record.cells["image"]
    return next(filter(os.path.isfile, (folder / name, folder / name.replace("\\", "/"))), None)


class _ClassFolders:
    """Images in a folder for each class, named by its name or index. Else they are sorted, as in PyTorch."""

    def __init__(self, data: Path, labels: Labels) -> None:
        self.notes: list[str] = []
        self._folders = _class_folders(data)
        names = [folder.name for folder in self._folders]
        is_named = any(map(labels.knows, names)) or all(name.isdecimal() for name in names)
        is_wordnet = all(re.fullmatch(r"n\d{8}", name) for name in names)
        if not is_named and len(names) == labels.count and (is_wordnet or not labels.names):
            self._indexes = list(range(len(names)))
        elif not is_named and not labels.names and labels.count is None:
            raise SetupError(
                f"dlm cannot tell which classes the folders of {data} are", "List the classes as `labels`."
            )
        else:
            self._indexes = [labels.index_of(folder.name, str(folder)) for folder in self._folders]

    def __iter__(self) -> Iterator[LabelledSample]:
        for folder, index in zip(self._folders, self._indexes, strict=True):
            for image in _images_in(folder):
                yield LabelledSample(str(image), image=image, target=index)


def _class_folders(data: Path) -> list[Path]:
    return sorted((Path(entry.path) for entry in _entries(data) if entry.is_dir()), key=lambda folder: folder.name)


def _images_in(folder: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in above:
        return
    for name, is_folder in sorted((entry.name, entry.is_dir()) for entry in _entries(folder)):
        if is_folder:
            yield from _images_in(folder / name, (*above, real))
        elif re.search(f"{_IMAGE_SUFFIX}$", name, re.IGNORECASE):
            yield folder / name


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """List a folder, without what macOS and notebooks leave behind."""
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith((".", "__MACOSX")))


class _Questions:
    """SQuAD's own JSON, or one question a record, as the Hugging Face hub has it."""

    def __init__(self, path: Path) -> None:
        file = TextFile.from_path(path)
        self._records = JsonRecords(file)
        self.notes = _encoding_notes(file)

    def __iter__(self) -> Iterator[LabelledSample]:
        for listed in self._records:
            record, place = listed.members, listed.place
            if "paragraphs" not in record:
                yield _question(record, _member(record, "context", str, place), place)
                continue
            for paragraph in _member(record, "paragraphs", list, place):
                for question in _member(paragraph, "qas", list, place):
                    yield _question(question, _member(paragraph, "context", str, place), place)


def _question(record: Any, passage: str, place: str) -> LabelledSample:
    question = _member(record, "question", str, place)
    place = f"{place}, question '{record.get('id', question[:40])}'"
    listed = _member(record, "answers", list | dict, place)
    if isinstance(listed, dict):
        answers = _member(listed, "text", list, place)
    else:
        answers = [answer if isinstance(answer, str) else _member(answer, "text", str, place) for answer in listed]
    question, passage, *answers = (encodable(str(text)) for text in (question, passage, *answers))
    return LabelledSample(
        place, (question.strip(), passage), answers=() if record.get("is_impossible") else tuple(answers)
    )


def _member(record: Any, key: str, expected: Any, place: str) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), expected):
        remedy = "SQuAD JSON has data, paragraphs, context, qas, question, answers and text."
        raise SetupError(f"{place}: `{key}` is missing, or is not of the type that SQuAD gives it", remedy)
    return record[key]
