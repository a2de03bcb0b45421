"""Add to a verdict a problem of a later part of its job, such as its task or its scenario."""

from __future__ import annotations

from msgspec.structs import replace

from runner.records import Status, Verdict


def worsened(verdict: Verdict, status: Status, reason: str, phase: str) -> Verdict:
    """A row that is red already keeps its status and its first reason."""
    if verdict.status.is_red or (verdict.status is status and verdict.reason):
        faults = (*(verdict.faults or [verdict.reason]), reason) if status.is_red else verdict.faults
        return replace(verdict, reason=f"{verdict.reason.rstrip('.')}. Also, {reason}", faults=faults)
    return replace(verdict, status=status, reason=reason, phase=phase if status.is_red else "")
