"""Confirm that a job still goes wrong, and then set each search that applies on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runner.errors import MachineError
from runner.explain.experiments import Experiment, ExperimentRunner, OutOfTime
from runner.explain.inquiry import Case, ConfirmedCase, Explanation, Notes, Outcome
from runner.explain.logs import read_log
from runner.explain.releases import find_first_bad
from runner.explain.settings import find_cure
from runner.explain.symptoms import (
    FailureSymptom,
    SlowdownSymptom,
    change_text,
    has_wrong_output,
    is_set_up_error,
    regression,
)
from runner.kinds.model.explain.operators import compare_operators
from runner.kinds.model.explain.reproducer import write_reproducer
from runner.records import Status, Verdict
from runner.specs.job import Job, Toggles
from runner.specs.model import ModelSpec, TimingSpec
from runner.support import progress

CONFIRMATIONS = 3
QUICK_S = 60.0
"""A job that takes longer is confirmed by one launch fewer."""
# An experiment that hangs where the job did not must not use up the budget.
_PATIENCE_MULTIPLE, _MIN_PATIENCE_S = 10, 300.0
# Cases share the time, but each gets enough to find something.
_MAX_SHARES = 4
_TIMINGS = ("latency", "throughput")

Search = Callable[[ConfirmedCase, Notes], None]


class Investigation:
    def __init__(self, lab: ExperimentRunner, case: Case, toggles: Toggles, reproducers: Path) -> None:
        self.case = case
        self.obstacle: MachineError | None = None
        """Why this machine could not run the job."""
        self._lab = lab
        self._toggles = toggles
        self._folder = reproducers / case.job.id
        self._job = _lightened(case)
        self._conclusion: Explanation | None = None
        self._inquiry: ConfirmedCase | None = None
        self._ending: Outcome | None = None
        self._summary = "The time ran out before it was run again."
        self._log = Notes(case.job)
        self._searches: dict[str, Search] = {}
        self._notes: dict[str, Notes] = {}
        self._launches = 0
        if case.row.shown and case.row.shown.verdict.status.is_red:
            self._read_log(case.row.shown.verdict, Path(case.row.log))

    @property
    def is_finished(self) -> bool:
        return self._ending is not None or (self._inquiry is not None and not self._searches)

    def advance(self, share: float) -> None:
        """Work for this share of the remaining time. What is left undone can go on in a later call."""
        progress.say(self.case.job.title)
        before = self._lab.launches
        try:
            self._lab.begin_turn(share)
            self._inquiry = self._inquiry or self._confirm()
            for name, search in list(self._searches.items()):
                assert self._inquiry
                self._lab.begin_turn(share / len(self._searches))
                self._notes[name] = Notes(self.case.job)
                with suppress(OutOfTime):
                    search(self._inquiry, self._notes[name])
                    del self._searches[name]
        except OutOfTime:
            pass
        except MachineError as error:
            self.obstacle, self._ending, self._summary = error, "unconfirmed", f"It cannot be run here: {error}"
        finally:
            self._launches += self._lab.launches - before

    @property
    def explanation(self) -> Explanation:
        """As far as it has come."""
        if self._conclusion:
            return self._conclusion
        notes = [*self._notes.values(), self._log]
        findings = tuple(finding for each in notes for finding in each.findings)
        tried = [line for each in notes for line in each.tried]
        tried += [f"{name}: the time ran out; --budget gives more" for name in self._searches]
        # A log that shows no known cause is quoted under the job's status, and explains nothing.
        has_cause = any(finding.kind != "log" or finding.subject not in tuple(Status) for finding in findings)
        outcome = self._ending or (("explained" if has_cause else "no-cause") if self._inquiry else "unconfirmed")
        return Explanation(self.case.job, outcome, self._summary, findings, tuple(tried), self._launches)

    def conclude(self) -> None:
        """Give a confirmed case its reproducer, and let go of the model and tensors that the searches hold."""
        if self._inquiry and not self._conclusion:
            notes = list(self._notes.values())
            self._conclusion = write_reproducer(self._folder, self._inquiry, notes, self.explanation)
            self._notes, self._searches = {}, {}

    def _confirm(self) -> ConfirmedCase | None:
        self._lab.launcher.check([self._job])
        launches = [self._lab.run(self._job, "as it is")]
        if self.case.baselines and not launches[0].verdict.status.is_red:
            return self._confirm_slowdown(launches[0])
        # What failed to build has just been tried again, and its error is remembered.
        count = 1 if is_set_up_error(launches[0].verdict) else CONFIRMATIONS - (launches[0].attempt.seconds > QUICK_S)
        with suppress(OutOfTime):
            for repeat in range(1, count):
                launches.append(self._lab.run(self._job, "as it is, again", repeat))
        failures = [each for each in launches if each.verdict.status.is_red]
        if not failures and not self.case.row.flaky:
            self._log = Notes(self.case.job)
            times = f"{len(launches)} of {len(launches)} launches now give {launches[0].outcome.rstrip('.')}"
            return self._end("not-reproduced", f"It no longer fails: {times}. It is flaky, or has been mended since.")
        if failures:
            self._read_log(failures[0].verdict, failures[0].log)
        if len(failures) < len(launches) or self.case.row.flaky:
            earlier = ", and in its run it both passed and failed" if self.case.row.flaky else ""
            times = f"{len(failures)} of {len(launches)} launches now fail{earlier}"
            return self._end("flaky", f"It is flaky: {times}. No experiment can be believed on such a job.")
        first, stored = failures[0], self.case.row.shown
        is_other = stored and stored.verdict.status.is_red and stored.verdict.status is not first.verdict.status
        way = f", though in its run it was {stored.verdict.status}" if stored and is_other else ""
        self._summary = f"{len(launches)} of {len(launches)} launches go wrong{way}. {first.outcome}"
        if not is_set_up_error(first.verdict):
            self._searches = {"settings": find_cure, "releases": find_first_bad}
        inquiry = ConfirmedCase(
            self._lab, self.case, self._job, FailureSymptom(self._lab, first.verdict), first, self._toggles
        )
        if _can_be_cut(self._job, first.verdict):
            from runner.kinds.model.explain.nodes import NodeSearch

            self._searches["nodes"] = NodeSearch(inquiry)
        return inquiry

    def _confirm_slowdown(self, launch: Experiment) -> ConfirmedCase | None:
        for baseline in (_lightened(self.case, job) for job in self.case.baselines):
            name = baseline.release.name
            if baseline == self._job:
                return self._end("unconfirmed", "Its baseline is the same job on the same release, as that is today.")
            if (tried := self._lab.run(baseline, f"on {name}")).verdict.status.is_red:
                self._summary = f"Its baseline on {name} cannot be measured. {tried.outcome}"
                continue
            if not (change := regression(self._lab, baseline, self._job, self.case.metric, f"against {name}")):
                return self._end("not-reproduced", f"It passes, and launches in pairs with {name} show no regression.")
            self._summary = f"Against {name}, {change_text(change)}."
            self._searches = {"settings": find_cure, "releases": find_first_bad}
            if isinstance(self._job.work, ModelSpec) and change.metric.startswith(_TIMINGS):
                self._searches["operators"] = compare_operators
            return ConfirmedCase(
                self._lab, self.case, self._job, SlowdownSymptom(self._lab, baseline, change), launch, self._toggles
            )
        return self._end("unconfirmed", self._summary)

    def _end(self, outcome: Outcome, summary: str) -> ConfirmedCase | None:
        self._ending, self._summary = outcome, summary
        return None

    def _read_log(self, verdict: Verdict, log: Path) -> None:
        self._log = Notes(self.case.job)
        read_log(verdict, log, self._log)


def carry_out(investigations: Sequence[Investigation], lab: ExperimentRunner) -> None:
    """Each has its turn. Time that is left goes to those that need more."""
    for position, investigation in enumerate(investigations):
        if lab.remaining_s:
            investigation.advance(1 / min(len(investigations) - position, _MAX_SHARES))
        if investigation.is_finished:
            investigation.conclude()
    for investigation in investigations:
        while lab.remaining_s and not investigation.is_finished:
            investigation.advance(1.0)
        investigation.conclude()


def _lightened(case: Case, job: Job | None = None) -> Job:
    """An experiment saves no golden files, and spends no time on a task or on timing where those went well."""
    job, stored = job or case.job, case.row.shown
    # Tests that are known to fail stay out of the picture. Any other known failure is a failure like the rest.
    job = replace(job, xfail=tuple(known for known in job.xfail if known.tests and case.row.status is not Status.XFAIL))
    if stored and stored.verdict.status not in (Status.TIMEOUT, Status.ERROR):
        patience_s = max(_MIN_PATIENCE_S, _PATIENCE_MULTIPLE * stored.seconds)
        job = replace(job, timeout_s=min(job.timeout_s or patience_s, patience_s))
    if not isinstance(job.work, ModelSpec):
        return job
    work = replace(job.work, save_golden=None)
    if stored and (has_wrong_output(stored.verdict) or stored.verdict.status is Status.UNSUPPORTED):
        is_tasks = stored.verdict.phase == "task"
        return replace(
            job, metrics={}, work=replace(work, timing=TimingSpec(0, 1), task=work.task if is_tasks else None)
        )
    return replace(job, work=replace(work, task=None) if (case.metric or "").startswith(_TIMINGS) else work)


def _can_be_cut(job: Job, verdict: Verdict) -> bool:
    """Not where only a task's score or a limit on a metric failed, nor where the model was never reached."""
    if not isinstance(job.work, ModelSpec) or job.work.format != "onnx" or verdict.status is Status.ERROR:
        return False
    return has_wrong_output(verdict) or verdict.phase not in ("", "start", "task", "reference")
