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
    if document.get("status") is not None:
        _read_status(document, evidence)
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


def _read_status(document: dict[str, Any], evidence: Evidence) -> None:
    """Read the status that the script gives itself, which can only make the row worse."""
    word = str(document["status"]).strip().lower()[:50]
    status = _STATUSES.get(word)
    reason = kept_text(str(document.get("reason") or f"result.json says {word}"), LONGEST_MESSAGE)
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
    word = str(test["status"]).strip().lower()[:50]
    if word not in _STATUSES:
        raise ValueError(f"{place} has the status '{word}'. {suggest(word, ('pass', 'fail', 'skipped'))}")
    evidence.add_test(test["name"], _STATUSES[word], str(test.get("message") or ""), _number(test.get("seconds")))


def _read_metric(name: str, metric: dict[str, Any], evidence: Evidence) -> None:
    value, unit, better = _number(metric.get("value")), metric.get("unit"), metric.get("better")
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
