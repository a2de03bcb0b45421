"""What to use in place of the commands and options of madengine that dlm does not have."""

from __future__ import annotations

from collections.abc import Sequence

from runner.errors import UsageError

_COMMANDS = {
    ("database",): "Use `dlm report -o report.json`, and load that file.",
    ("discover",): "Use `dlm list`.",
    ("report", "to-email"): "Use `dlm report -o report.html`, and send that file.",
    ("report", "to-html"): "Use `dlm report -o report.html`. `dlm history import` makes runs of a perf.csv.",
}
_OPTIONS = {
    "--use-image": "Use --image.",
    "--batch-manifest": "Select the models with --tags.",
    "--target-archs": "Use --build-arg MAD_SYSTEM_GPU_ARCHITECTURE=ARCH.",
    "--build-on-compute": "Leave it out: each node builds what it lacks.",
}


def refuse_mad_command(argv: Sequence[str]) -> None:
    for words, remedy in _COMMANDS.items():
        if tuple(argv[: len(words)]) == words:
            raise UsageError(f"dlm does not have madengine's command `{' '.join(words)}`", remedy)


def mad_option_hint(command: str, option: str) -> str:
    """Return the remedy for an option of madengine, or an empty text for any other."""
    return _OPTIONS.get(option, "") if command in ("run", "build") else ""
