"""Get a second opinion from `onnx.reference`, in a child process, once for each content."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from runner.accuracy.graph.model_files import weight_paths
from runner.accuracy.model_info import OutputProperties
from runner.accuracy.opinion.records import ANSWERS_FILE, CLOSER_LOOK_S, Answer, Budget, Question, Sample, outputs_file
from runner.accuracy.reference.cached import reference_version
from runner.errors import SetupError
from runner.support import progress
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256
from runner.support.cached_child import run_child
from runner.support.units import duration_text, size_text
from runner.worker.values import Values, load_file

ROUTINE = Budget(model_bytes=1 << 20, sample_bytes=1 << 20, processor_s=1)
"""For a run that shows no sign of a fault."""
THOROUGH = Budget(model_bytes=256 << 20, sample_bytes=16 << 20, processor_s=CLOSER_LOOK_S)
"""Before an engine or the reference is blamed."""

# Raise it with any change to what the child answers.
_METHOD = 1
_KIND = "opinions"
# The child stops itself at its processor time. The deadline is for one that is stuck, or gets no processor.
_DEADLINE_MULTIPLE = 6


@dataclass(frozen=True)
class Opinion:
    answers: tuple[Answer, ...]
    """One for each sample."""
    folder: Path = Path()

    def path(self, sample: int) -> Path:
        """Return the file of the outputs of `onnx.reference`, for a sample whose answer has no `problem`."""
        return self.folder / outputs_file(sample)

    def values(self, sample: int) -> Values:
        return load_file(self.path(sample))


@cache
def onnx_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("onnx")
    except metadata.PackageNotFoundError:  # the nightly builds have another name
        return metadata.version("onnx-weekly")


def ask(
    model: Path,
    samples: Sequence[Path | Sample],
    *,
    outputs: Mapping[str, OutputProperties] | None = None,
    weights: Iterable[str] = (),
    custom_ops: tuple[str, ...] = (),
    budget: Budget = THOROUGH,
    within: Path | None = None,
) -> Opinion:
    """Run a model on `onnx.reference`, and find the nodes at which that departs from the reference.

    A path in `samples` is a file of inputs. `weights` names the model's files of external weights. With `within`, a
    folder in the cache, the opinion is kept there and goes when that folder does. Whatever keeps `onnx.reference` from
    answering is an answer's `problem`, and is not raised.
    """
    asked = tuple(Sample(str(each.absolute())) if isinstance(each, Path) else each for each in samples)
    question = Question(str(model.absolute()), asked, dict(outputs or {}), custom_ops, budget.processor_s)
    try:
        model_files = [model, *weight_paths(model, weights).values()]
        if excess := _excess(model_files, asked, budget):
            return Opinion((Answer(excess),) * len(asked))
        kind = str(within.relative_to(cache_root()) / _KIND) if within else _KIND
        folder = cached_folder(kind, _key_of(question, model_files), lambda empty: _make(question, empty))
        return Opinion(_answers_in(folder), folder)
    except (SetupError, OSError) as error:
        return Opinion((Answer(error.cause if isinstance(error, SetupError) else str(error)),) * len(asked))


def is_small(model: Path, weights: Iterable[str], budget: Budget) -> bool:
    """Whether a model, with its external weights, is small enough for a budget."""
    try:
        return (
            sum(path.stat().st_size for path in (model, *weight_paths(model, weights).values())) <= budget.model_bytes
        )
    except (SetupError, OSError):  # it has gone since the job began
        return False


def is_within(budget: Budget, sample: Sample) -> bool:
    """Whether a sample's files are small enough for a budget."""
    return sum(Path(name).stat().st_size for name in (sample.inputs, sample.expected) if name) <= budget.sample_bytes


def _excess(model_files: Sequence[Path], samples: Sequence[Sample], budget: Budget) -> str:
    if sum(path.stat().st_size for path in model_files) > budget.model_bytes:
        return f"the model is larger than {size_text(budget.model_bytes)}"
    if not all(is_within(budget, sample) for sample in samples):
        return f"a sample is larger than {size_text(budget.sample_bytes)}"
    return ""


def _key_of(question: Question, model_files: Sequence[Path]) -> str:
    model = [file_sha256(path) for path in (*model_files, *map(Path, question.custom_ops))]
    samples = [
        [name and file_sha256(Path(name)) for name in (sample.inputs, sample.expected, sample.spread)]
        for sample in question.samples
    ]
    versions = (_METHOD, onnx_version(), reference_version())
    return content_key(versions, model, samples, question.outputs, question.processor_s)


def _make(question: Question, folder: Path) -> None:
    timeout_s = _DEADLINE_MULTIPLE * max(question.processor_s, CLOSER_LOOK_S)
    with progress.activity(f"asking onnx.reference about {Path(question.model).name}", announce=False) as activity:
        child = run_child("runner.accuracy.opinion.child", question, folder, activity, timeout_s=timeout_s)
    if child.ending.timed_out:  # that may be the machine's doing, so it is not cached
        raise SetupError(f"it did not answer within {duration_text(timeout_s)}")
    answers = _answers_in(folder) if (folder / ANSWERS_FILE).exists() else ()
    if missing := len(question.samples) - len(answers):
        if child.ending.signal_number != signal.SIGPROF:
            last_line = child.log.strip().rpartition("\n")[2][:200]
            raise SetupError(f"its process {child.ending}: {last_line}".removesuffix(": "))
        late = Answer("it is too slow on this model")
        (folder / ANSWERS_FILE).write_bytes(msgspec.json.encode((*answers, *[late] * missing)))


def _answers_in(folder: Path) -> tuple[Answer, ...]:
    return msgspec.json.decode((folder / ANSWERS_FILE).read_bytes(), type=tuple[Answer, ...])
