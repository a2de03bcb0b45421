"""Confirm that a job still goes wrong, and then run each search that applies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runner.errors import MachineError
from runner.explain.experiments import Experiment, ExperimentRunner, OutOfTime
from runner.explain.logs import read_log
from runner.explain.records import Case, ConfirmedCase, Explanation, Notes, Outcome, Search
from runner.explain.releases import find_first_bad
from runner.explain.reproducer import write_reproducer
from runner.explain.rules import rules_of
from runner.explain.settings import find_cure
from runner.explain.symptoms import (
    FailureSymptom,
    SlowdownSymptom,
    change_text,
    is_set_up_error,
    regression,
)
from runner.records import Status, Verdict
from runner.specs.job import Job, Toggles
from runner.support import progress

CONFIRMATIONS = 3
QUICK_S = 60.0
"""A job that takes longer is confirmed by one launch fewer."""
# An experiment that hangs where the job did not must not use up the budget.
_TIMEOUT_MULTIPLE = 10
_MIN_TIMEOUT_S = 300.0
# Cases share the time, but each gets enough to find something.
_MAX_SHARES = 4

_COMMON_SEARCHES: Mapping[str, Search] = {"settings": find_cure, "releases": find_first_bad}


class Investigation:
    """The search for the cause of one case. It can be interrupted and taken up again."""

    def __init__(self, experiments: ExperimentRunner, case: Case, toggles: Toggles, reproducers: Path) -> None:
        self.case = case
        self.obstacle: MachineError | None = None
        """Why this machine could not run the job."""
        self._experiments = experiments
        self._toggles = toggles
        self._folder = reproducers / case.job.id
        self._job = _lightened(case.job, case)
        self._rules = rules_of(case.job)
        self._conclusion: Explanation | None = None
        self._confirmed: ConfirmedCase | None = None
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
        return self._ending is not None or (self._confirmed is not None and not self._searches)

    def advance(self, share: float) -> None:
        """Work for this share of the remaining time. What is left undone can go on in a later call."""
        progress.say(self.case.job.title)
        before = self._experiments.launches
        try:
            if self.case.job.needs_cluster:
                raise MachineError("it needs a Slurm allocation", "Read the logs of its nodes.")
            self._experiments.begin_turn(share)
            self._confirmed = self._confirmed or self._confirm()
            for name, search in list(self._searches.items()):
                assert self._confirmed
                self._experiments.begin_turn(share / len(self._searches))
                self._notes[name] = Notes(self.case.job)
                with suppress(OutOfTime):
                    search(self._confirmed, self._notes[name])
                    del self._searches[name]
        except OutOfTime:
            pass
        except MachineError as error:
            self.obstacle = error
            self._end("unconfirmed", f"It cannot be run here: {error}")
        finally:
            self._launches += self._experiments.launches - before

    @property
    def explanation(self) -> Explanation:
        """What has been found so far."""
        if self._conclusion:
            return self._conclusion
        notes = [*self._notes.values(), self._log]
        findings = tuple(finding for each in notes for finding in each.findings)
        tried = [line for each in notes for line in each.tried]
        tried += [f"{name}: the time ran out; --budget gives more" for name in self._searches]
        # A log that shows no known cause is quoted under the job's status, and explains nothing.
        has_cause = any(finding.kind != "log" or finding.subject not in tuple(Status) for finding in findings)
        outcome: Outcome
        if self._ending:
            outcome = self._ending
        elif not self._confirmed:
            outcome = "unconfirmed"
        else:
            outcome = "explained" if has_cause else "no-cause"
        return Explanation(self.case.job, outcome, self._summary, findings, tuple(tried), self._launches)

    def conclude(self) -> None:
        """Give a confirmed case its reproducer, and let go of the model and tensors that the searches hold."""
        if self._confirmed and not self._conclusion:
            notes = list(self._notes.values())
            self._conclusion = write_reproducer(self._folder, self._confirmed, notes, self.explanation)
            self._notes, self._searches = {}, {}

    def _confirm(self) -> ConfirmedCase | None:
        """Launch the job again. Returns None, and says why in the summary, where it shows no steady symptom."""
        self._experiments.launcher.check([self._job])
        first = self._experiments.run(self._job, "as it is")
        if self.case.baselines and not first.verdict.status.is_red:
            return self._confirm_slowdown(first)
        launches = [first]
        with suppress(OutOfTime):
            for repeat in range(1, _launches_to_confirm(first)):
                launches.append(self._experiments.run(self._job, "as it is, again", repeat))
        return self._confirm_failure(launches)

    def _confirm_failure(self, launches: Sequence[Experiment]) -> ConfirmedCase | None:
        count = len(launches)
        failures = [each for each in launches if each.verdict.status.is_red]
        if not failures and not self.case.row.flaky:
            self._log = Notes(self.case.job)
            times = f"{count} of {count} launches now give {launches[0].outcome.rstrip('.')}"
            return self._end("not-reproduced", f"It no longer fails: {times}. It is flaky, or has been fixed since.")
        if failures:
            self._read_log(failures[0].verdict, failures[0].log)
        if len(failures) < count or self.case.row.flaky:
            earlier = ", and in its run it both passed and failed" if self.case.row.flaky else ""
            times = f"{len(failures)} of {count} launches now fail{earlier}"
            return self._end("flaky", f"It is flaky: {times}. No experiment can be believed on such a job.")

        first, stored = failures[0], self.case.row.shown
        difference = ""
        if stored and stored.verdict.status.is_red and stored.verdict.status is not first.verdict.status:
            difference = f", though in its run it was {stored.verdict.status}"
        self._summary = f"{count} of {count} launches go wrong{difference}. {first.outcome}"
        symptom = FailureSymptom(self._experiments, first.verdict)
        confirmed = ConfirmedCase(self._experiments, self.case, self._job, symptom, first, self._toggles)
        if not is_set_up_error(first.verdict):
            self._searches = {**_COMMON_SEARCHES, **self._rules.failure_searches(confirmed)}
        return confirmed

    def _confirm_slowdown(self, launch: Experiment) -> ConfirmedCase | None:
        for job in self.case.baselines:
            baseline = _lightened(job, self.case)
            name = baseline.release.name
            if baseline == self._job:
                return self._end(
                    "unconfirmed",
                    "Its baseline has the same release and settings, so no experiment can tell them apart.",
                )
            tried = self._experiments.run(baseline, f"on {name}")
            if tried.verdict.status.is_red:
                self._summary = f"Its baseline on {name} cannot be measured. {tried.outcome}"
                continue
            change = regression(self._experiments, baseline, self._job, self.case.metric, f"against {name}")
            if not change:
                return self._end("not-reproduced", f"It passes, and launches in pairs with {name} show no regression.")
            self._summary = f"Against {name}, {change_text(change)}."
            self._searches = {**_COMMON_SEARCHES, **self._rules.slowdown_searches(change.metric)}
            symptom = SlowdownSymptom(self._experiments, baseline, change)
            return ConfirmedCase(self._experiments, self.case, self._job, symptom, launch, self._toggles)
        return self._end("unconfirmed", self._summary)

    def _end(self, outcome: Outcome, summary: str) -> ConfirmedCase | None:
        self._ending, self._summary = outcome, summary
        return None

    def _read_log(self, verdict: Verdict, log: Path) -> None:
        self._log = Notes(self.case.job)
        read_log(verdict, log, self._log)


def carry_out(investigations: Sequence[Investigation], experiments: ExperimentRunner) -> None:
    """Give each investigation its turn, and the time that is left to those that need more."""
    for position, investigation in enumerate(investigations):
        if experiments.remaining_s:
            investigation.advance(1 / min(len(investigations) - position, _MAX_SHARES))
        if investigation.is_finished:
            investigation.conclude()
    for investigation in investigations:
        while experiments.remaining_s and not investigation.is_finished:
            investigation.advance(1.0)
        investigation.conclude()


def _lightened(job: Job, case: Case) -> Job:
    """Return the job as experiments run it: with a short timeout, and without work that the case does not need."""
    # Tests that are known to fail are ignored. Any other known failure is a failure like the rest.
    if case.row.status is Status.XFAIL:
        job = replace(job, xfail=())
    else:
        job = replace(job, xfail=tuple(known for known in job.xfail if known.tests))
    stored = case.row.shown
    if stored and stored.verdict.status not in (Status.TIMEOUT, Status.ERROR):
        timeout_s = max(_MIN_TIMEOUT_S, _TIMEOUT_MULTIPLE * stored.seconds)
        job = replace(job, timeout_s=min(job.timeout_s or timeout_s, timeout_s))
    return rules_of(job).lightened(job, case)


def _launches_to_confirm(first: Experiment) -> int:
    if is_set_up_error(first.verdict):  # what failed to build has just been tried again, and its error is remembered
        return 1
    return CONFIRMATIONS - 1 if first.attempt.seconds > QUICK_S else CONFIRMATIONS
