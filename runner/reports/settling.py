"""The commands that would settle what a report leaves open."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from runner.analysis.changes import Change, Comparison, Side
from runner.records import Run, Status
from runner.reports.changes import ChangeLine
from runner.reports.text import path_text
from runner.reports.words import option_words
from runner.specs.baseline import ACCEPTED, job_name
from runner.specs.request import DEFAULT_RESULTS

_MIN_ROUNDS, _MAX_PAIRED_ROUNDS, _MAX_UNPAIRED_ROUNDS = 5, 100, 20
_MAX_JOBS_IN_COMMAND = 20


def rounds_to_settle(comparisons: Sequence[Comparison], rounds_so_far: int | str) -> int | None:
    """Return the rounds for a rerun of what is undecided, or None where no figure is in doubt."""
    needed = [
        # A baseline's launches cannot be added to, so more rounds soon stop helping.
        min(change.rounds_needed or 0, _MAX_PAIRED_ROUNDS if comparison.paired else _MAX_UNPAIRED_ROUNDS)
        for comparison in comparisons
        for change in comparison.changes
        if change.open in ("change", "moved")
    ]
    if not needed:
        return None
    return max(_MIN_ROUNDS, *needed, rounds_so_far if isinstance(rounds_so_far, int) else 0)


def model_of(change: Change) -> tuple[str, str]:
    return job_name(change.model, change.variant, change.release)[:2]


def decided_models(comparisons: Sequence[Comparison]) -> set[tuple[str, str]]:
    """Return the models and variants that fail the gate, whatever else is open about them."""
    return {model_of(change) for comparison in comparisons for change in comparison.changes if change.fails_gate}


def run_words(folder: str) -> list[str]:
    """Name a run, with its results folder, for a command that stores something beside it."""
    path = Path(path_text(folder))
    results = () if path.parent == Path(DEFAULT_RESULTS) else option_words("--results", str(path.parent))
    return [path.name, *results]


def accept_command(folder: str, *options: str, merged: bool) -> str:
    """The command that accepts the run in this folder. `merged` takes in its reruns."""
    words = ["dlm", "accept", *run_words(folder)]
    if merged:
        words.append("--merged")
    return shlex.join([*words, *options])


class SettlingCommands:
    """Makes the commands that settle things, and remembers what each is for."""

    def __init__(self, run: Run | None, comparisons: Sequence[Comparison]) -> None:
        self._run = run
        self._rounds = rounds_to_settle(comparisons, run.plan.schedule.rounds if run else 1)
        self._decided = decided_models(comparisons)
        changes = (change for comparison in comparisons for change in comparison.changes)
        self._recompiles = any(change.open == "change" and change.needs_compiling for change in changes)
        self._purposes: dict[str, str] = {}

    def settling(self, line: ChangeLine, comparison: Comparison) -> str:
        change = line.change
        if model_of(change) in self._decided:
            return ""
        if change.open != "uncompared":
            return self.rerun(comparison, needs_fix=change.open != "change")
        if comparison.choice != ACCEPTED:
            return ""
        if change.kind == "status":
            return self.accept(comparison.candidate, "--new", purpose="To accept the new jobs")
        return self._accept_command(comparison.candidate, *_job_words(change))

    def rerun(self, comparison: Comparison | None, *, needs_fix: bool) -> str:
        folder = comparison.candidate.folder if comparison else ""
        words = ["dlm", "run", "--rerun-undecided", *run_words(self._run.folder if self._run else folder)]
        if comparison and not (self._run or comparison.paired):
            words += option_words("--baseline", comparison.choice or path_text(comparison.baseline.folder))
        if self._rounds:
            words += ["--rounds", str(self._rounds)]
        if self._recompiles:
            words.append("--recompile")
        command = shlex.join(words)
        if needs_fix:
            self._purposes[command] = "To settle it, fix what is named above, and then"
        return self._offered(command, "To settle it")

    def resume(self, run: Run) -> str:
        if run.live:
            return ""
        return shlex.join(["dlm", "run", "--resume", *run_words(run.folder)])

    def accept(self, side: Side, *options: str, purpose: str) -> str:
        return self._offered(self._accept_command(side, *options), purpose)

    def steps(self, lines: Sequence[tuple[ChangeLine, Comparison]]) -> tuple[tuple[str, str], ...]:
        against_accepted = [(line.change, comparison) for line, comparison in lines if comparison.choice == ACCEPTED]
        jobs = dict.fromkeys(_job_words(change) for change, _ in against_accepted if self._accepting_settles(change))
        if jobs:
            tags = [word for words in list(jobs)[:_MAX_JOBS_IN_COMMAND] for word in words]
            self.accept(against_accepted[0][1].candidate, *tags, purpose="To accept it as it is now")
        return tuple((purpose, command) for command, purpose in self._purposes.items())

    def _accepting_settles(self, change: Change) -> bool:
        status = change.candidate_status
        if model_of(change) in self._decided or (status and (status.is_unfinished or status is Status.INCONCLUSIVE)):
            return False
        is_new_job = change.kind == "status" and change.open == "uncompared"
        return change.open != "change" and not is_new_job

    def _accept_command(self, side: Side, *options: str) -> str:
        return accept_command(side.folder, *options, merged=bool(self._run and self._run.reruns))

    def _offered(self, command: str, purpose: str) -> str:
        self._purposes.setdefault(command, purpose)
        return command


def _job_words(change: Change) -> tuple[str, ...]:
    """A job is named by its id, since its model's name would take in the other variants and releases too."""
    return option_words("--tags", change.candidate_job or change.baseline_job or change.model)
