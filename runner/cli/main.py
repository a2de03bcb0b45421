"""The `dlm` command. It imports only the module of the command that was typed."""

from __future__ import annotations

import argparse
import gc
import importlib
import itertools
import os
import sys

from runner import __version__

TYPE_CHECKING = False  # `dlm --help` need not import typing
if TYPE_CHECKING:
    from typing import NoReturn

# Each is the module `runner.cli.<name>`, with `add_arguments(parser)` and `main(options) -> int`.
COMMANDS = {
    "run": "run the selected jobs and print the table",
    "check": "accuracy and latency of one model file, with no suite",
    "list": "show a suite's models, jobs and downloads",
    "init": "start a suite",
    "build": "make the releases' images and environments ahead of a run",
    "report": "print a stored run",
    "compare": "what changed between two runs or releases",
    "accept": "make a run's results the ones that later runs must match",
    "history": "trends and change points over many runs",
    "explain": "find the cause of a failing job",
    "doctor": "what this machine can run, and how to fix what it cannot",
    "clean": "remove dlm's leftovers",
    "schema": "print the JSON Schema of models.yaml",
    "completion": "print a completion script for a shell",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from runner.support.secrets import masked

        super().error(masked(message))


def build_parser(loaded: list[str]) -> argparse.ArgumentParser:
    """The parser, with the options of the `loaded` commands."""
    parser = _Parser(
        prog="dlm",
        description="Run models in containers pinned to their own GPUs, and report accuracy, latency and pass or fail.",
        epilog="Exit status: 0 all is well, 1 a job went wrong or regressed, 2 bad usage or suite, "
        "3 this machine cannot run it, 4 something is undecided.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dlm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if name in loaded:
            module = importlib.import_module(f"runner.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main, parser=command)
    return parser


def main(argv: list[str] | None = None) -> int:
    owns_process = argv is None
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] in ([], ["-h"], ["--help"], ["--version"]):
        build_parser([]).parse_args(argv[:1] or ["--help"])

    from runner.cli import surroundings

    if owns_process:
        surroundings.prepare_process()

    from runner.errors import DlmError, ExitStatus, Interrupted, refusing_broken_names
    from runner.support import progress, secrets, stopping

    secrets.watch_environment()
    for value in _typed_secrets(argv):
        secrets.hide(value)
    stopping.catch_signals()
    surroundings.prepare_output()
    status: int = ExitStatus.FAILED
    try:
        with refusing_broken_names():
            options = _parse_without_collecting(argv) if owns_process else _parse(argv)
            status = options.main(options)
        sys.stdout.flush()
    except Interrupted:
        pass
    except BrokenPipeError:  # `dlm list | head`
        surroundings.discard_output()
        status = 141
    except (DlmError, OSError) as error:
        if os.environ.get("DLM_TRACEBACK"):
            raise
        progress.say(f"dlm: error: {error}")
        status = error.exit_status if isinstance(error, DlmError) else ExitStatus.FAILED
        try:
            sys.stdout.flush()
        except OSError:
            surroundings.discard_output()
    received = stopping.received_signal()
    return int(status) if received is None else 128 + received


def _typed_secrets(argv: list[str]) -> list[str]:
    """Find the values of `--secret` before the options are parsed, since an error about another may quote one."""
    typed = [word for before, word in itertools.pairwise(argv) if before == "--secret"]
    typed += [word.removeprefix("--secret=") for word in argv if word.startswith("--secret=")]
    return [value for text in typed if (value := text.partition("=")[2])]


def _parse_without_collecting(argv: list[str]) -> argparse.Namespace:
    """Parsing imports the command. Modules live to the end, so Python's collector need never search them."""
    gc.disable()
    try:
        return _parse(argv)
    finally:
        gc.freeze()
        gc.enable()


def _parse(argv: list[str]) -> argparse.Namespace:
    from runner.cli.mad_hints import mad_option_hint, refuse_mad_command
    from runner.errors import UsageError, did_you_mean, suggest

    refuse_mad_command(argv)
    if argv[0] not in COMMANDS:
        raise UsageError(f"there is no command '{argv[0]}'", suggest(argv[0], COMMANDS, most_listed=len(COMMANDS)))
    # Before Python 3.13, argparse makes an empty list of such a value.
    for option, _, value in (word.partition("=") for word in argv):
        if option.startswith("-") and value == "--":
            raise UsageError(f"{option} cannot have the value '--'", f"See `dlm {argv[0]} --help`.")
    options, unknown = build_parser(argv[:1]).parse_known_args(argv)
    if unknown:
        word = unknown[0].partition("=")[0]
        hint = did_you_mean(word, options.parser._option_string_actions) if word.startswith("-") else ""
        remedy = mad_option_hint(argv[0], word) or hint or f"See `dlm {argv[0]} --help`."
        raise UsageError(f"`dlm {argv[0]}` does not take '{word}'", remedy)
    options.argv = ("dlm", *argv)
    return options
