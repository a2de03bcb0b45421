"""Work out from a decoder's inputs and outputs how to drive it: what each input is, and which output refills which."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.accuracy.inputs.decoders import past_axis
from runner.accuracy.model_info import Port, shape_text
from runner.accuracy.tensors import is_whole
from runner.errors import SetupError
from runner.support.units import names_text
from runner.worker.generation.messages import CacheTensor, Decoder, DecoderGraph, DecoderInput, Role

EXPORT_REMEDY = "Export it with a cache: --task text-generation-with-past, in dlm:prepare/export_hf.py or in Optimum."

_ROLES: dict[Role, str] = {
    "mask": r"(decoder_)?(attention|attn)_?mask|mask",
    "cache_positions": r"cache_position",
    "positions": r"position(s|_?ids)",
    "switch": r"use_?(cache|past).*",
    "logits_to_keep": r"(num_)?logits_to_keep",
    "tokens": r"(decoder_)?input_?ids|(input_)?tokens?|token_ids|ids|idx|input1?",
}
_PAST = re.compile(r"past_key_values|past", re.IGNORECASE)
_PRESENT = re.compile(r"present|new_|updated|cache|(^|[._/])(key|value)", re.IGNORECASE)
_NUMPY_FLOATS = ("float16", "float32", "float64")


@dataclass(frozen=True)
class GraphPorts:
    path: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def pasts(self) -> list[Port]:
        return [port for port in self.inputs if past_axis(port)]


def decoder_of(
    graphs: Sequence[GraphPorts], dims: Mapping[str, int], head_size: int | None, *, needs_cache: bool = True
) -> Decoder:
    """Describe one graph, or one for the prompt and one for later tokens. Raises `SetupError`.

    `dims` and `head_size` are for the axes of the cache that the graph leaves open.
    """
    last = graphs[-1]
    for graph in graphs:
        _refuse_what_is_missing(graph, needs_cache=needs_cache and graph is last)
    cache = _cache_of(last, dims, head_size, needs_presents=needs_cache)
    presents = [tensor.present for tensor in cache]
    logits = _logits_of(last, presents)
    for graph in graphs[:-1]:
        names = {port.name for port in graph.outputs}
        if missing := [name for name in (logits, *presents) if name not in names]:
            cause = f"{graph.name} lacks the outputs {names_text(missing)}, so it cannot start {last.name}"
            raise SetupError(cause, EXPORT_REMEDY)
    return Decoder(tuple(map(_described, graphs)), logits, cache)


def head_size_in(config: Any) -> int | None:
    """Read the size of an attention head from a genai_config.json or a config.json."""
    try:
        config = config.get("model", {}).get("decoder", config)
        size = config.get("head_size") or config.get("head_dim")
        size = size or config["hidden_size"] // config["num_attention_heads"]
    except (AttributeError, KeyError, TypeError, ZeroDivisionError):
        return None
    return size if isinstance(size, int) and size > 0 else None


def positions_in(config: Any) -> int | None:
    """Read from the same files how many tokens the model takes."""
    if not isinstance(config, dict):
        return None
    inner = config["model"] if isinstance(config.get("model"), dict) else config
    sizes = (inner.get(name) for name in ("max_position_embeddings", "n_positions", "max_seq_len", "context_length"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def refuse_fixed_sizes(graph: GraphPorts, batch: int, tokens: int) -> None:
    """Raise `SetupError` where a graph cannot take this many rows and tokens in one call."""
    port = next(port for port in graph.inputs if _role_of(port) == "tokens")
    dims = port.dims or (None, None)
    for size, wanted, what in ((dims[0], batch, "rows"), (dims[-1], tokens, "tokens")):
        if isinstance(size, int) and size != wanted:
            cause = f"the input '{port.name}' of {graph.name} is fixed at {shape_text(dims)}"
            raise SetupError(f"{cause}, so it cannot take {wanted} {what}", "Export it with that axis open.")


def _role_of(port: Port) -> Role | None:
    role = next((role for role, names in _ROLES.items() if re.fullmatch(names, port.name, re.IGNORECASE)), None)
    if role == "tokens" and not is_whole(port.type):
        return None
    # A mask of more axes holds what is added to the scores, by a rule that only the model's author knows.
    return None if role == "mask" and len(port.dims or ()) > 2 else role


def _refuse_what_is_missing(graph: GraphPorts, *, needs_cache: bool) -> None:
    missing = []
    if "tokens" not in map(_role_of, graph.inputs):
        missing.append("input_ids")
    if needs_cache and not graph.pasts:
        missing.append("past_key_values.N.key and past_key_values.N.value with an open axis of past tokens")
    if missing:
        what = "decoder with a key-value cache" if needs_cache else "decoder"
        cause = f"{graph.name} is no {what}: it lacks the inputs {', '.join(missing)}"
        has_presents = any(port.name.startswith("present") for port in graph.outputs)
        remedy = "Name the graph for later tokens as `with_past`, or --with-past." if has_presents else EXPORT_REMEDY
        raise SetupError(f"{cause}. It has {names_text([port.name for port in graph.inputs], 6) or 'none'}", remedy)
    pasts = graph.pasts
    if unknown := [port for port in graph.inputs if not _role_of(port) and port not in pasts]:
        names = names_text([f"{port.name}{shape_text(port.dims or ())}" for port in unknown])
        remedy = "dlm drives a decoder-only model by its tokens, attention mask, positions and cache."
        raise SetupError(f"{graph.name} has inputs that dlm cannot fill: {names}", remedy)


def _described(graph: GraphPorts) -> DecoderGraph:
    inputs = tuple(
        DecoderInput(port.name, role, port.type, len(port.dims or ()))
        for port in graph.inputs
        if (role := _role_of(port))
    )
    return DecoderGraph(graph.path, inputs, bool(graph.pasts), tuple(port.name for port in graph.outputs))


def _cache_of(
    graph: GraphPorts, dims: Mapping[str, int], head_size: int | None, *, needs_presents: bool
) -> tuple[CacheTensor, ...]:
    pasts, outputs = graph.pasts, [port.name for port in graph.outputs]
    presents = [_PAST.sub("present", port.name, count=1) for port in pasts]
    if not set(presents) <= set(outputs):
        presents = [name for name in outputs if _PRESENT.search(name)]
    if len(presents) != len(pasts):
        if needs_presents:
            counts = f"{len(pasts)} inputs of a cache, and {len(presents)} outputs such as present.0.key to refill them"
            raise SetupError(f"{graph.name} has {counts}", EXPORT_REMEDY)
        presents = [""] * len(pasts)
    return tuple(_tensor(past, present, dims, head_size) for past, present in zip(pasts, presents, strict=True))


def _tensor(past: Port, present: str, dims: Mapping[str, int], head_size: int | None) -> CacheTensor:
    if past.type not in _NUMPY_FLOATS:
        cause = f"the cache '{past.name}' is {past.type}, and dlm passes on only one of float16 or float32"
        raise SetupError(cause, "Export the model with such a cache.")
    tokens = past_axis(past)
    assert tokens is not None
    axes = list(past.dims or ())
    axes[tokens.position] = 0
    # Some exports hold keys and values in one tensor, whose first axis then has the size 2.
    batch_axis = 1 if axes[0] == 2 and not isinstance(axes[1], int) else 0
    if not isinstance(axes[batch_axis], int):
        axes[batch_axis] = 1
    shape = []
    for position, axis in enumerate(axes):
        size = axis if isinstance(axis, int) else dims.get(axis or "")
        if size is None and position == len(axes) - 1:
            size = head_size
        if size is None:
            remedy = f"Give it under `dims` or with --dim {axis or 'NAME'}=SIZE, or put config.json beside the model."
            raise SetupError(f"the size of '{axis or position}' in the cache '{past.name}' is open", remedy)
        shape.append(size)
    return CacheTensor(past.name, present, past.type, tuple(shape), tokens.position, batch_axis)


def _logits_of(graph: GraphPorts, presents: Sequence[str]) -> str:
    others = [port.name for port in graph.outputs if port.name not in presents and not port.name.startswith("present")]
    named = [name for name in others if "logit" in name.lower()]
    unnamed = [name for name in others if not re.search("hidden|embed|pool", name, re.IGNORECASE)]
    if not (named or len(unnamed) == 1):
        cause = f"{graph.name} has no output `logits`, only {names_text([port.name for port in graph.outputs])}"
        raise SetupError(cause, "Export it with its language-model head.")
    return (named or unnamed)[0]
