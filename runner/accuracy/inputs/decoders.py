"""Recognise a decoder with a cache, whose inputs must agree on how many tokens are past and how many are new.

Exporters name the axes as they like, but the inputs much alike.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.accuracy.inputs.input_roles import is_named_mask
from runner.accuracy.model_info import Port, Shape
from runner.accuracy.tensors import is_whole

_CACHE = re.compile(r"past|cache|(^|[._/])kv([._/\d]|$)|present|(^|[._/])(key|value)s?[._]?\d", re.IGNORECASE)
_OF_ENCODER = re.compile(r"encode|cross", re.IGNORECASE)
_NEW_TOKENS = re.compile(r"inputs?_?(ids|embeds)|tokens?$|^ids$|^x$|hidden_states?$", re.IGNORECASE)
_SWITCH = re.compile(r"use_?(cache|past)", re.IGNORECASE)


class AxisOf(NamedTuple):
    input: str
    position: int

    def size_in(self, shapes: Mapping[str, Shape]) -> int:
        return shapes[self.input][self.position]


@dataclass(frozen=True)
class Decoder:
    pasts: tuple[AxisOf, ...]
    """The axis of past tokens in each input of the cache."""
    new: AxisOf
    masks: tuple[AxisOf, ...]
    """The open axes that must cover the past and the new tokens."""
    switch: str = ""
    """The input that tells a merged decoder whether to read its cache."""


def decoder_in(ports: Sequence[Port]) -> Decoder | None:
    own = [port for port in ports if port.dims and not _OF_ENCODER.search(port.name)]
    pasts = tuple(filter(None, map(past_axis, own)))
    others = [port for port in own if len(port.dims or ()) > 1 and not _CACHE.search(port.name)]
    masks = [port for port in others if is_named_mask(port.name)]
    tokens = [port for port in others if port not in masks]
    tokens.sort(key=lambda port: (not _NEW_TOKENS.search(port.name), not is_whole(port.type)))
    if not (pasts and tokens):
        return None
    # Beside a mask that is named for the decoder, a plain one is the encoder's.
    masks = [port for port in masks if "decoder" in port.name.lower()] or masks
    past_names = {_axis(ports, past) for past in pasts} - {None}
    last_axes = [AxisOf(port.name, len(port.dims or ()) - 1) for port in masks]
    covering = tuple(
        axis
        for axis in last_axes
        if not isinstance(name := _axis(ports, axis), int)
        and name not in past_names  # a cache of fixed room, which the new tokens are written into
        and not _OF_ENCODER.search(name or "")
    )
    switch = next((port.name for port in ports if _SWITCH.search(port.name) and len(port.dims or ()) <= 1), "")
    return Decoder(pasts, AxisOf(tokens[0].name, 1), covering, switch)


def past_axis(port: Port) -> AxisOf | None:
    dims = port.dims or ()
    if len(dims) < 3 or not _CACHE.search(port.name) or is_named_mask(port.name):
        return None
    open_axes = [place for place, size in enumerate(dims) if not isinstance(size, int)]
    # onnxruntime-genai leaves the size of a head open too, as kv_cache_dim.
    named = [place for place in open_axes if _CACHE.search(name := str(dims[place])) and not name.endswith("_dim")]
    # The first open axis is the batch, unless it is the only one and lies further in.
    unbatched = [place for place in open_axes if place and "batch" not in str(dims[place]).lower()]
    if len(dims) - 2 in unbatched:
        unbatched = [len(dims) - 2]
    places = named or unbatched
    return AxisOf(port.name, places[-1]) if places else None


def _axis(ports: Sequence[Port], axis: AxisOf) -> int | str | None:
    return next(port.dims or () for port in ports if port.name == axis.input)[axis.position]
