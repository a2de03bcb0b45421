"""Take in the secrets that a request and its suite give, and keep their values out of what is stored."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from runner.errors import UsageError
from runner.specs.mad import SECRET_MARK
from runner.specs.request import Assignments, ReleaseOptions, RunRequest
from runner.suite.contents import Suite
from runner.suite.document import Node
from runner.suite.value_types import variable_name
from runner.support import secrets
from runner.support.secret_references import concealed, rewritten, watch_within
from runner.support.text import encodable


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

    secrets.watch_environment(names)
    watch_within({secrets.OF_OPTIONS: options})
    if suite:
        watch_within({entry.name: (entry.job, entry.matrix) for entry in suite.entries})
        watch_within({f"release-{name}": release for name, release in suite.releases.items()})
        watch_within({"suite": (suite.toggles, suite.cluster)})
    return names


def secret_names(options: ReleaseOptions) -> tuple[str, ...]:
    """The names that `--secret` marks, with or without a value."""
    return tuple(text.partition("=")[0] for text in options.secret)


def without_secrets(request: RunRequest) -> RunRequest:
    """The request as a plan may store it."""

    def by_name_alone(variables: Assignments) -> Assignments:
        return tuple((name, secrets.MASK if secrets.is_provided(name, value) else value) for name, value in variables)

    options = request.releases
    names_only = replace(
        options,
        secret=secret_names(options),
        env=by_name_alone(options.env),
        build_arg=by_name_alone(options.build_arg),
    )
    stored = concealed(replace(request, releases=names_only))
    stored = replace(stored, mad=rewritten(stored.mad, secrets.masked))  # a short one, which has no reference there
    return rewritten(stored, lambda text: encodable(secrets.masked_passwords(text)))


def _refuse_stored_values(names: set[str], suite: Suite) -> None:
    for release in suite.releases.values():
        for name in (*release.args, *release.env):
            if name in names:
                cause = f"--secret {name}: the suite's release {release.name} holds its value, and each run stores that"
                raise UsageError(cause, "Name it in that release's secret_args, or remove it there.")
