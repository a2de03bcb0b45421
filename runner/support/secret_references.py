"""Take secrets out of a plan so that they can be put back: `https://ci:***{HF_TOKEN}@host`."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, TypeVar, get_args
from urllib.parse import quote

import msgspec

from runner.errors import SetupError, UsageError
from runner.support import secrets
from runner.support.credentials import CREDENTIAL_NAME, is_credential

_Value = TypeVar("_Value")

REFERENCE = re.compile(r"\*\*\*\{(?P<label>\$?[^\s{}|]+)(?:\|(?P<quoting>url|json))?\}")
_QUOTINGS: dict[str, Callable[[str], str]] = {
    "url": lambda text: quote(os.fsencode(text), safe=""),
    "json": lambda text: json.dumps(text)[1:-1],
}
_UNNAMED = "?"
_ASSIGNMENT = re.compile(r"""(?<![\w$])([A-Za-z_][\w-]{0,100})=["']?([^\s"'&;,]+)""")
_WHOLE_ASSIGNMENT = re.compile(r"""-{0,2}([A-Za-z_][\w-]{0,100})=([^\s"']+)""")
_SIGNS_OF_CREDENTIALS = (b"token", b"passw", b"_key", b"-key", b"secret", b"://")
# The fields that pass text on to a job. A short secret is looked for only here, and so is an address's password.
_CARRIERS = {
    *("env", "wrapper", "wrap", "args", "build_arg", "pip", "variant", "settings", "toggles"),
    *("label", "sbatch", "additional_context"),
}
# A job's id names its folder, and has no secret to begin with.
_LEFT_ALONE = frozenset(("id",))


def watch_within(specs: Mapping[str, object]) -> None:
    """Find the credentials that specs give: as a variable, as `NAME=VALUE` in a text, or in an address.

    Each spec comes under the name of its owner, which tells two values of one variable apart.
    """
    for owner, spec in specs.items():
        if _may_hold(spec, _has_sign_of_credential):
            for name, text in _variables_in(spec):
                secrets.watch(name, text, owner)
            _changed(spec, partial(_watch_address, owner=owner), is_carried=True)


def credentials_in(data: object) -> list[str]:
    """List the credentials that `watch_within` would find in plain data, and remember none."""
    found = [text for name, text in _variables_in(data) if is_credential(name, text)]

    def look_at(text: str) -> str:
        found.extend(value for name, value in _variables_in(text) if is_credential(name, value))
        passwords = (login["password"] for login in secrets.LOGIN_IN_ADDRESS.finditer(text))
        found.extend(password for password in passwords if len(password) in secrets.LONG)
        return text

    rewritten(data, look_at)  # which visits the keys too
    return found


def _has_sign_of_credential(content: bytes) -> bool:
    # Every job has these two fields.
    text = content.replace(b'"secrets":[', b"").replace(b'"secret_args":[', b"").lower()
    return any(sign in text for sign in _SIGNS_OF_CREDENTIALS)


def _watch_address(text: str, is_carried: bool, owner: str) -> str:
    if is_carried:
        secrets.watch_address(text, owner)
    return text


def concealed(value: _Value) -> _Value:
    """Return a spec with a reference in place of each secret in its texts."""
    signs = [b"://", *(msgspec.json.encode(text)[1:-1] for text in _encodable(secrets.hidden_texts(range(1 << 62))))]
    return _with_references(value) if _may_hold(value, lambda content: any(map(content.__contains__, signs))) else value


def revealed(value: _Value) -> _Value:
    """Return a spec with the secrets that its references stand for. Raises `UsageError` for one that has no value."""

    def reveal(text: str, is_carried: bool) -> str:
        if is_carried:
            try:
                text = secrets.with_password(text)
            except SetupError as error:
                raise UsageError(error.cause, error.remedy) from error
        return REFERENCE.sub(_value_of, text)

    return _changed(value, reveal, is_carried=False) if has_references(value) else value


def rewritten(value: _Value, change: Callable[[str], str]) -> _Value:
    """Return a spec with a change to each of its free texts."""
    return _changed(value, lambda text, _: change(text), is_carried=False)


def has_references(value: object) -> bool:
    return _may_hold(value, lambda content: b"***{" in content or b":***@" in content)


def _value_of(reference: re.Match[str]) -> str:
    label = reference["label"]
    if label == _UNNAMED:
        raise UsageError("a part of a secret stood in the run's options, and is not stored", "Start a new run.")
    if (value := secrets.value_of_label(label)) is None:
        name = label.removeprefix("$").partition(".")[0]
        remedy = "Give the option that held it again, or put it back in the suite."
        if "." not in label:
            remedy = f"Set {name} in dlm's environment, or give the option that held it again."
        raise UsageError(f"the secret {name} has no value, and a run does not store it", remedy)
    return _QUOTINGS[reference["quoting"]](value) if reference["quoting"] else value


def _with_references(value: _Value) -> _Value:
    named = {text: label for text, label in secrets.labels().items() if text.strip()}
    labels = dict.fromkeys(secrets.hidden_texts(secrets.LONG), _UNNAMED)
    for quoting, quoted in _QUOTINGS.items():
        labels |= {quoted(text): f"{label}|{quoting}" for text, label in named.items()}
    labels |= named
    patterns = {
        True: _any_of(list(labels)),
        False: _any_of([text for text in labels if len(text) in secrets.LONG]),
    }

    def reference_for(found: re.Match[str]) -> str:
        return found[0] if found["label"] else f"{secrets.MASK}{{{labels[found[0]]}}}"

    def conceal(text: str, is_carried: bool) -> str:
        text = patterns[is_carried].sub(reference_for, text)
        return secrets.without_password(text) if is_carried else text

    return _changed(value, conceal, is_carried=False)


def _any_of(texts: list[str]) -> re.Pattern[str]:
    """References come first, so that a text can be concealed twice."""
    return re.compile("|".join([REFERENCE.pattern, *map(re.escape, sorted(texts, key=len, reverse=True))]))


def _changed(value: _Value, change: Callable[[str, bool], str], *, is_carried: bool) -> _Value:
    """Apply a change to every free text, so that a new key or option cannot be forgotten."""
    result: Any = value
    if isinstance(value, str):
        result = change(value, is_carried)
    elif isinstance(value, tuple | list):
        result = type(value)(_changed(item, change, is_carried=is_carried) for item in value)
    elif isinstance(value, dict):
        result = {
            _changed(key, change, is_carried=False): _changed(item, change, is_carried=is_carried)
            for key, item in value.items()
        }
    elif isinstance(value, msgspec.Struct):
        fields = {
            name: _changed(getattr(value, name), change, is_carried=name in _CARRIERS)
            for name in _free_fields(type(value))
        }
        result = msgspec.structs.replace(value, **fields)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        result = dataclasses.replace(value, **_changed(vars(value), change, is_carried=False))
    return result  # type: ignore[no-any-return]


@cache
def _free_fields(spec: type[msgspec.Struct]) -> tuple[str, ...]:
    """Leave out the closed choices, such as the executor. A reference in one would make the plan unreadable."""

    def is_closed(kind: object) -> bool:
        parts = get_args(kind)
        return (
            isinstance(kind, str)
            or kind in (int, float, bool, type(None))
            or bool(parts and all(map(is_closed, parts)))
        )

    fields = msgspec.structs.fields(spec)
    return tuple(field.name for field in fields if field.name not in _LEFT_ALONE and not is_closed(field.type))


def _variables_in(value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        if "=" in value:
            whole = _WHOLE_ASSIGNMENT.fullmatch(value)
            found = [whole.groups()] if whole else []
            if not (whole and CREDENTIAL_NAME.fullmatch(whole[1].replace("-", "_"))):
                found = _ASSIGNMENT.findall(value.replace("=", "= ", 1) if whole else value)
            yield from ((name.replace("-", "_"), text) for name, text in found)
    elif isinstance(value, msgspec.Struct):
        for name in _free_fields(type(value)):
            member = getattr(value, name)
            if name in ("env", "build_arg", "settings") and isinstance(member, tuple):
                yield from member
            yield from _variables_in(member)
    elif isinstance(value, dict):
        for name, item in value.items():
            texts = item if isinstance(item, tuple) else (item,)  # a matrix has several
            yield from ((name, text) for text in texts if isinstance(name, str) and isinstance(text, str))
            yield from _variables_in(item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _variables_in(item)


def _may_hold(value: object, is_in: Callable[[bytes], bool]) -> bool:
    """Ask a spec's JSON, which is many times faster than going through its fields."""
    try:
        return is_in(msgspec.json.encode(value))
    except (UnicodeEncodeError, TypeError):
        return True


def _encodable(texts: list[str]) -> list[str]:
    return [text for text in texts if text == text.encode(errors="replace").decode()]
