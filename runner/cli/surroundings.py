"""Make the process fit to run dlm, however it was started."""

from __future__ import annotations

import io
import os
import sys

_OUTPUT_ENCODING = "dlm_output_encoding"


def prepare_process() -> None:
    """Call it before anything opens a file, which would take the number of a closed standard stream."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", errors="replace", closefd=False))
    # Under ASCII, no path or variable with another character could be passed on. Python's own cure for such a locale
    # is its UTF-8 mode (PEP 540), which can only be chosen at its start.
    if _OUTPUT_ENCODING in sys._xoptions:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=sys._xoptions[_OUTPUT_ENCODING])
    elif sys.getfilesystemencoding() == "ascii":
        options = ["-X", "utf8", "-X", f"{_OUTPUT_ENCODING}={sys.stdout.encoding}"]
        os.execve(sys.executable, [sys.executable, *options, *sys.orig_argv[1:]], {**os.environ, "PYTHONUTF8": "1"})


def prepare_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the locale cannot show
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_output() -> None:
    """Keep Python from failing once more at its exit, on what could not be written."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
