"""A run as JUnit XML, within the schema of Jenkins's xUnit plugin and the size that GitLab reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.analysis.changes import Comparison
from runner.records import Row, Run, Status
from runner.reports.changes import change_lines, comparison_title
from runner.reports.failures import log_excerpt
from runner.reports.repeat import repeat_commands
from runner.reports.rows import device_text, remarks_of
from runner.reports.sign_off import SignOff, accepted_failures, sign_off
from runner.reports.text import first_lines, one_line, plain, quantity_text, shortened
from runner.results.known_failures import with_known_failures

# GitLab ignores a file of 30 MB. All failures share this much text, which escaping can enlarge.
_DETAIL_CHARACTERS = 6_000_000
_LONGEST_DETAIL = 6000
_LONGEST_NAME = 250
_MAX_METRICS = 30
_MAX_OPEN = 200


def render_run(run: Run, comparisons: Sequence[Comparison], *, strict: bool = False) -> str:
    """Write one test suite for each job, and one for each comparison's metrics.

    With `strict`, what is undecided is a failure, in a suite of its own.
    """
    verdict, accepted = sign_off(run, comparisons), accepted_failures(comparisons)
    troubles = sum(row.status.is_red + sum(test.status.is_red for test in row.tests) for row in run.rows)
    room = max(80, min(_LONGEST_DETAIL, _DETAIL_CHARACTERS // (troubles or 1)))
    repeats = repeat_commands(run)
    root = Element("testsuites", name=_name(f"dlm {run.plan.run}"), time=_time(sum(row.seconds for row in run.rows)))
    for row in run.rows:
        suite = _job_suite(run, row, repeats[row.job.id], room, is_accepted=row.job.id in accepted)
        suite.insert(0, _properties({"verdict": verdict.state, "owner": row.job.owner}))
        root.append(suite)
    compared: set[str] = set()
    known = {row.job.id for row in run.rows if row.status is Status.XFAIL}
    for comparison in comparisons:
        suite = _comparison_suite(comparison, known, is_with_previous=comparison.candidate.name in compared)
        compared.add(comparison.candidate.name)
        if len(suite):
            root.append(suite)
    if strict:
        root.append(_sign_off_suite(verdict))
    _make_names_unique(root)
    for element in (*root, root):
        _count_cases(element)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _job_suite(run: Run, row: Row, repeat: str, room: int, *, is_accepted: bool) -> Element:
    job = row.job
    name = f"{job.model} [{row.variant_text}]" if job.variant else job.model
    classname = _classname(job.release.name, name)
    suite = Element("testsuite", name=_name(job.title), time=_time(row.seconds))
    suite.set("timestamp", one_line((row.shown.started if row.shown else "") or run.plan.started)[:19])
    if row.shown and row.shown.host.name:
        suite.set("hostname", _name(row.shown.host.name))
    # Jenkins adds up the cases' times.
    own_seconds = max(0.0, row.seconds - sum(test.seconds or 0.0 for test in row.tests))
    case = SubElement(suite, "testcase", classname=classname, name=_name(name), time=_time(own_seconds))
    excerpt = log_excerpt(row) if row.status.is_red else ""
    detail = shortened(plain(f"{row.reason}\n\n{excerpt}").strip(), room)
    if is_accepted:
        SubElement(case, "skipped", message=_name(f"accepted {row.status}: {first_lines(row.reason, 1)}"))
    else:
        _add_outcome(case, row.status, row.reason, _with_owner(detail, job.owner))
    if row.flaky and row.status.is_green:
        for verdict in (with_known_failures(job, attempt) for attempt in row.attempts):
            if verdict.status.is_red:
                SubElement(case, "flakyFailure", type=str(verdict.status), message=_name(verdict.reason))
    SubElement(case, "system-out").text = _facts(row, repeat)
    for test in row.tests:
        case = SubElement(suite, "testcase", classname=classname, name=_name(test.name), time=_time(test.seconds or 0))
        status = Status.XFAIL if test.status.is_red and (is_accepted or row.status is Status.XFAIL) else test.status
        _add_outcome(case, status, test.message, _with_owner(shortened(plain(test.message), room), job.owner))
    return suite


def _properties(values: dict[str, str]) -> Element:
    properties = Element("properties")
    for name, value in values.items():
        if value:
            SubElement(properties, "property", name=name, value=_name(value))
    return properties


def _with_owner(detail: str, owner: str) -> str:
    """Jenkins and GitLab show a failure's text, and not its suite's properties."""
    return f"{detail}\n\nowner: {_name(owner)}".lstrip() if owner else detail


def _sign_off_suite(verdict: SignOff) -> Element:
    suite = Element("testsuite", name="sign-off")
    case = SubElement(suite, "testcase", classname="dlm.sign-off", name="everything is decided", time="0")
    if verdict.open:
        lines = [one_line(item.text + (f" (owner: {item.owner})" if item.owner else "")) for item in verdict.open]
        steps = [f"{purpose}: {plain(command)}" for purpose, command in verdict.steps]
        more = [f"and {len(lines) - _MAX_OPEN:,} more"] if len(lines) > _MAX_OPEN else []
        failure = SubElement(case, "failure", type="undecided", message=_name(f"undecided: {lines[0]}"))
        failure.text = "\n".join([*lines[:_MAX_OPEN], *more, *steps])
    return suite


def _add_outcome(case: Element, status: Status, reason: str, detail: str) -> None:
    """Map a status to JUnit's four outcomes.

    What shows no evidence must not look like a pass, nor a run that died like a skip.
    """
    if status in (Status.PASS, Status.XPASS):
        return
    message = _name(f"{status}: {first_lines(reason, 1)}" if reason else str(status))
    if status.is_red or status is Status.CANCELLED:
        tag = "failure" if status is Status.FAIL else "error"
        SubElement(case, tag, type=str(status), message=message).text = detail
    else:
        SubElement(case, "skipped", message=message)


def _facts(row: Row, repeat: str) -> str:
    metrics = list(row.metrics.items())[:_MAX_METRICS]
    lines = [
        f"status: {row.status}" + (f" ({row.reason})" if row.status is Status.XPASS else ""),
        *(f"{name}: {quantity_text(metric.value, metric.unit, 4)}" for name, metric in metrics),
        *remarks_of(row),
        *(
            f"{label}: {text}"
            for label, text in (("owner", row.job.owner), ("ran on", device_text(row)), ("log", row.log))
            if text
        ),
        f"repeat: {repeat}",
    ]
    return "\n".join(shortened(one_line(line), 2000) for line in lines)


def _comparison_suite(comparison: Comparison, known_failures: set[str], *, is_with_previous: bool) -> Element:
    """Make a case of each compared metric. A new failure is one already, unless its job is a known failure."""
    suite = Element("testsuite", name=_name(comparison_title(comparison)))
    if comparison.baseline_lost:
        case = SubElement(suite, "testcase", classname="dlm.baseline", name="the baseline", time="0")
        SubElement(case, "error", type="error", message=_name(" ".join(comparison.notes)))
    for line in change_lines(comparison):
        change = line.change
        if change.kind != "metric" and not (change.fails_gate and change.candidate_job in known_failures):
            continue
        # A baseline run's id differs every night, and a case keeps its history only under one name.
        job = f"{change.model} [{line.variant}]" if change.variant else change.model
        name = _name(f"{change.metric} against {'the release before' if is_with_previous else 'the baseline'}")
        case = SubElement(suite, "testcase", classname=_classname(change.release, job), name=name, time="0")
        interval = f" ({line.interval})" if line.interval else ""
        parts = (" to ".join(filter(None, (line.before, line.after))), f"{line.ratio}{interval}", line.reason)
        message = one_line(f"{line.label}: {', '.join(filter(None, parts))}")
        if change.fails_gate:
            SubElement(case, "failure", type=change.verdict, message=message).text = _with_owner(message, change.owner)
        elif change.verdict not in ("unchanged", "improved"):
            SubElement(case, "skipped", message=message)
    return suite


def _make_names_unique(root: Element) -> None:
    """Number the cases that share a name, since GitLab shows only one of them."""
    seen: Counter[tuple[str, str]] = Counter()
    for case in root.iter("testcase"):
        key = (case.attrib["classname"], case.attrib["name"])
        seen[key] += 1
        if seen[key] > 1:
            case.set("name", f"{key[1]} #{seen[key]}")


def _count_cases(element: Element) -> None:
    tags = Counter(inner.tag for inner in element.iter())
    element.attrib.update(tests=str(tags["testcase"]), failures=str(tags["failure"]), errors=str(tags["error"]))
    if element.tag == "testsuite":
        element.set("skipped", str(tags["skipped"]))


def _classname(release: str, job: str) -> str:
    """Join a release and a job with the only dot, since Jenkins takes what stands before it for a package."""
    return ".".join(_name(part).replace(".", "_") for part in (release, job))


def _name(text: str) -> str:
    return shortened(one_line(text), _LONGEST_NAME)


def _time(seconds: float) -> str:
    return f"{seconds:.3f}"
