"""Keep secrets out of the errors that a call raises. The command masks an error as it prints it; a program cannot."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from dlm._requests import plain
from runner.errors import DlmError
from runner.support import secrets
from runner.support.secret_references import credentials_in

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_NAME_AND_VALUE = re.compile(r"\s*([^=\s]*)[=\s]*(.*)", re.DOTALL)


def masks_errors(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mask the secrets of a call's arguments and of the environment in its errors.

    They are not given to `support.secrets`, whose tables belong to the run that another thread may have under way.
    """

    @functools.wraps(call)
    def masking_call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with errors_masked(lambda text: secrets.masked_values(text, _secrets_of(arguments, keywords))):
            return call(*arguments, **keywords)

    return masking_call


@contextmanager
def errors_masked(mask: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except (DlmError, OSError) as error:
        error.args = tuple(mask(part) if isinstance(part, str) else part for part in error.args)
        for name in (*vars(error), "strerror", "filename", "filename2"):
            if isinstance(text := getattr(error, name, None), str):
                setattr(error, name, mask(text))
        # A traceback prints the errors that led to this one too.
        earlier = error.__cause__ or error.__context__
        if earlier and mask(printed := "".join(traceback.format_exception(earlier))) != printed:
            error.__cause__ = error.__context__ = None
        raise


def _secrets_of(arguments: tuple[object, ...], keywords: Mapping[str, object]) -> list[str]:
    """Find the secrets in arguments that may have any form, since they may be the ones that were refused."""
    given = {name: plain(value) for name, value in keywords.items()}
    found = credentials_in([plain(arguments), given, dict(os.environ)])
    for name, value in _declared(given.get("secrets")):
        found.append(value)
        for variables in (dict(os.environ), given.get("env"), given.get("build_args")):
            if isinstance(variables, dict) and name in variables:
                found.append(str(variables[name]))
    return found


def _declared(given: object) -> Iterator[tuple[str, str]]:
    """Yield each name under `secrets` with the value beside it, which may be empty."""
    if isinstance(given, str):
        for text in (given, *given.split(",")):
            if parts := _NAME_AND_VALUE.fullmatch(text):
                yield parts[1], parts[2]
    elif isinstance(given, dict):
        for name, value in given.items():
            yield from _declared(name)
            yield name, "" if value is None else str(value)
    elif isinstance(given, list):
        for item in given:
            yield from _declared(item)
