"""Where a baseline's results come from, in the words that every format shares."""

from __future__ import annotations

from collections.abc import Mapping

from runner.analysis.changes import Comparison
from runner.reports.text import one_line, shortened, some_names
from runner.specs.base import RunInfo
from runner.specs.baseline import BaselineSource, Signature
from runner.support.units import count_text

_MAX_SOURCES = 12


def labels_text(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def run_text(run: BaselineSource | RunInfo) -> str:
    about = ", ".join(part for part in (run.started[:10], labels_text(run.labels)) if part)
    return shortened(one_line(f"{run.run} ({about})"), 300)


def signature_text(signature: Signature) -> str:
    reason = f": {signature.reason}" if signature.reason else ""
    return shortened(one_line(f"accepted by {signature.by} on {signature.when[:10]}{reason}"), 500)


def source_lines(comparison: Comparison) -> list[str]:
    """Say which run each part of a chosen baseline is from. Jobs are named where there are several."""
    sources = comparison.sources
    lines = []
    for source in sources[:_MAX_SOURCES]:
        line = f"{count_text(len(source.jobs), 'result')} from run {run_text(source)}"
        if len(sources) > 1:
            line += f", of {some_names(source.models)}"
        lines.append(f"{line}; {signature_text(source.accepted)}" if source.accepted else line)
    if len(sources) > _MAX_SOURCES:
        lines.append(f"and results from {count_text(len(sources) - _MAX_SOURCES, 'more run')}: see --format json")
    return lines
