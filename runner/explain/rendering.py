"""Explanations as text for a terminal, as JSON, and as Markdown for a bug report."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence

import msgspec

from runner.explain.records import Explanation
from runner.records import SCHEMA, Attempt
from runner.reports.markdown import escaped, fenced
from runner.reports.text import one_line, path_text, plain, wrapped
from runner.support.units import count_text

_WIDEST = 100
_MAX_EVIDENCE_SHOWN = 8
_MAX_DIFFERENCES_SHOWN = 20
_LONGEST_TEXT = 2000
_NO_CAUSE = "No cause was found."


def render(format_name: str, run_id: str, explanations: Sequence[Explanation]) -> str:
    if format_name == "json":
        return _json(run_id, explanations)
    if not explanations:
        return f"Nothing to explain: no such job of run {run_id} went wrong or regressed.\n"
    sections = map(_markdown if format_name == "markdown" else _text, explanations)
    return "\n".join("".join(f"{line}\n" for line in section) for section in sections)


def bug_report(explanation: Explanation, attempt: Attempt, remarks: Sequence[str]) -> str:
    host = attempt.host
    facts = {
        "release": explanation.job.release.name,
        "image": " ".join(filter(None, dict.fromkeys((attempt.image, attempt.image_digest)))),
        **attempt.verdict.software,
        "GPU": ", ".join(f"{gpu.name} {gpu.arch}".strip() for gpu in attempt.gpus),
        "driver": host.driver,
        "CPU": host.cpu,
        "system": f"{host.os} {host.kernel}".strip(),
    }
    lines = [*_markdown(explanation, remarks), "", "### Environment", ""]
    lines += [f"- {_escaped(name)}: {_escaped(text)}" for name, text in facts.items() if text]
    return "\n".join([*lines, "", "`environment.json` lists every package.", ""])


def _json(run_id: str, explanations: Sequence[Explanation]) -> str:
    document = {
        "schema": SCHEMA,
        "run": run_id,
        "findings": [finding for each in explanations for finding in each.findings],
        "reproducer": next((each.reproducer for each in explanations if each.reproducer), None),
        "jobs": [
            {
                "id": each.job.id,
                "model": each.job.model,
                "release": each.job.release.name,
                "variant": each.job.variant,
                "outcome": each.outcome,
                "summary": each.summary,
                "tried": each.tried,
                "launches": each.launches,
                "reproducer": each.reproducer,
                "command": each.command,
                "between_runs": each.between_runs,
            }
            for each in explanations
        ],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def _text(explanation: Explanation) -> Iterator[str]:
    yield from _entry("", f"{explanation.job.title}: {explanation.outcome} ({_launches(explanation)})", indent=0)
    between = explanation.between_runs
    if between:
        yield from _entry("", between.summary, indent=2)
        for position, line in enumerate(between.differences[:_MAX_DIFFERENCES_SHOWN]):
            yield from _entry("" if position else "changed", f"- {line}")
        if (more := len(between.differences) - _MAX_DIFFERENCES_SHOWN) > 0:
            yield from _entry("", f"- and {more} more: see --format json")
    yield from _entry("", explanation.summary, indent=2)
    for finding in explanation.findings:
        yield from _entry(finding.kind, finding.summary)
        for line in finding.evidence[:_MAX_EVIDENCE_SHOWN]:
            yield from _entry("", f"- {line}")
        more = len(finding.evidence) - _MAX_EVIDENCE_SHOWN
        if more > 0:
            yield from _entry("", f"- and {more} more in the reproducer's README.md")
    if explanation.outcome == "no-cause":
        yield f"  {_NO_CAUSE}"
    for position, line in enumerate(explanation.tried):
        yield from _entry("" if position else "tried", line)
    if explanation.reproducer:
        yield f"  Reproducer: {path_text(explanation.reproducer)}"
    if explanation.command:
        yield f"    {plain(explanation.command)}"
    if between:
        for purpose, command in between.steps:
            yield from (f"  {purpose}:", f"    {plain(command)}")


def _entry(label: str, text: str, *, indent: int = 12) -> Iterator[str]:
    width = max(40, min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST))
    for position, line in enumerate(wrapped(one_line(text), width - indent)):
        lead = f"  {label}" if label and position == 0 else ""
        yield lead.ljust(indent) + line


def _markdown(explanation: Explanation, remarks: Sequence[str] = ()) -> Iterator[str]:
    yield from (f"## {_escaped(explanation.job.title)}", "", _escaped(explanation.summary))
    if between := explanation.between_runs:
        yield from ("", "### What changed between the runs", "", _escaped(between.summary), "")
        yield from (f"- {_escaped(line)}" for line in between.differences)
        for purpose, command in between.steps:
            yield from ("", f"{purpose}:", "", fenced(plain(command)))
    if explanation.findings:
        yield from ("", "### Findings", "")
    for finding in explanation.findings:
        yield f"- **{finding.kind}**: {_escaped(finding.summary)}"
        yield from (f"  - {_escaped(line)}" for line in finding.evidence)
    if explanation.outcome == "no-cause":
        yield from ("", _NO_CAUSE)
    if explanation.command:
        yield from ("", "### To reproduce", "", fenced(plain(explanation.command)), "")
        yield from (f"- {_escaped(line)}" for line in remarks or [f"See {explanation.reproducer}"])
    if explanation.tried:
        yield from ("", "### Tried", "", *(f"- {_escaped(line)}" for line in explanation.tried))


def _launches(explanation: Explanation) -> str:
    return count_text(explanation.launches, "launch", "launches")


def _escaped(text: str) -> str:
    return escaped(text, _LONGEST_TEXT)
