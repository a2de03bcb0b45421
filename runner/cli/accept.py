"""`dlm accept`: record which results `--baseline accepted` compares with."""

from __future__ import annotations

import argparse
from pathlib import Path

from runner.cli import values
from runner.cli.requests import options_of
from runner.errors import ExitStatus, UsageError
from runner.reports.baselines import signature_text
from runner.reports.text import one_line, path_text, some_names
from runner.results.acceptances import Acceptance, KnownJob, read_acceptances
from runner.runs.accepting import accept
from runner.specs.request import AcceptRequest
from runner.support import outlet
from runner.support.units import count_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="an id, a folder, a label as K=V, or latest (default)")
    add(
        "-t",
        "--tags",
        action="extend",
        nargs="+",
        metavar="TAG",
        help="only the jobs with any of these tags, names or ids; a+b needs both",
    )
    add("--reason", metavar="TEXT", help="why; reports show it")
    add("--by", metavar="NAME", help="who accepts (default: your user name)")
    add("--new", action="store_true", help="only the jobs that have no accepted result yet, and did not go wrong")
    add("--merged", action="store_true", help="the run with its reruns laid over it")
    add("--list", action="store_true", help="show every acceptance, newest first, and accept nothing")
    values.add_results_option(add)


def main(options: argparse.Namespace) -> int:
    if options.list:
        return _list(options)
    acceptances = accept(options_of(AcceptRequest, options))
    for acceptance in acceptances:
        outlet.show(
            f"Accepted {_results_text(acceptance)}, in {path_text(str(Path(acceptance.source.folder).parent))}."
        )
    if not acceptances:
        outlet.show("Nothing is new, so nothing was accepted.")
    return ExitStatus.OK


def _list(options: argparse.Namespace) -> int:
    for name in ("run", "tags", "reason", "by", "new", "merged"):
        if getattr(options, name):
            raise UsageError("--list shows every acceptance, and takes no run and no option but --results")
    acceptances = read_acceptances(options.results)
    for acceptance in acceptances:
        signature = acceptance.source.accepted
        outlet.show(_results_text(acceptance) + (f", {signature_text(signature)}" if signature else ""))
    if not acceptances:
        outlet.show(f"Nothing has been accepted in {path_text(str(options.results))}.")
    return ExitStatus.OK


def _results_text(acceptance: Acceptance) -> str:
    parts = []
    if acceptance.jobs:
        parts.append(f"{count_text(len(acceptance.jobs), 'result')} ({_models(acceptance.jobs)})")
    if acceptance.retired:
        parts.append(f"the absence of {count_text(len(acceptance.retired), 'job')} ({_models(acceptance.retired)})")
    return f"{' and '.join(parts)} of run {one_line(acceptance.source.run)}"


def _models(jobs: tuple[KnownJob, ...]) -> str:
    return some_names(list(dict.fromkeys(job.model for job in jobs)))
