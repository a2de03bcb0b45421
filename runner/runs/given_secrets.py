"""Take in the secrets that a request and its suite give, and keep their values out of what is stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from runner.errors import UsageError
from runner.specs.mad import SECRET_MARK
from runner.specs.request import ReleaseOptions, RunRequest
from runner.suite.contents import Suite
from runner.suite.document import Node
from runner.suite.value_types import variable_name
from runner.support import secrets
from runner.support.text import encodable

_Value = TypeVar("_Value")

# These are closed choices, or are in the plan's jobs anyway. A mask in one would make the plan unreadable.
_NEVER_MASKED = ("executor", "device", "rounds", "check")


def provide_secrets(options: ReleaseOptions, suite: Suite | None, also: Iterable[str] = ()) -> set[str]:
    """Hand the values to `support.secrets`, and return the names. The request's values win over the suite's."""
    names = {variable_name(name, Node.from_option("--secret", name)) for name in secret_names(options)}
    if suite:
        _refuse_stored_values(names, suite)
    names.update(also)
    names.update(name for name, _ in options.env if SECRET_MARK in name)

    values: dict[str, str] = {}
    if suite:
        names.update(name for entry in suite.entries for name in entry.job.secrets)
        names.update(name for release in suite.releases.values() for name in release.secret_args)
        values = {name: value for entry in suite.entries for name, value in entry.job.env.items() if name in names}
        values |= suite.secret_values
    typed = [tuple(text.split("=", 1)) for text in options.secret if "=" in text]
    for name, value in (*values.items(), *options.build_arg, *options.env, *typed):
        if name in names:
            secrets.provide(name, value)

    for name in filter(secrets.is_known, names):
        secrets.value_of(name)  # masks a value from dlm's environment before anything is printed
    return names


def secret_names(options: ReleaseOptions) -> tuple[str, ...]:
    """The names that `--secret` marks, with or without a value."""
    return tuple(text.partition("=")[0] for text in options.secret)


def without_secrets(request: RunRequest) -> RunRequest:
    """The request as a plan may store it."""
    names_only = replace(request.releases, secret=secret_names(request.releases))
    return _masked(replace(request, releases=names_only))


def _refuse_stored_values(names: set[str], suite: Suite) -> None:
    for release in suite.releases.values():
        for name in (*release.args, *release.env):
            if name in names:
                cause = f"--secret {name}: the suite's release {release.name} holds its value, and each run stores that"
                raise UsageError(cause, "Name it in that release's secret_args, or remove it there.")


def _masked(value: _Value) -> _Value:
    """Every text in it is masked, so that a new option cannot be forgotten."""
    changed: object = value
    if isinstance(value, str):
        changed = encodable(secrets.masked(value))
    elif isinstance(value, tuple):
        changed = tuple(_masked(item) for item in value)
    elif isinstance(value, Struct):
        fields = {name: _masked(item) for name, item in asdict(value).items() if name not in _NEVER_MASKED}
        changed = replace(value, **fields)
    return cast(_Value, changed)
