"""Values that a job needs and that no log, record or report may show."""

from __future__ import annotations

import html
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import AnyStr
from urllib.parse import quote, quote_plus

from runner.errors import SetupError
from runner.support.credentials import is_credential

MASK = "***"
LOGIN_IN_ADDRESS = re.compile(r"""(?<=://)(?P<user>[^/\s:]*):(?P<password>[^/\s@]+(?:@[^/\s@"',;?#]*)*)@(?!sha256:)""")
"""The `user:password@` of an address, wherever it stands in a text. People leave an `@` unquoted in either part."""

# A shorter secret, such as a port or a PIN, may be part of a number or a name by chance.
LONG = range(8, sys.maxsize)
SHORT = range(LONG.start)
_LONGEST_CHANCE_NUMBER = 11
_SHORTEST_START = 4

OF_OPTIONS = "options"
"""The owner of a credential that the request gives."""

_hidden: set[str] = set()
_values: dict[str, str] = {}
"""The values of the declared secrets, by name."""
_addresses: dict[str, str] = {}
"""Each text with a password in an address, by its masked form."""
_watched: dict[str, str] = {}
"""The other credentials that the request or the suite gives, by `NAME.owner`."""
_logins: dict[str, str] = {}
"""For each masked text with an address in it, the owner and the text that it first stood for."""
_inherited: dict[str, str] = {}
"""The secrets in dlm's environment, by name."""
_TABLES = (_values, _addresses, _watched, _logins, _inherited)


@contextmanager
def scope() -> Iterator[None]:
    """On exit, forget the secrets that were provided or hidden inside, and put back those from before."""
    tables = [(table, dict(table)) for table in _TABLES]
    hidden = set(_hidden)
    try:
        yield
    finally:
        for table, before in tables:
            table.clear()
            table.update(before)
        _hidden.intersection_update(hidden)


def provide(name: str, value: str) -> None:
    """Hold a secret's value for this process. The plan stores only its name."""
    if value != MASK:  # which is what a stored command gives again
        _values[name] = value
        hide(value)


def is_provided(name: str, value: str) -> bool:
    return _values.get(name) == value


def watch(name: str, value: str, owner: str = OF_OPTIONS) -> None:
    """Mask a variable's value from now on, if it is plainly a credential. That passes it to no job."""
    if is_credential(name, value) and not is_provided(name, value):
        _watch(name, value, owner)


def watch_address(text: str, owner: str) -> None:
    """Remember the passwords in a text. Where two texts differ in nothing else, each password needs a label."""
    shown, entry = without_password(text), f"{owner}\0{text}"
    if shown == text or _logins.setdefault(shown, entry).endswith(f"\0{text}"):
        return
    for its_owner, _, its_text in (one.partition("\0") for one in (_logins[shown], entry)):
        for login in LOGIN_IN_ADDRESS.finditer(its_text):
            _watch("ADDRESS_PASSWORD", login["password"], its_owner)


def _watch(name: str, value: str, owner: str) -> None:
    label = first = f"{name}.{re.sub(r'[^A-Za-z0-9_-]', '_', owner)}"
    count = 1
    while _watched.setdefault(label, value) != value:
        count += 1
        label = f"{first}.{count}"
    hide(value)


def watch_environment(declared: Iterable[str] = ()) -> None:
    """Mask the credentials in dlm's environment and the variables of these names, which a job on the host inherits."""
    declared = set(declared)
    for name, value in os.environ.items():
        if name in declared or is_credential(name, value):
            _inherited[name] = value
            hide(value)


def labels() -> dict[str, str]:
    """Map each value that has a name to its label in a plan.

    Where a name has several values, the label says whose it is: `NAME.entry`, or `$NAME` for the environment's.
    """
    values: dict[str, set[str]] = {}
    for label, value in (*_inherited.items(), *_watched.items(), *_values.items()):
        values.setdefault(label.partition(".")[0], set()).add(value)
    found = {value: f"${name}" if len(values[name]) > 1 else name for name, value in _inherited.items()}
    for label, value in reversed(_watched.items()):
        name = label.partition(".")[0]
        found[value] = label if len(values[name]) > 1 else name
    return found | {value: name for name, value in _values.items()}


def value_of_label(label: str) -> str | None:
    """Return the value that a label stands for now, or None where there is none, or no telling which."""
    if label in _values or "." in label:
        return _values.get(label) or _watched.get(label)
    name = label.removeprefix("$")
    given = {value for its_label, value in _watched.items() if its_label.partition(".")[0] == label}
    if given or name not in os.environ:
        return given.pop() if len(given) == 1 else None
    watch_environment([name])
    return os.environ[name]


def hide(value: str) -> None:
    """Mask this text from now on. Logs are masked line by line, so each of its lines counts."""
    _hidden.update(_forms_of(value))


def _forms_of(value: str) -> Iterator[str]:
    lines = [line.strip() for line in value.splitlines() if line.strip()]
    if len(lines) > 1:  # the braces of a JSON key file are no secret
        lines = [line for line in lines if any(map(str.isalnum, line))]
    for line in lines:
        yield from (line, json.dumps(line)[1:-1])
        if len(line) in LONG:
            yield from _quoted_forms(line)


def _quoted_forms(text: str) -> Iterator[str]:
    """Yield a text as it stands in JSON, HTML, XML, CSV, an address, and a shell's trace."""
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield from (html.escape(text), html.escape(text, quote=False), text.replace('"', '""'))
    yield from (quote(os.fsencode(text), safe=""), quote_plus(os.fsencode(text)))
    yield from (text.replace("'", escaped) for escaped in ("'\\''", "'\"'\"'", "\\'"))


def hidden_texts(lengths: range) -> list[str]:
    return [text for text in tuple(_hidden) if len(text) in lengths]


def for_another_process() -> str:
    """Write down all that is known here, for `take_over` in a task of a cluster."""
    return json.dumps([*_TABLES, sorted(_hidden)])


def take_over(known: str) -> None:
    *tables, hidden = json.loads(known)
    for table, its_items in zip(_TABLES, tables, strict=True):
        table.update(its_items)
    _hidden.update(hidden)


def without_password(address: str) -> str:
    """Mask an address's password, so that a plan may store it. `with_password` gives it back."""
    shown = masked_passwords(address)
    if shown != address:
        _addresses[shown] = address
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
    if lacks_password(address) and address not in _addresses:
        remedy = "Give its option again, or start a run from the suite."
        raise SetupError(f"the password of {address} is not stored with the run", remedy)
    return _addresses.get(address, address)


def is_known(name: str) -> bool:
    return name in _values or name in os.environ


def value_of(name: str) -> str:
    if not is_known(name):
        raise SetupError(f"the secret {name} has no value", f"Set {name} in dlm's environment.")
    if name not in _values:
        provide(name, os.environ[name])
    return _values[name]


def masked(text: str) -> str:
    """Mask the secrets in a text, and the password of any address in it."""
    return masked_passwords(_covered(text, tuple(_hidden), MASK))


def masked_values(text: str, values: Iterable[str]) -> str:
    """Mask these values in a message, also where it shows only the start of one, as in `hf_abcdefgh...`."""
    forms = [form for value in values for form in _forms_of(value)]
    starts = (f"{form[:length]}..." for form in forms for length in range(_SHORTEST_START, min(len(form), len(text))))
    return masked_passwords(_covered(text, (*forms, *starts), MASK))


def masked_long(text: str) -> str:
    """Mask only what is no accident, in a text whose numbers and syntax must stay as they are."""
    wanted = [one for one in hidden_texts(LONG) if not one.isdigit() or len(one) > _LONGEST_CHANCE_NUMBER]
    return _covered(text, wanted, MASK)


def masked_bytes(content: bytes, lengths: range) -> bytes:
    """Mask the secrets that have one of these lengths."""
    return _covered(content, map(os.fsencode, hidden_texts(lengths)), MASK.encode())


def spans_of(text: AnyStr, wanted: Iterable[AnyStr]) -> list[tuple[int, int]]:
    """Find the stretches that these texts cover. Those that overlap are one stretch."""
    found = []
    for one in wanted:
        start = text.find(one)
        while start >= 0:
            found.append((start, start + len(one)))
            start = text.find(one, start + len(one))
    spans: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _covered(text: AnyStr, wanted: Iterable[AnyStr], mask: AnyStr) -> AnyStr:
    present = [one for one in wanted if one in text]
    if len(present) < 2:
        return text.replace(present[0], mask) if present else text
    kept: list[AnyStr] = []
    position = 0
    for start, end in spans_of(text, present):
        kept.append(text[position:start])
        position = end
    kept.append(text[position:])
    return mask.join(kept)


def masked_passwords(text: str) -> str:
    def masked_login(login: re.Match[str]) -> str:
        is_reference = login["password"].startswith(f"{MASK}{{") and login["password"].endswith("}")
        return login[0] if is_reference else f"{login['user']}:{MASK}@"

    return LOGIN_IN_ADDRESS.sub(masked_login, text) if "://" in text else text


def without_masked(assignments: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Leave out the stored names and values whose value is only a mask. It must now come from elsewhere."""
    return tuple((name, value) for name, value in assignments if value != MASK)
