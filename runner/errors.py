"""The errors that dlm reports without a traceback, and their exit statuses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    MACHINE = 3
    INCONCLUSIVE = 4


class DlmError(Exception):
    """Something that the user can fix: a cause, and the next step."""

    exit_status = ExitStatus.FAILED

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}" if self.remedy else self.cause

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it without its constructor, whose arguments differ by class, so that it can leave a process pool."""
        return _unpickled, (type(self), self.args), vars(self)


def _unpickled(error_class: type[DlmError], args: tuple[object, ...]) -> DlmError:
    return error_class.__new__(error_class, *args)


class UsageError(DlmError):
    """A bad option, file or selection. Nothing ran."""

    exit_status = ExitStatus.USAGE


class SuiteError(UsageError):
    """A fault at a known place in a suite."""

    def __init__(self, cause: str, remedy: str = "", *, file: str, line: int | None = None, key: str = "") -> None:
        place = file if line is None else f"{file}:{line}"
        super().__init__(": ".join(part for part in (place, key, cause) if part), remedy)
        self.fault = cause
        """The cause without its place."""
        self.file = file
        self.line = line
        self.key = key


class MachineError(DlmError):
    """This machine cannot run the request. Nothing ran."""

    exit_status = ExitStatus.MACHINE


class SetupError(DlmError):
    """An image, download or input that some jobs need is not available. They get `error` rows, and the run goes on."""

    def __init__(self, cause: str, remedy: str = "", *, log: str = "") -> None:
        super().__init__(cause, remedy)
        self.log = log
        """The output of the step that failed. It becomes the log of those jobs."""


class Interrupted(Exception):
    """dlm got a signal and is stopping."""


@contextmanager
def refusing_broken_names() -> Iterator[None]:
    """Make a `UsageError` of a name that cannot be stored or passed on, such as that of a Latin-1 folder."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise broken_name(error) from error


def broken_name(error: UnicodeEncodeError) -> UsageError:
    shown = ascii(error.object[max(0, error.start - 100) : error.end + 100])
    if error.encoding.startswith("utf"):
        return UsageError(f"{shown} is not valid UTF-8", "Rename or retype it.")
    return UsageError(f"the locale's encoding, {error.encoding}, cannot hold {shown}", "Set PYTHONUTF8=1.")


def require_utf8(*paths: object) -> None:
    """Raise `UsageError` for a path that an engine, or the JSON of a container's request, could not take."""
    with refusing_broken_names():
        for path in paths:
            str(path).encode()


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A question that offers the choice nearest to a mistyped word, or an empty text where none is near."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def suggest(word: str, choices: Iterable[str], *, most_listed: int = 12) -> str:
    """A remedy for a mistyped word: the nearest choice, else the choices."""
    known = sorted(set(choices))
    if not known:
        return ""
    more = f" and {len(known) - most_listed} more" if len(known) > most_listed else ""
    return did_you_mean(word, known) or f"Choose from {', '.join(known[:most_listed])}{more}."
