"""Tell the error at the root of a message from the operator and the place that it is reported for."""

from __future__ import annotations

import re
from dataclasses import dataclass

_OPERATOR = r"(?P<operator>[A-Z][A-Za-z0-9]*)"
# onnxruntime wraps a kernel's error once for each graph that the node is nested in (sequential_executor.cc).
_WRAPPER = re.compile(
    r"Non-zero status code returned while running (?P<operator>[\w.]{1,200}) node\. "
    r"Name:'[^\n]{0,300}?' Status Message: ?"
)
# Its tests print the error after GoogleTest's own lines about the check that failed (base_tester.cc).
_PREAMBLE = re.compile(r"(?:Run|Initialize) failed but expected success: ?")
# MIOpen names the source of the kernel that it could not build, and each operator has its own.
_KERNEL_FILE = re.compile(r"\bMIOpen\w+\.(?:cl|cpp|s)\b|(?<=Source: )\S+")
_MENTIONS = (
    re.compile(rf"\b{_OPERATOR}(?:\(\d+\))? node(?: with name '[^'\n]*')?"),
    re.compile(r"\b(?:[Oo]perator|[Oo]p[ _]?[Tt]ype|[Oo]p)[ :=]{1,3}['\"]?" + _OPERATOR + r"\b['\"]?"),
)
_ORDINARY_WORDS = {"A", "An", "The", "This", "No", "Each", "Every", "Invalid", "Unknown", "Unsupported", "Missing"}
_NODE_NAME = re.compile(r"\b(?:[Nn]ode|[Nn]ame)[ :=]{0,2}(?:'[^'\n]*'|\([^)\n]*\))")
# It ends a failed library call with the machine, its own source line and the call's text (rocm_call.cc, cuda_call.cc).
_CALL_SITE = re.compile(r" ?; GPU=-?\d+ ;[^\n]*")
_LONGEST_MESSAGE = 20_000


@dataclass(frozen=True)
class RootError:
    text: str
    """The error in the message's own words."""
    key: str
    """The same without the names of operators and nodes."""
    operator: str = ""


def root_error(message: str) -> RootError:
    text, operator = message[:_LONGEST_MESSAGE], ""
    if wrappers := list(_WRAPPER.finditer(text)):
        text, operator = text[wrappers[-1].end() :], wrappers[-1]["operator"]
    elif preamble := _PREAMBLE.search(text):
        text = text[preamble.end() :]
    text = _CALL_SITE.sub("", text)
    key = _KERNEL_FILE.sub("a kernel", text)
    for pattern in _MENTIONS:
        for mention in pattern.finditer(text):
            if mention["operator"] not in _ORDINARY_WORDS:
                operator = operator or mention["operator"]
                key = key.replace(mention[0], "an operator")
    return RootError(text, _NODE_NAME.sub("a node", key) if operator else key, operator)
