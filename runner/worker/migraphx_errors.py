"""Find the cause of a MIGraphX failure in the log.

Its C API writes that only to standard error: https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/api/api.cpp#L79
"""

from __future__ import annotations

import re
from dataclasses import dataclass

# Before ROCm 7.1, the line does not name the function.
_START = re.compile(r"MIGraphX Error: |migraphx_(\w+): Error: |\[ERROR\] (?:\[[^\]]*\] )?")
_SOURCE_PLACE = re.compile(r"\S+\.[ch]pp:\d+: (operator\(\)|\S+): ")
# onnxruntime's own lines start with a colour or a date.
_OTHER_LOG_LINE = re.compile(r"^(\x1b\[|\d{4}-\d\d-\d\d )", re.MULTILINE)


@dataclass(frozen=True)
class MigraphxError:
    message: str
    function: str = ""
    """Such as `program_compile`."""


def errors_in(log: str) -> list[MigraphxError]:
    starts = list(_START.finditer(log))
    ends = [*(start.start() for start in starts[1:]), len(log)]
    errors = []
    for start, end in zip(starts, ends):
        text = _OTHER_LOG_LINE.split(log[start.end() : end])[0]
        errors.append(MigraphxError(_SOURCE_PLACE.sub("", text).strip(), start[1] or ""))
    return errors
