"""Where a model's time goes, as a verdict stores it. Reports load this, so it imports nothing heavy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from runner.records import Verdict
from runner.specs.base import Frozen

if TYPE_CHECKING:
    from runner.worker.protocol import NodeTime, Response

WHOLE_RUN = "run"
"""The name of the profile of a job that has no other steps or sizes."""

_NODES_KEPT = 100
_FUSING_PROVIDERS = {"MIGraphX": "MGXKernel", "Tensorrt": "TRTKernel", "OpenVINO": "OpenVINO"}
_ASYNCHRONOUS_PROVIDERS = ("CUDA", "ROCM", "WebGpu")


class NodeShare(Frozen, frozen=True):
    name: str
    operator: str
    provider: str
    ms: float


class TimeProfile(Frozen, frozen=True):
    """The milliseconds of one run, the longest first."""

    total_ms: float
    operators: dict[str, float]
    providers: dict[str, float] = {}
    nodes: tuple[NodeShare, ...] = ()
    """The slowest. The trace has all."""
    node_count: int = 0


def with_profiles(verdict: Verdict, response: Response, *, is_whole: bool) -> Verdict:
    """Add the worker's profiles, or say that there is none."""
    from runner.worker.protocol import TRACE_FILE

    profiles = {name or WHOLE_RUN: _profile_of(nodes) for name, nodes in response.profiles.items()}
    if not profiles:
        doubts = [_why_none(response.software.get("engine", "the engine"))] if is_whole else []
        return replace(verdict, notes=(*verdict.notes, *doubts), doubts=(*verdict.doubts, *doubts))
    details = {**verdict.details, "profile": msgspec.to_builtins(profiles)}
    if any(profile.nodes for profile in profiles.values()):
        details["trace"] = f"out/{TRACE_FILE}"
        doubts = list(_limits_of({provider for profile in profiles.values() for provider in profile.providers}))
    else:
        doubts = ["the profile has operator types only: this engine gives no node's time and no trace"]
    return replace(verdict, details=details, notes=(*verdict.notes, *doubts), doubts=(*verdict.doubts, *doubts))


def profiles_in(verdict: Verdict) -> dict[str, TimeProfile]:
    try:
        return msgspec.convert(verdict.details.get("profile", {}), dict[str, TimeProfile])
    except msgspec.ValidationError:  # a later dlm may store them otherwise
        return {}


def _profile_of(reported: Sequence[NodeTime]) -> TimeProfile:
    nodes = [
        NodeShare(node.node, _operator_of(node), _short(node.provider), node.milliseconds)
        for node in reported
        if 0 <= node.milliseconds < 1e15
    ]
    named = sorted((node for node in nodes if node.name), key=lambda node: -node.ms)
    return TimeProfile(
        total_ms=round(math.fsum(node.ms for node in nodes), 6),
        operators=_summed((node.operator, node.ms) for node in nodes),
        providers=_summed((node.provider, node.ms) for node in nodes if node.provider),
        nodes=tuple(named[:_NODES_KEPT]),
        node_count=len(named),
    )


def _operator_of(node: NodeTime) -> str:
    """A compiled subgraph's operator is named by a hash, which would match nothing on another release."""
    provider = _short(node.provider)
    is_fused = provider in _FUSING_PROVIDERS and node.operator.startswith(_FUSING_PROVIDERS[provider])
    return f"{provider} subgraph" if is_fused else node.operator


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _summed(times: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for name, milliseconds in times:
        totals[name] += milliseconds  # type: ignore[assignment]
    return {name: round(total, 6) for name, total in totals.most_common()}


def _limits_of(providers: set[str]) -> Iterable[str]:
    for provider in sorted(providers):
        if provider in _FUSING_PROVIDERS:
            yield f"no operator's time under {provider}: it compiles its nodes into subgraphs, each timed as a whole"
        elif provider in _ASYNCHRONOUS_PROVIDERS:
            yield f"the profile's times under {provider} are those of launching each kernel, not of the GPU's work"


def _why_none(engine: str) -> str:
    if engine == "migraphx":
        return "no profile: MIGraphX's C API times no operator. `migraphx-driver perf` does, in a script job"
    if engine in ("ort", "onnx-mlir"):
        return f"no profile: {engine} gave no operator's time"
    return f"no profile: the engine {engine} has no `profile` method, or that gave no time"
