"""What the keys of a matrix and of `--set` mean for one kind of job. Toggles and `fast_math` are the same for all."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from runner.specs.base import Setting, setting_text
from runner.specs.job import Job, Toggles
from runner.suite.document import Node
from runner.suite.value_types import RAW_TEXT, SWITCH, SWITCH_WORDS, TEXT, is_number

WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# DLM_<KEY> of these already means something else.
_RESERVED_VARIABLES = ("MODEL", "RELEASE", "GPUS", "OUT", "SUITE", "EXCLUDE_TESTS", "CACHE", "HOST_ROOT", "FAST_MATH")


class MatrixRules:
    """By default any key is allowed, and reaches the job as the variable `DLM_<KEY>`."""

    built_in: tuple[str, ...] = ()
    """The keys that have a meaning of their own for this kind."""
    takes_any_key = True

    def takes(self, job: Job, key: str) -> bool:
        """Whether the suite alone shows that the key reaches this job."""
        return True

    def fixed_keys(self, job: Job) -> Mapping[str, str]:
        """The keys that this entry cannot vary, each with what stands in the way."""
        return {}

    def read(
        self, job: Job, key: str, nodes: Sequence[Node], toggles: Toggles, like: Sequence[Setting]
    ) -> Sequence[Setting]:
        """The values of one key. Raises `SuiteError` for a key or value that can have no effect."""
        check_free_key(key, nodes[0])
        return _free_values(nodes, like)

    def within(self, job: Job, matrix: Mapping[str, Sequence[Setting]]) -> Job:
        """The job with what each of its variants must know of the whole matrix."""
        return job

    def applied(self, job: Job, key: str, value: Setting) -> Job:
        """The job with one of those values carried out. Its variant and id are the caller's to set."""
        return job


def variable_of(key: str) -> str:
    return key.upper().replace("-", "_")


def check_free_key(key: str, node: Node) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", key):
        raise node.error(f"'{key}' cannot become a variable DLM_<KEY>", "Use letters, digits and underscores.")
    if variable_of(key) in _RESERVED_VARIABLES:
        raise node.error(f"dlm itself sets DLM_{variable_of(key)}", "Give the key another name.")


def _free_values(nodes: Sequence[Node], like: Sequence[Setting]) -> list[Setting]:
    """The values are read as switches only where all of them are, so that `no` in [en, no] stays a language."""
    texts = [RAW_TEXT.read(node) if node.is_quoted else TEXT.read(node) for node in nodes]
    if like and isinstance(like[0], bool):
        return [SWITCH.read(node) for node in nodes]
    if not like and all(text.lower() in SWITCH_WORDS for text in texts) and not any(node.is_quoted for node in nodes):
        return [SWITCH_WORDS[text.lower()] for text in texts]
    known = {setting_text(value): value for value in like}
    return [
        known.get(text, text if node.is_quoted else _number_or_text(text))
        for text, node in zip(texts, nodes, strict=True)
    ]


def _number_or_text(text: str) -> Setting:
    """It is read as a number only where nothing that was typed gets lost: 010 and 6.10 stay text."""
    if WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if is_number(text) and (repr(float(text)) == text or re.fullmatch(r"-?\d(\.\d+)?[eE][+-]?\d{1,2}", text)):
        return float(text)
    return text
