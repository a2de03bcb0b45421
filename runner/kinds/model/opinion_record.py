"""What a verdict keeps of the second opinion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from runner.records import Verdict
from runner.specs.base import Frozen

DETAILS_KEY = "second_opinion"

Finding = Literal["reference-wrong", "disputed", "undefined", "undeclared-shape", "agrees", "none"]
"""The strongest comes first."""


class OpinionRecord(Frozen, frozen=True):
    finding: Finding
    text: str
    """A sentence without its full stop."""
    node: str = ""
    """Where the reference and `onnx.reference` part, as in "MaxPool node 'pool1'"."""

    @property
    def doubts_reference(self) -> bool:
        """Whether the reference's outputs must not be taken for the right ones."""
        return self.finding in ("reference-wrong", "disputed", "undefined")


def with_records(verdict: Verdict, records: Sequence[OpinionRecord]) -> Verdict:
    """Store the strongest of a launch's records. One that doubts anything is a note too, unless the reason has it."""
    if not records:
        return verdict
    record = min(records, key=lambda each: get_args(Finding).index(each.finding))
    verdict = replace(verdict, details=verdict.details | {DETAILS_KEY: msgspec.to_builtins(record)})
    if record.finding in ("agrees", "none") or record.text in verdict.reason:
        return verdict
    doubts = (record.text,) if record.finding in ("reference-wrong", "disputed") else ()
    return replace(verdict, notes=(*verdict.notes, record.text), doubts=(*verdict.doubts, *doubts))


def opinion_in(verdict: Verdict) -> OpinionRecord:
    """Return a verdict's second opinion. Its finding is `none` where none was asked for or given."""
    try:
        return msgspec.convert(verdict.details[DETAILS_KEY], OpinionRecord)
    except (KeyError, msgspec.ValidationError):
        return OpinionRecord("none", "")
