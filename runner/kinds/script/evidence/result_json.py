"""`result.json`: a script's own metrics and tests, in the form that `dlm run --format json` gives them."""

from __future__ import annotations

import json
import re
from typing import Any

from runner.errors import suggest
from runner.kinds.script.evidence.collected import LONGEST_MESSAGE, Evidence
from runner.kinds.script.evidence.lines import NUMBER, kept_text
from runner.records import Status

_STATUSES = {
    **{status.value: status for status in Status if not status.is_unfinished},
    **dict.fromkeys(("passed", "ok", "success", "true"), Status.PASS),
    **dict.fromkeys(("failed", "failure", "false"), Status.FAIL),
    "skip": Status.SKIPPED,
}
_FINISHED = ("done", "complete", "completed", "finished", "succeeded", "0")
# Other keys by which scripts tell of a failure. They may mean something else, so only a plain failure counts.
_OUTCOME_KEYS = ("result", "outcome", "verdict", "state", "pass", "passed", "ok", "success", "valid")
_FAULT_KEYS = ("error", "errors", "exception", "failed", "failure", "failures", "exit_code", "returncode")


def read_result_json(content: bytes, evidence: Evidence) -> None:
    """Add the file's tests and metrics. Raises `ValueError`, naming the place; what came before the fault is kept."""
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON (line {error.lineno}: {error.msg})") from error
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8, as JSON must be") from error
    except RecursionError as error:
        raise ValueError("it is not JSON text of a sensible depth") from error
    if not isinstance(document, dict):
        raise ValueError('it must hold an object such as {"metrics": {...}, "tests": [...]}')
    _read_outcome(document, evidence)
    for key in document.keys() - {"metrics", "tests"}:
        if (meant := f"{key.lower().removesuffix('s')}s") in ("metrics", "tests"):
            raise ValueError(f"it has the key '{key}'; write '{meant}'")
    tests, metrics = document.get("tests") or [], document.get("metrics") or {}
    if not isinstance(tests, list) or not isinstance(metrics, dict):
        raise ValueError("`tests` must be a list, and `metrics` an object")
    evidence.expects_tests |= "tests" in document and not metrics
    for position, test in enumerate(tests):
        _read_test(test, f"tests[{position}]", evidence)
    for name, metric in metrics.items():
        _read_metric(name, metric if isinstance(metric, dict) else {"value": metric}, evidence)


def _read_outcome(members: dict[str, Any], evidence: Evidence) -> None:
    """Read what the script says of itself, which can only make the row worse."""
    reason = next((value for key, value in members.items() if key.lower() == "reason"), None)
    for key, value in members.items():
        name = key.strip().lower()
        if name == "status" and value is not None:
            _read_status(_word(value), reason, evidence)
        elif (failures := _failures_in(name, value)) and failures > _failed_among(members.get("tests")):
            evidence.alarm(f"result.json has {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}")


def _failures_in(key: str, value: object) -> int:
    """Count the failures that a key tells of. They may only sum up the tests. A fraction is a measurement."""
    if key in _OUTCOME_KEYS:
        return isinstance(value, str | bool) and _is_red(value)
    if key not in _FAULT_KEYS:
        return 0
    if isinstance(value, list):
        return sum(isinstance(item, str | dict) for item in value)
    if isinstance(value, dict):
        return any(isinstance(member, str) and _number(member) is None for member in value.values())
    if isinstance(value, str):
        return _number(value) is None and _word(value) not in ("", "none", "false")
    if not isinstance(value, int) or (key == "error" and value is not True):
        return 0
    return value if key in ("errors", "failed", "failures") else bool(value)


def _failed_among(tests: object) -> int:
    listed = tests if isinstance(tests, list) else []
    return sum(isinstance(test, dict) and _is_red(test.get("status")) for test in listed)


def _is_red(status: object) -> bool:
    return _STATUSES.get(_word(status), Status.PASS).is_red


def _word(value: object) -> str:
    return kept_text(str(value), 50).lower()


def _read_status(word: str, given_reason: object, evidence: Evidence) -> None:
    status = _STATUSES.get(word)
    reason = kept_text(str(given_reason or f"result.json says {word}"), LONGEST_MESSAGE)
    if status is Status.ERROR:
        evidence.setup_error = reason
    elif status and status.is_red:
        evidence.fail(reason)
    elif status in (Status.INCONCLUSIVE, Status.SKIPPED):
        evidence.add_test("result.json", Status.INCONCLUSIVE, reason)
    elif status is None and word not in _FINISHED:
        evidence.cannot_read(f"result.json has the status '{word}'. {suggest(word, ('pass', 'fail', 'inconclusive'))}")


def _read_test(test: Any, place: str, evidence: Evidence) -> None:
    if not isinstance(test, dict) or not isinstance(test.get("name"), str) or "status" not in test:
        raise ValueError(f"{place} must be an object with a `name` and a `status`")
    word = _word(test["status"])
    if word not in _STATUSES:
        raise ValueError(f"{place} has the status '{word}'. {suggest(word, ('pass', 'fail', 'skipped'))}")
    evidence.add_test(test["name"], _STATUSES[word], str(test.get("message") or ""), _number(test.get("seconds")))


def _read_metric(name: str, metric: dict[str, Any], evidence: Evidence) -> None:
    metric = {key.lower(): member for key, member in metric.items()}
    value, unit, better = _number(metric.get("value")), metric.get("unit", metric.get("units")), metric.get("better")
    if _is_red(metric.get("status")):
        evidence.fail(f"the metric {name} has the status {metric['status']}")
    if value is None or not name.strip():
        raise ValueError(f"the metric '{name[:100]}' must have a name and a number for its value")
    if better not in (None, "lower", "higher") or not isinstance(unit, str | None):
        raise ValueError(f"the metric '{name[:100]}' must have text for its `unit`, and `better` is lower or higher")
    evidence.add_metric(name, value, unit, better)


def _number(value: object) -> float | None:
    text = str(value).strip() if isinstance(value, int | float | str) else ""
    return float(text) if len(text) < 400 and re.fullmatch(NUMBER, text) else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that stands twice. A second `tests` would silently replace the first, and its failures."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("one of its objects has the same key twice")
    return members
