"""Quote the relevant lines of a failed job's log."""

from __future__ import annotations

import os
from pathlib import Path

from runner.explain.records import Notes
from runner.records import Status, Verdict
from runner.results.log_causes import known_cause, relevant_lines

_END_BYTES = 1 << 20
_WITHOUT_A_VERDICT = (Status.CRASH, Status.TIMEOUT, Status.OOM, Status.ERROR)


def read_log(verdict: Verdict, log: Path, notes: Notes) -> None:
    """Note what the log shows. A job that was judged has its reason already, so only a known cause counts."""
    text = log_ends(log)
    cause = known_cause(f"{text}\n{verdict.reason}")
    lines = relevant_lines(text)
    if not lines and verdict.status is Status.ERROR:
        lines = [verdict.reason]
    if cause:
        summary = f'The log shows a known cause, {cause.name}: "{cause.line}". {cause.remedy}'
        notes.found("log", cause.name, summary, *(line for line in lines if line != cause.line))
    elif verdict.status in _WITHOUT_A_VERDICT and lines:
        line = "".join(relevant_lines(text, most=1)) or lines[0]
        notes.found(
            "log",
            str(verdict.status),
            f'The log shows no known cause. It says: "{line}"',
            *(each for each in lines if each != line),
        )
    elif verdict.status in _WITHOUT_A_VERDICT:
        notes.tried.append("reading the log: it is empty")


def log_ends(log: Path) -> str:
    """Return a log's start and end, where causes show. It is empty where the log has been pruned."""
    try:
        with log.open("rb") as file:
            start = file.read(_END_BYTES)
            position = file.seek(max(len(start), os.fstat(file.fileno()).st_size - _END_BYTES))
            gap = b"\n...\n" if position > len(start) else b""
            return (start + gap + file.read()).decode(errors="replace")
    except OSError:
        return ""
