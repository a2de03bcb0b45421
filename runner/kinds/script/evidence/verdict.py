"""Judge a script by how it ended and by what it reported."""

from __future__ import annotations

import signal
from collections import Counter

from runner.kinds.script.evidence.collected import Evidence
from runner.records import CaseResult, Status, Verdict
from runner.support.processes import Ending
from runner.support.units import count_text

# A shell gives 128 plus the number of the signal that ended its last command.
_FATAL_SIGNALS = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)
# What a shell or `timeout` gives for a command that timed out, was not found or was signalled. Test runners use others.
_SHELL_STATUSES = range(124, 160)
_MAX_NAMED = 3
_NOTHING_REPORTED = (
    "it exited with status 0 and reported nothing. Print `performance: <number> <name>`, write result.json or JUnit "
    "XML in $DLM_OUT, or set `exit_code_only: true`."
)


def as_its_program_ended(ending: Ending) -> Ending:
    """See through a shell that outlived the program which a signal killed."""
    if ending.died or ending.exit_code is None or ending.exit_code - 128 not in _FATAL_SIGNALS:
        return ending
    return Ending(signal_number=ending.exit_code - 128, seconds=ending.seconds)


def judge_script(evidence: Evidence, ending: Ending, *, phase: str, detail: str, exit_code_only: bool) -> Verdict:
    """Give a script its verdict. `detail` is the log's most relevant line. If it died, the launcher says how."""
    status, reason = _status_of(evidence, ending, phase, detail, exit_code_only)
    notes = [*evidence.notes, *(problem for problem in evidence.unreadable if problem not in reason)]
    if evidence.excluded_failures:
        notes.append("failures of excluded tests are not counted")
    return Verdict(
        status=status,
        reason=reason,
        phase=phase if status.is_red else "",
        metrics=evidence.metrics,
        tests=(*evidence.tests.values(), *_other_faults(evidence, ending)),
        notes=tuple(notes),
        software=evidence.software,
    )


def _other_faults(evidence: Evidence, ending: Ending) -> list[CaseResult]:
    """Count any fault beside failed tests as one more failed test, so that an xfail does not cover it."""
    faults = [*evidence.failures, *evidence.unreadable]
    if evidence.setup_error:
        faults.append(evidence.setup_error)
    if ending.exit_code in _SHELL_STATUSES and not as_its_program_ended(ending).died:
        faults.append(f"the script {ending}")
    if faults and any(test.status.is_red for test in evidence.tests.values()):
        return [CaseResult("outside any test", Status.FAIL, "\n".join(faults))]
    return []


def _status_of(evidence: Evidence, ending: Ending, phase: str, detail: str, exit_only: bool) -> tuple[Status, str]:
    tests = list(evidence.tests.values())
    failed = [test for test in tests if test.status.is_red]
    program = as_its_program_ended(ending)
    if ending.died:
        return Status.CRASH, detail
    if program.died or phase.startswith("test "):
        how = "ended" if program.succeeded else program
        where = f" in {phase}" if phase else ""
        return Status.CRASH, _joined(f"the program {how}{where}", detail)
    if failed:
        return Status.FAIL, _failure_text(failed, len(tests) + evidence.unlisted_passes)
    if evidence.failures:
        return Status.FAIL, evidence.failures[0]
    if evidence.setup_error:
        return Status.ERROR, evidence.setup_error
    # Test programs exit with 1 when a test fails, excluded or not.
    if ending.exit_code != 0 and not (ending.exit_code == 1 and evidence.excluded_failures):
        return Status.FAIL, _joined(str(ending), detail)
    if evidence.unreadable:
        return Status.ERROR, evidence.unreadable[0]
    return _status_without_failures(evidence, tests, exit_only)


def _status_without_failures(evidence: Evidence, tests: list[CaseResult], exit_only: bool) -> tuple[Status, str]:
    counts = Counter(test.status for test in tests)
    if undecided := next((test for test in tests if test.status is Status.INCONCLUSIVE), None):
        return Status.INCONCLUSIVE, _joined(f"{undecided.name} is inconclusive", _first_line(undecided.message))
    if counts[Status.PASS] + counts[Status.XFAIL] + counts[Status.XPASS] + evidence.unlisted_passes:
        return Status.PASS, ""
    if tests:
        return Status.INCONCLUSIVE, f"no test ran: {count_text(len(tests), 'test')} skipped or excluded"
    if evidence.expects_tests:
        return Status.INCONCLUSIVE, "no test ran. Check the program's filter and the entry's `exclude_tests`."
    return (Status.PASS, "") if evidence.metrics or exit_only else (Status.INCONCLUSIVE, _NOTHING_REPORTED)


def _failure_text(failed: list[CaseResult], total: int) -> str:
    if total == 1:
        return _joined(f"{failed[0].name} failed", "; ".join(failed[0].message.splitlines()[:3]))
    more = f" and {len(failed) - _MAX_NAMED:,} more" if len(failed) > _MAX_NAMED else ""
    return f"{len(failed):,} of {total:,} tests failed: {', '.join(test.name for test in failed[:_MAX_NAMED])}{more}"


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _joined(event: str, detail: str) -> str:
    return f"{event}: {detail}" if detail else event
