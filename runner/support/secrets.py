"""Values that a job needs and that no log, record or dry run may show."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from runner.errors import SetupError

MASK = "***"
LOGIN_IN_ADDRESS = re.compile(r"""(?<=://)(?P<user>[^/\s:]*):(?P<password>[^/\s@]+(?:@[^/\s@"',;?#]*)*)@""")
"""The `user:password@` of an address, wherever it stands in a text. People leave an `@` unquoted in either part."""

_values: dict[str, str] = {}
_hidden: set[str] = set()


@contextmanager
def scope() -> Iterator[None]:
    """On exit, forget the secrets that were provided or hidden inside, and put back those from before."""
    values, hidden = dict(_values), set(_hidden)
    try:
        yield
    finally:
        _values.clear()
        _values.update(values)
        _hidden.intersection_update(hidden)


def provide(name: str, value: str) -> None:
    """Hold a secret's value for this process. The plan stores only its name."""
    if value != MASK:  # which is what a stored command gives again
        _values[name] = value
        hide(value)


def hide(value: str) -> None:
    """Mask this text from now on. Logs are masked line by line, so each of its lines counts."""
    lines = [line.strip() for line in value.splitlines() if line.strip()]
    for line in lines:
        _hidden.add(line)
        _hidden.add(json.dumps(line)[1:-1])  # as it stands in a JSON string


def without_password(address: str) -> str:
    """Mask an address's password, so that a plan may store it. `with_password` gives it back."""
    shown = _with_masked_passwords(address)
    if shown != address:
        _values[shown] = address
    return shown


def without_login(address: str) -> str:
    """Remove all that stands before the host of one address: a user and a password, or a token."""
    scheme, separator, rest = address.partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + separator + authority.rpartition("@")[2] + slash + path


def lacks_password(text: str) -> bool:
    """Tell whether a text holds an address from `without_password`."""
    return f":{MASK}@" in text


def with_password(address: str) -> str:
    if lacks_password(address) and address not in _values:
        raise SetupError(f"the password of {address} is not stored with the run", "Start a run from the suite.")
    return _values.get(address, address)


def is_known(name: str) -> bool:
    return name in _values or name in os.environ


def value_of(name: str) -> str:
    if not is_known(name):
        raise SetupError(f"the secret {name} has no value", f"Set {name} in dlm's environment.")
    if name not in _values:
        provide(name, os.environ[name])
    return _values[name]


def longest_bytes() -> int:
    return max((len(os.fsencode(value)) for value in tuple(_hidden)), default=0)


def masked(text: str) -> str:
    """Mask the secrets in a text, and the password of any address in it."""
    for value in _longest_first():
        text = text.replace(value, MASK)
    return _with_masked_passwords(text)


def _with_masked_passwords(text: str) -> str:
    return LOGIN_IN_ADDRESS.sub(rf"\g<user>:{MASK}@", text) if "://" in text else text


def without_masked(assignments: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Leave out the stored names and values whose value is only a mask. It must now come from elsewhere."""
    return tuple((name, value) for name, value in assignments if value != MASK)


def masked_bytes(content: bytes, lengths: range) -> bytes:
    """Mask the secrets that have one of these lengths."""
    for value in _longest_first():
        if len(value) in lengths:
            content = content.replace(os.fsencode(value), MASK.encode())
    return content


def _longest_first() -> list[str]:
    return sorted(_hidden, key=len, reverse=True)
