"""Name the node, operator, domain or unranked tensor behind an engine's refusal of a model."""

from __future__ import annotations

import re

from runner.accuracy.model_info import ModelInfo, Operator

_UNRANKED = re.compile(r"not ranked|unranked", re.IGNORECASE)
_NAMES_A_NODE = re.compile(r"node with name '[^']|[Nn]ode ?\([^):]|(Name|node):'[^']")
# Operators that are also words of a message, as in "Shape mismatch" and "Not a valid model".
_WORDS = frozenset({"Shape", "Size", "Not", "If", "Range", "Constant", "Identity", "Where", "Optional", "And", "Or"})
_MAX_NAMED = 3
# ONNX's domains, and those that onnxruntime has built in. An operator of any other comes from a library.
_BUILT_IN_DOMAIN = re.compile(r"|ai\.onnx\.(ml|training|preview.*)|com\.microsoft(\.nchwc)?|com\.ms\.internal\.nhwc")


def with_culprit(message: str, info: ModelInfo) -> str:
    """An engine's message, with what the graph adds to it."""
    told = _with_nodes(message, info)
    custom = [operator for operator in info.operators if not _BUILT_IN_DOMAIN.fullmatch(operator.domain)]
    if not any(operator.type in told or operator.domain in told for operator in custom):
        return told
    if info.custom_ops:
        libraries = ", ".join(info.custom_ops)
        return f"{told}. Only the engine ort loads operator libraries, and one of them must have it; given: {libraries}"
    return f"{told}. If an onnxruntime library has it, give --custom-ops LIBRARY; in a suite, `custom_ops`"


def _with_nodes(message: str, info: ModelInfo) -> str:
    named = [operator for operator in info.operators if _is_named(operator.type, message)]
    foreign = [operator for operator in info.operators if operator.domain not in ("", "ai.onnx.ml")]
    if _UNRANKED.search(message) and (unranked := _unranked(info, foreign)):
        return f"{message}; {unranked}"
    if named and _NAMES_A_NODE.search(message):  # the first node of that kind may be another one
        domains = sorted({operator.domain or "ai.onnx" for operator in named})
        return f"{message} (domain {', '.join(domains)})"
    blamed = named or [operator for operator in info.operators if operator.domain and operator.domain in message]
    if blamed:
        return f"{message}, at {_listed([operator for operator in blamed if operator.domain] or blamed)}"
    return f"{message}; outside standard ONNX, the model has {_listed(foreign)}" if foreign else message


def _is_named(operator: str, message: str) -> bool:
    if operator in _WORDS:
        return bool(re.search(rf"(operator:? |onnx\.|\(){operator}\b|\b{operator}(\(|\)| node| op\b)", message))
    return bool(operator and re.search(rf"\b{re.escape(operator)}\b", message))


def _unranked(info: ModelInfo, foreign: list[Operator]) -> str:
    if shapeless := [port for port in info.inputs if port.dims is None]:
        return f"the input '{shapeless[0].name}' has no rank"
    if unranked := [operator for operator in foreign if not operator.has_rank]:
        return f"the tensor '{unranked[0].output}' has no rank, since it comes from {_listed(unranked[:1])}"
    return ""


def _listed(operators: list[Operator]) -> str:
    more = f", and {len(operators) - _MAX_NAMED} more operators" if len(operators) > _MAX_NAMED else ""
    return ", ".join(map(_described, operators[:_MAX_NAMED])) + more


def _described(operator: Operator) -> str:
    node = f"node '{operator.node}'" if operator.node else f"the node that makes '{operator.output}'"
    others = f"; the first of {operator.count:,} such nodes" if operator.count > 1 else ""
    return f"{node} ({operator.type}, domain {operator.domain or 'ai.onnx'}{others})"
