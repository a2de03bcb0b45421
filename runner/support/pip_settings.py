"""The settings that `pip install` has in dlm's own environment.

Asking pip takes a third as long as a whole installation by uv, and pip has no library interface. So this follows
https://pip.pypa.io/en/stable/topics/configuration/, and a test holds it to what pip says.
"""

from __future__ import annotations

import configparser
import locale
import os
import sys
from pathlib import Path

from runner.errors import SetupError

# These would make pip see another environment's packages, or install somewhere else.
_MISLEADING_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_VARIABLES = ":env:"
_OTHER_NAMES = {"default-timeout": "timeout", "pypi-url": "index-url"}
# pip adds these up over the sections. Any other setting replaces the one before.
_CUMULATIVE = ("only-binary", "no-binary", "all-releases", "only-final")


def pip_settings() -> dict[str, str]:
    """Map the long name of each option that is set to its text. Raises `SetupError`."""
    found: dict[tuple[str, str], str] = {}
    for path in _files():
        found.update(_read(path))
    for name, value in os.environ.items():
        if name.startswith("PIP_") and name not in ("PIP_CONFIG_FILE", "PIP_VERSION", "PIP_HELP"):
            found[_VARIABLES, _normalized(name.removeprefix("PIP_"))] = value

    settings: dict[str, str] = {}
    for wanted in ("global", "install", _VARIABLES):
        for (section, name), value in found.items():
            if section != wanted or not value or _variable(name) in _MISLEADING_VARIABLES:
                continue
            if name in _CUMULATIVE and name in settings:
                value = f"{settings[name]},{value}"
            settings[_OTHER_NAMES.get(name, name)] = value
    return settings


def pip_env() -> dict[str, str]:
    """Return the variables with which pip has these settings, whichever environment it installs into."""
    env = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
    if not Path(sys.prefix, "pip.conf").is_file():
        return env
    # pip would look for that file in the new environment, and naming it in PIP_CONFIG_FILE would hide the user's.
    others = {name: value for name, value in env.items() if not name.startswith("PIP_")}
    settings = {_variable(name): value for name, value in pip_settings().items()}
    return {**others, **settings, "PIP_CONFIG_FILE": os.devnull}


def _files() -> list[str]:
    """List pip's configuration files. A later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = os.environ.get("XDG_CONFIG_DIRS", "").strip() or "/etc/xdg"
    folders = [*(f"{folder}/pip" for folder in shared.split(os.pathsep)), "/etc"]
    if not os.path.exists(named):
        folders += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME', '').strip() or '~/.config'}/pip"]
    return [*(os.path.expanduser(f"{folder}/pip.conf") for folder in (*folders, sys.prefix)), named]


def _read(path: str) -> dict[tuple[str, str], str]:
    parser = configparser.RawConfigParser()
    encoding = locale.getpreferredencoding(False)
    try:
        parser.read(path, encoding=encoding)  # which skips a file that it cannot open, for pip too
    except UnicodeDecodeError:
        raise SetupError(f"pip cannot read {path}: it is not {encoding} text", f"Save it as {encoding}.") from None
    except configparser.Error as error:
        # The error's own text quotes the line, which may hold a token.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        remedy = "Start with `[global]`, write each setting once as `name = value`, and save no byte order mark."
        raise SetupError(f"pip cannot read line {line} of {path}", remedy) from None
    return {
        (section, _normalized(name)): value for section in parser.sections() for name, value in parser.items(section)
    }


def _normalized(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _variable(name: str) -> str:
    return f"PIP_{name.upper().replace('-', '_')}"
