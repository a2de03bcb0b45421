"""Pieces of a command line, shared by the commands that dlm prints."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from runner.specs.base import Setting, setting_text
from runner.specs.images import image_file
from runner.specs.job import Job
from runner.specs.mad import OWN_RELEASE

_OTHER_MEANINGS = ("", "null", "~", "on", "off", "true", "false", "yes", "no")


def option_words(option: str, value: str) -> tuple[str, ...]:
    """An option with its value. One that starts with a dash is joined on, or it would be read as another option."""
    return (f"{option}={value}",) if value.startswith("-") else (option, value)


def number_word(number: float) -> str:
    """The number exactly, and without an exponent, which a duration cannot have."""
    return format(Decimal(repr(number)), "f").removesuffix(".0")


def setting_word(value: Setting) -> str:
    """Spell one value for `--set`, as a JSON string where it would be split, trimmed or taken for a switch."""
    text = setting_text(value)
    is_ambiguous = isinstance(value, str) and text.lower() in _OTHER_MEANINGS
    if is_ambiguous or "," in text or text != text.strip() or text.startswith('"') or not text.isprintable():
        return json.dumps(text, ensure_ascii=False)
    return text


def selecting_words(jobs: Sequence[Job]) -> Mapping[str, list[str]]:
    """For each model, the start of a `dlm run` that selects it and no other."""
    tags = {job.model: job.tags for job in jobs}
    tagged = defaultdict(list)
    for model, its_tags in tags.items():
        for tag in its_tags:
            tagged[tag].append(model)

    starts = {}
    for model, its_tags in tags.items():
        starts[model] = ["dlm", "run", *option_words("--tags", model)]
        # A name also selects the entries that have it as a tag.
        for other in tagged[model]:
            if other != model and other not in its_tags:
                starts[model] += option_words("--exclude", other)
    return starts


def release_words(job: Job, *, has_choice: bool) -> tuple[str, ...]:
    """The option that names the job's release. The default needs none where the run chose no release."""
    release = job.release
    if release.name == release.image or (release.image and image_file(release.name)):
        return option_words("--image", release.name)
    if not has_choice and release.name in ("local", OWN_RELEASE):
        return ()
    return option_words("--release", release.name)
