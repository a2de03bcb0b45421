"""Judge a script by how it ended and by what it reported."""

from __future__ import annotations

import signal
from collections import Counter

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.metric_names import must_be_positive
from runner.records import OUTSIDE_ANY_TEST, CaseResult, Status, Verdict, without_point
from runner.support.processes import Ending
from runner.support.units import count_text, names_text

# A shell gives 128 plus the number of the signal that ended its last command.
_FATAL_SIGNALS = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)
# What a shell or `timeout` gives for a command that timed out, was not found or was signalled.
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
    notes = [*evidence.notes, *evidence.doubts, *(problem for problem in evidence.unreadable if problem not in reason)]
    if evidence.tests_not_run:
        notes.append(_not_run_text(evidence))
    if evidence.excluded_failures:
        notes.append("failures of excluded tests are not counted")
    tests = list(evidence.tests.values())
    faults = [*_other_faults(evidence), *faults_of_ending(evidence, ending, phase, detail, has_failures=True)]
    if faults and any(test.status.is_red for test in tests):
        # As one more failed test, so that an xfail for the others does not cover it.
        tests.append(CaseResult(OUTSIDE_ANY_TEST, Status.FAIL, "\n".join(" ".join(one.split()) for one in faults)))
    return Verdict(
        status=status,
        reason=reason,
        phase=phase if status.is_red else "",
        metrics=evidence.metrics,
        tests=tuple(tests),
        notes=tuple(notes),
        warnings=(*evidence.warnings, *_impossible_values(evidence)),
        software=evidence.software,
        doubts=tuple(evidence.doubts),
    )


def faults_of_ending(evidence: Evidence, ending: Ending, phase: str, detail: str, has_failures: bool) -> list[str]:
    """Describe an ending that the failed tests do not account for."""
    program = as_its_program_ended(ending)
    # The ending is the running test's own, unless the shell has told of that test's crash and gone on.
    if program.succeeded or (phase.startswith("test ") and (program.died or not evidence.shell_saw_crash)):
        return []
    if not program.died:
        failed = sum(test.status.is_red for test in evidence.tests.values())
        # Some runners exit with the number of failures.
        counts_failures = program.exit_code == failed and failed not in _SHELL_STATUSES
        is_a_runners = program.exit_code in evidence.runner_statuses | evidence.other_runner_statuses
        if has_failures and (counts_failures or is_a_runners):
            return []
        return [f"the script {program}"]
    return [_joined(f"the script {program}", detail)]


def _other_faults(evidence: Evidence) -> list[str]:
    faults = [*evidence.failures, *evidence.alarms, *evidence.side_faults, *evidence.unreadable, *evidence.undecided]
    if evidence.setup_error:
        faults.append(evidence.setup_error)
    if evidence.tests_not_run:
        faults.append(_not_run_text(evidence))
    return faults


def _not_run_text(evidence: Evidence) -> str:
    return f"{count_text(evidence.tests_not_run, 'test')} did not get to run"


def _impossible_values(evidence: Evidence) -> list[str]:
    values = [
        f"{name} is {metric.value:g}"
        for name, metric in evidence.metrics.items()
        if metric.value <= 0 and must_be_positive(without_point(name), metric.unit)
    ]
    if not values:
        return []
    return [f"{', '.join(values[:_MAX_NAMED])}, which no measured rate or time can be"]


def _status_of(evidence: Evidence, ending: Ending, phase: str, detail: str, exit_only: bool) -> tuple[Status, str]:
    tests = list(evidence.tests.values())
    failed = [test for test in tests if test.status.is_red]
    program = as_its_program_ended(ending)
    if program.died or phase.startswith("test "):
        reason = detail
        if not ending.died:
            how = "ended" if program.succeeded else program
            reason = _joined(f"the program {how}{f' in {phase}' if phase else ''}", detail)
        if evidence.failures and not phase:
            reason = "; ".join(filter(None, (reason, evidence.failures[0])))
        if others := [test for test in failed if phase != f"test {test.name}"]:
            reason = "; ".join(filter(None, (reason, f"also failed: {names_text([test.name for test in others])}")))
        return Status.CRASH, reason
    if failed:
        return Status.FAIL, _failure_text(failed, len(tests) + evidence.unlisted_passes)
    if evidence.failures:
        return Status.FAIL, evidence.failures[0]
    if evidence.setup_error:
        return Status.ERROR, evidence.setup_error
    # A runner's exit status tells of a failed test, excluded or not.
    if ending.exit_code != 0 and not (ending.exit_code in evidence.runner_statuses and evidence.excluded_failures):
        return Status.FAIL, _joined(str(ending), detail)
    if evidence.alarms:
        return Status.FAIL, evidence.alarms[0]
    if evidence.excluded_failures and evidence.side_faults:
        return Status.FAIL, evidence.side_faults[0]
    if evidence.unreadable:
        return Status.ERROR, evidence.unreadable[0]
    if evidence.undecided:
        return Status.INCONCLUSIVE, evidence.undecided[0]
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
    return f"{len(failed):,} of {total:,} tests failed: {names_text([test.name for test in failed])}"


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _joined(event: str, detail: str) -> str:
    return f"{event}: {detail}" if detail else event
