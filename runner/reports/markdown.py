"""Results as GitHub's Markdown, small enough for the summary of a workflow's step."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from runner.analysis.changes import Comparison, Difference
from runner.analysis.series import Series
from runner.records import Row, Run, Status
from runner.reports import trends
from runner.reports.baselines import run_text, source_lines
from runner.reports.changes import change_lines, comparison_title, difference_cells, verdicts_text, without_quiet_points
from runner.reports.failures import causes_of, failed_test_groups
from runner.reports.rows import SIGNS, accuracy_text, device_text, parts_of, speed_text, speed_title, title_of, tone_of
from runner.reports.sign_off import SignOff
from runner.reports.summary import Footnotes, Headline, comparisons_headline, next_steps, run_headline, run_title
from runner.reports.text import first_lines, one_line, path_text, plain, shortened, some_names
from runner.specs.base import variant_text
from runner.support.units import count_text

# GitHub drops a step's summary of more than 1 MiB. A run, a comparison and a history fit into one together.
MAX_BYTES = 340_000

_MAX_GROUPS = 10
_MAX_OPEN = 30
_MAX_DIFFERENCES = 30
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    footnotes = Footnotes.from_rows(run.rows)
    return _document(
        [*_headline(run_headline(run, comparisons)), f"{escaped(run_title(run))}\n"],
        list(_problems(run)),
        *(list(_comparison(comparison)) for comparison in comparisons),
        list(_job_table(run, footnotes)),
        list(_notes(run, footnotes)),
        _steps(next_steps(run, comparisons)),
    )


def render_comparisons(comparisons: Sequence[Comparison]) -> str:
    return _document(_headline(comparisons_headline(comparisons)), *(list(_comparison(each)) for each in comparisons))


def render_history(history: Sequence[Series]) -> str:
    events = [line for event in trends.events_of(history) for line in _event(event)]
    rows = (_series_cells(series) for series in trends.main_series(history))
    titles = ("Model", "Variant", "Release", "Machine", "Metric", "Runs", "Latest", "Trend")
    return _document(_headline(trends.history_headline(history)), events, _table(titles, list(rows), "### Trends"))


def _series_cells(series: Series) -> list[str]:
    texts = (
        series.model,
        variant_text(series.variant),
        series.release,
        trends.place_of(series),
        series.metric,
        str(len(series.values)),
        trends.latest_text(series),
    )
    return [*map(escaped, texts), trends.sparkline(series.values)]


def _document(*sections: Sequence[str]) -> str:
    """Join sections within `MAX_BYTES`. Short ones stay whole, and the long ones share the rest of the room."""
    sizes = [[len(entry.encode()) + 1 for entry in section] for section in sections]
    room = MAX_BYTES - 200 * len(sections)
    kept: dict[int, list[str]] = {}
    for index in sorted(range(len(sections)), key=lambda index: sum(sizes[index])):
        share, count = room // (len(sections) - len(kept)), 0
        while count < len(sizes[index]) and sizes[index][count] <= share:
            share -= sizes[index][count]
            count += 1
        room -= sum(sizes[index][:count])
        kept[index] = list(sections[index][:count])
        if left_out := len(sizes[index]) - count:
            notice = f"\n*{left_out:,} more entries are left out for size. The HTML and JSON reports have them all.*"
            kept[index].append(notice)
    return "\n\n".join("\n".join(kept[index]).strip("\n") for index in sorted(kept) if kept[index]) + "\n"


def _headline(headline: Headline) -> list[str]:
    lines = [f"## {SIGNS[headline.tone]} {escaped(headline.title)}\n"]
    if headline.sign_off:
        lines.append(f"**Verdict: {headline.sign_off.word}**\n")
    lines += (f"{escaped(line)}\n" for line in headline.details)
    return lines + _open_items(headline.sign_off) if headline.sign_off else lines


def _open_items(verdict: SignOff) -> list[str]:
    if not verdict.open:
        return []
    lines = ["### Open, the largest first\n"]
    lines += (f"- {escaped(item.text, 1000)}{_owner(item.owner)}" for item in verdict.open[:_MAX_OPEN])
    if len(verdict.open) > _MAX_OPEN:
        lines.append(f"- and {len(verdict.open) - _MAX_OPEN:,} more")
    return [*lines, "", *_steps(verdict.steps)]


def _steps(steps: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{purpose}:\n\n{fenced(plain(command))}\n" for purpose, command in steps]


def _owner(owner: str) -> str:
    return f", owner: {escaped(owner, 120)}" if owner else ""


def _problems(run: Run) -> Iterator[str]:
    if fixed := [row for row in run.rows if row.status is Status.XPASS]:
        yield f"### {SIGNS['news']} Known failures that now pass (xpass)\n"
        yield from (f"- **{escaped(title_of(row.job))}**: {escaped(row.reason)}" for row in fixed)
    if causes := causes_of(run.rows):
        yield "\n### What went wrong"
    for cause in causes:
        yield f"\n{_status(cause.status)}\n\n{fenced(first_lines(cause.reason, 12) or 'no reason was recorded')}\n"
        if cause.operators:
            yield f"Operators: {escaped(cause.operators)}\n"
        yield from map(_problem_entry, cause.rows)


def _problem_entry(row: Row) -> str:
    log = f", log: {escaped(path_text(row.log), 1000)}" if row.log else ""
    lines = [f"- **{escaped(title_of(row.job))}**{_owner(row.job.owner)}{log}"]
    groups = failed_test_groups(row)
    for group in groups[:_MAX_GROUPS]:
        message = f": {escaped(first_lines(group.message, 3, 300))}" if group.message else ""
        count, names = count_text(len(group.tests), "test"), escaped(some_names(group.tests))
        lines.append(f"  - {count}: **{escaped(group.title)}**{message} ({names})")
        if group.operators:
            lines.append(f"    - Operators: {escaped(group.operators)}")
    if rest := sum(len(group.tests) for group in groups[_MAX_GROUPS:]):
        lines.append(f"  - and {rest:,} more")
    return "\n".join(lines)


def _job_table(run: Run, footnotes: Footnotes) -> list[str]:
    """List the jobs, those that are not green first, so that a table that is cut short keeps its red rows."""
    rows = []
    for row in sorted(run.rows, key=lambda row: (not row.status.is_red, row.status.is_green)):
        names = (row.job.model, row.variant_text, row.job.release.name)
        figures = (accuracy_text(row), speed_text(row), device_text(row), footnotes.mark(row), row.job.owner)
        rows.append([*map(escaped, names), _status(row.status), *map(escaped, figures)])
        for part in parts_of(row):
            status = _status(part.status) if part.status else ""
            rows.append(
                [f"↳ {escaped(part.name)}", "", "", status, escaped(part.accuracy), escaped(part.speed), "", "", ""]
            )
    speed = speed_title(run.rows).capitalize()
    titles = ("Model", "Variant", "Release", "Status", "Accuracy", speed, "Ran on", "Note", "Owner")
    return _table(titles, rows, "### Jobs")


def _notes(run: Run, footnotes: Footnotes) -> Iterator[str]:
    yield from (f"- All jobs: {escaped(remark, 1000)}" for remark in footnotes.common)
    yield from (f"- \\[{number}\\] {escaped(remark, 1000)}" for remark, number in footnotes.numbers.items())
    yield from (f"- Warning: {escaped(problem)}" for problem in run.problems)
    yield from (f"- Cause found for {escaped(each.model)}: {escaped(each.summary, 1000)}" for each in run.findings)


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"### {escaped(comparison_title(comparison))}: {verdicts_text(comparison)}\n"
    yield from (f"Baseline: {escaped(line, 1000)}\n" for line in source_lines(comparison))
    yield from (f"{escaped(note, 1000)}\n" for note in comparison.notes)
    yield _differences(comparison.differences, "What differs between the two environments")
    with_release = len(comparison.candidate.releases) > 1
    listed, left_out = without_quiet_points(change_lines(comparison))
    if left_out:
        yield f"Not listed: {escaped(left_out)}\n"
    rows = []
    for line in listed:
        verdict = f"{SIGNS[line.tone]} **{line.label}**" if line.tone != "quiet" else line.label
        job = (line.change.model, line.variant, line.change.release if with_release else "")
        figures = (line.subject, line.before, line.after, line.ratio, line.interval, line.reason, line.change.owner)
        rows.append([verdict, *map(escaped, (*job, *figures))])
    titles = ("Verdict", "Model", "Variant", "Release", "What", "Before", "After", "Change", "Interval", "Why", "Owner")
    yield from _table(titles, rows)


def _event(event: trends.Event) -> Iterator[str]:
    yield f"\n### From run {escaped(run_text(event.run))} on {escaped(event.place)}\n"
    yield _differences(event.differences, "What changed then")
    for step in event.steps:
        words = f"{trends.series_title(step.series)}: {step.series.metric} {step.ratio} ({step.levels})"
        yield f"- {SIGNS[step.tone]} **{step.label}** {escaped(words)}"


def _differences(differences: Sequence[Difference], title: str) -> str:
    if not differences:
        return ""
    rows = [[escaped(cell) for cell in difference_cells(difference)] for difference in differences[:_MAX_DIFFERENCES]]
    rest = [f"\nand {len(differences) - len(rows):,} more"] if len(differences) > len(rows) else []
    table = "\n".join([*_table(("What", "Before", "After"), rows), *rest])
    return f"<details><summary>{title} ({len(differences):,})</summary>\n\n{table}\n\n</details>\n"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], heading: str = "") -> list[str]:
    """Lay out a table. Columns that hold nothing are left out."""
    filled = [index for index in range(len(titles)) if any(row[index] for row in rows)]

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    head = f"{line(titles[index] for index in filled)}\n{line('---' for _ in filled)}"
    body = [line(row[index] for index in filled) for row in rows]
    return [f"{heading}\n\n{head}".lstrip(), *body] if rows else []


def _status(status: Status) -> str:
    word = str(status) if status in (Status.PASS, Status.SKIPPED, Status.XFAIL) else f"**{status}**"
    return f"{SIGNS[tone_of(status)]} {word}"


def escaped(text: str, most: int = 500) -> str:
    return _MARKUP.sub(r"\\\g<0>", shortened(one_line(text), most)).translate(_ENTITIES)


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
