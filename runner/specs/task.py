"""A score on labelled data."""

from __future__ import annotations

import math
from typing import Literal

from runner.errors import suggest
from runner.specs.base import Frozen
from runner.specs.sources import Source

TaskKind = Literal[
    "image-classification", "text-classification", "question-answering", "sentence-similarity", "language-modeling"
]
Pooling = Literal["mean", "cls", "max", "last"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]

PERPLEXITY = "perplexity"
"""The one score that is better when lower."""
SCORES: dict[TaskKind, tuple[str, ...]] = {
    "image-classification": ("top1", "top5"),
    "text-classification": ("accuracy",),
    "question-answering": ("f1", "exact_match"),
    "sentence-similarity": ("spearman",),
    "language-modeling": (PERPLEXITY,),
}
"""The scores of each kind, the main one first. All but it and `spearman`, from -1 to 1, are percentages."""

COLUMN_ROLES: dict[TaskKind, tuple[str, ...]] = {
    "image-classification": ("image", "label"),
    "text-classification": ("text", "text2", "label"),
    "question-answering": (),
    "sentence-similarity": ("text", "text2", "label"),
    "language-modeling": ("text",),
}

# No model is asked to double its baseline's score, and none to keep only 2% of it.
_LARGEST_RELATIVE_SHARE = 2.0


class Preprocess(Frozen, frozen=True):
    """How an image becomes a tensor. What is unset comes from preprocessor_config.json, else is ImageNet's."""

    size: tuple[int, ...] | None = None
    """What the model sees: one side, or height and width."""
    resize: int | None = None
    """The shorter side before the centre is cropped. 0 stretches the whole image to `size`."""
    interpolation: Interpolation | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """A value is `(pixel * scale - mean) / std`, with pixels from 0 to 255."""
    channels: Literal["rgb", "bgr"] = "rgb"
    layout: Literal["nchw", "nhwc"] | None = None


class TaskSpec(Frozen, frozen=True):
    kind: TaskKind
    data: str | None = None
    dataset: str | None = None
    """The name that `--data NAME=PATH` supplies. Without its data, such a task is "not scored" instead of an error."""
    images: str | None = None
    """The folder of the images that a label list names. Default: the list's own."""
    tokenizer: Source | None = None
    labels: tuple[str, ...] = ()
    """Class names, in the order of the model's outputs."""
    labels_file: Source | None = None
    columns: dict[str, str] = {}
    """The data's column for each role: a name, or a position that counts from 1."""
    output: str | None = None
    pooling: Pooling | None = None
    max_length: int | None = None
    batch: int | None = None
    preprocess: Preprocess = Preprocess()
    limit: int | None = None
    metric: str | None = None
    """The score that the gates apply to. Default: the kind's main one."""
    min: float | None = None
    """As typed: a share, or above 1 a percentage. See `floor_share`."""
    min_relative: float | None = None
    baseline: Source | None = None
    """The model whose score `min_relative` is a share of. Default: this model, on the reference."""
    baseline_name: str = ""
    max: float | None = None
    """The highest perplexity that passes."""

    @property
    def gated_score(self) -> str:
        return self.metric or SCORES[self.kind][0]


def floor_share(typed: float) -> float:
    """A floor as a share: 0.9 and 90 both mean 90%."""
    return typed / 100 if typed > 1 else typed


def relative_share(typed: float) -> float:
    """A share of a baseline's score: 0.99 and 99 both mean 99%, and 1.01 means 101%."""
    return typed / 100 if typed > _LARGEST_RELATIVE_SHARE else typed


def fault_of(task: TaskSpec) -> tuple[str, str, str] | None:
    """The key, cause and remedy of the first setting that cannot be meant."""
    if task.gated_score not in SCORES[task.kind]:
        return "metric", f"{task.kind} has no score '{task.metric}'", suggest(task.gated_score, SCORES[task.kind])
    if task.min is not None and task.gated_score == PERPLEXITY:
        return "min", "a lower perplexity is the better one", "Write `max`, or `min_relative`."
    if task.max is not None and task.gated_score != PERPLEXITY:
        return "max", f"a higher {task.gated_score} is the better one", "Write `min`, or `min_relative`."
    if task.max is not None and task.max <= 1:
        return "max", f"no perplexity is below {task.max:g}", "Write one such as 30."
    if task.min is not None and not 0 < floor_share(task.min) <= 1:
        return "min", f"a floor of {task.min:g} decides nothing", "Write a share or a percentage: 0.9, 90 or 90%."
    if task.min is not None and 1 < task.min <= _LARGEST_RELATIVE_SHARE:
        return "min", f"a floor of {task.min:g} may be a share above 100%", "Write a share up to 1, such as 0.015."
    if task.min_relative is not None and not 0 < relative_share(task.min_relative) <= _LARGEST_RELATIVE_SHARE:
        return "min_relative", f"a share of {task.min_relative:g} decides nothing", "Write one such as 0.99 or 99%."
    for role in task.columns:
        if role not in COLUMN_ROLES[task.kind]:
            return "columns", f"{task.kind} reads no '{role}' column", suggest(role, COLUMN_ROLES[task.kind])
    for key, count in (("limit", task.limit), ("batch", task.batch), ("max_length", task.max_length)):
        if count is not None and count < 1:
            return key, f"{count} is too small", "Write 1 or more, or leave the key out."
    return _fault_of_preprocess(task.preprocess)


def _fault_of_preprocess(steps: Preprocess) -> tuple[str, str, str] | None:
    if steps.size is not None and not (len(steps.size) in (1, 2) and min(steps.size) > 0):
        return "preprocess", "size is not an image's size", "Write one side, or [height, width]."
    if steps.resize is not None and steps.resize < 0:
        return "preprocess", "resize is negative", "Write the shorter side's length, or 0 for no cropping."
    for key, values in (("mean", steps.mean), ("std", steps.std)):
        if values is not None and not (len(values) in (1, 3) and all(map(math.isfinite, values))):
            return "preprocess", f"{key} has no value for each channel", "Write one number, or three."
    if 0 in (steps.scale, *(steps.std or ())):
        return "preprocess", "a scale or std of 0 leaves nothing of the image", "Write 1 to leave the values alone."
    return None
