"""Run and read dlm from Python. docs/python.md describes every name here."""

from dlm._calls import accept, check, compare, history, read_run, run
from dlm._results import AcceptResult, ComparisonResult, HistoryResult, RunResult
from runner import __version__
from runner.errors import DlmError, ExitStatus, Interrupted, MachineError, SuiteError, UsageError
from runner.records import Metric, Status
from runner.reports.documents import ChangeDocument as Change
from runner.reports.documents import JobDocument as Job
from runner.reports.documents import SeriesDocument as Series

__all__ = [
    "AcceptResult",
    "Change",
    "ComparisonResult",
    "DlmError",
    "ExitStatus",
    "HistoryResult",
    "Interrupted",
    "Job",
    "MachineError",
    "Metric",
    "RunResult",
    "Series",
    "Status",
    "SuiteError",
    "UsageError",
    "__version__",
    "accept",
    "check",
    "compare",
    "history",
    "read_run",
    "run",
]
