"""Turn whatever keeps a job from running into a verdict and a log."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from pathlib import Path

from runner.errors import DlmError, SetupError, broken_name
from runner.records import Status, Verdict
from runner.results.store import LOG
from runner.scheduling.verdicts import setup_verdict
from runner.support import secrets


@dataclass(frozen=True)
class Refusal:
    """Why a job is not launched."""

    verdict: Verdict
    log: str = ""


def refusal_for(error: Exception, phase: str) -> Refusal:
    """Describe any exception as a refusal, so that not even a bug in dlm costs a job its row."""
    if isinstance(error, UnicodeEncodeError):
        error = broken_name(error)
    if isinstance(error, DlmError):
        failure = error if isinstance(error, SetupError) else SetupError(error.cause, error.remedy)
        return Refusal(setup_verdict(failure, phase), failure.log)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, OSError):
        return Refusal(Verdict(Status.ERROR, str(error), phase), trace)
    reason = f"dlm itself went wrong ({type(error).__name__}: {error}). Please report this, with the log."
    return Refusal(Verdict(Status.ERROR, reason, phase), trace)


def log_refusal(refusal: Refusal, folder: Path) -> None:
    """Append the refusal to the log in an attempt's folder."""
    text = secrets.masked(f"{refusal.log.rstrip()}\ndlm: {refusal.verdict.reason}\n".lstrip())
    with (folder / LOG).open("ab") as log:
        log.write(text.encode(errors="replace"))
