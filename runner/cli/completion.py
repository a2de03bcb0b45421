"""`dlm completion`: print a completion script for a shell."""

from __future__ import annotations

import argparse

from runner.cli.main import COMMANDS, build_parser
from runner.support import outlet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "tcsh"], help="the shell to complete for")
    parser.epilog = 'For bash, put this in ~/.bashrc: eval "$(dlm completion bash)"'


def main(options: argparse.Namespace) -> int:
    import shtab

    outlet.show(shtab.complete(build_parser(list(COMMANDS)), shell=options.shell))
    return 0
