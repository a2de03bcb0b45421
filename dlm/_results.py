"""What the calls return: the JSON reports as objects, with what a command says beside its report."""

from __future__ import annotations

from runner.errors import ExitStatus
from runner.reports.documents import ComparisonsDocument, HistoryDocument, RunDocument
from runner.specs.base import Frozen


class RunResult(RunDocument, frozen=True):
    exit_status: ExitStatus
    """What the command would exit with."""
    warnings: tuple[str, ...]
    """What the command would warn of on standard error. Each job has its own too."""


class ComparisonResult(ComparisonsDocument, frozen=True):
    exit_status: ExitStatus
    warnings: tuple[str, ...]


class AcceptResult(Frozen, frozen=True):
    accepted: tuple[str, ...]
    """The ids of the jobs whose results were accepted."""
    retired: tuple[str, ...]
    """The ids of the jobs whose absence was accepted."""
    warnings: tuple[str, ...]


class HistoryResult(HistoryDocument, frozen=True):
    warnings: tuple[str, ...]
