"""Inputs whose values follow from the shapes of others: lengths, and the switch of a decoder's cache."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.random import Generator

from runner.accuracy.inputs.decoders import AxisOf, Decoder, decoder_in
from runner.accuracy.inputs.input_roles import Role, is_named_mask
from runner.accuracy.model_info import Port, Shape
from runner.accuracy.tensors import Array, is_whole

_LENGTH = re.compile(r"(^|[_./])(seq)?(len|lens|lengths?)($|[_./:\d])|[a-z](Len|Lens|Lengths?)$")
_BARE_LENGTH = re.compile(r"((seq|sequence|input|src)_?)?(len|lens|lengths?)", re.IGNORECASE)
_OF_GENERATION = re.compile(r"(^|_)(max|min|target|out|output|hop|win|window|frame|chunk|n_?fft)_", re.IGNORECASE)


@dataclass(frozen=True)
class Derived:
    recipe: str
    axes: tuple[AxisOf, ...]
    """Its value is the sum of their sizes."""
    offset: int = 0
    is_switch: bool = False
    has_padding: bool = False
    """Whether the rows of a batch after the first are shorter."""

    def numbers(self, shape: Shape, shapes: Mapping[str, Shape], random: Generator) -> Array:
        size = sum(axis.size_in(shapes) for axis in self.axes) + self.offset
        values = np.full(shape, size > 0 if self.is_switch else size)
        if self.has_padding and values.size > 1:
            values.flat[1:] = random.integers((size + 1) // 2, size, values.size - 1, endpoint=True)
        return values


def derived_inputs(ports: Sequence[Port], roles: Mapping[str, Role]) -> dict[str, Derived]:
    decoder, found = decoder_in(ports), {}
    for port in ports:
        role = roles[port.name]
        if decoder and port.name == decoder.switch:
            found[port.name] = Derived("on where there is a past", decoder.pasts[:1], is_switch=True)
        elif _is_length(port, role):
            derived = _of_decoder(port.name, decoder) if decoder else None
            if derived := derived or _of_data(port, role, ports):
                found[port.name] = derived
    return found


def _is_length(port: Port, role: Role) -> bool:
    if not is_whole(port.type) or port.dims is None or any(size != 1 for size in port.dims[1:]):
        return False
    if role.kind == "count" and role.tables:
        return True
    is_bounded_index = role.kind == "index" and role.high is not None
    return bool(_LENGTH.search(port.name)) and not (is_bounded_index or _OF_GENERATION.search(port.name))


def _of_decoder(name: str, decoder: Decoder) -> Derived | None:
    both = (decoder.pasts[0], decoder.new)
    if name == "seqlens_k":  # as GroupQueryAttention defines it
        return Derived("past and new tokens, less one", both, offset=-1)
    if "total" in name.lower():
        return Derived("past and new tokens", both)
    return Derived("past tokens", both[:1]) if re.search("past|cache", name, re.IGNORECASE) else None


def _of_data(length: Port, role: Role, ports: Sequence[Port]) -> Derived | None:
    axis = AxisOf(*role.tables[0]) if role.kind == "count" and role.tables else _likely_axis(length, ports)
    if axis is None:
        return None
    return Derived(f"the length of axis {axis.position} of '{axis.input}'", (axis,), has_padding=True)


def _likely_axis(length: Port, ports: Sequence[Port]) -> AxisOf | None:
    """Choose the input whose name starts most alike, and its open axis after the batch, or else its longest."""
    others = [port for port in ports if port != length and len(port.dims or ()) > 1 and not is_named_mask(port.name)]
    if not others:
        return None

    def likeness(port: Port) -> tuple[int, bool]:
        shared = len(list(takewhile(bool, map(str.__eq__, port.name, length.name))))
        is_stem = shared >= min(len(port.name), 3)
        return shared if is_stem else 0, any(not isinstance(size, int) for size in (port.dims or ())[1:])

    data = max(others, key=likeness)
    axes = [(place, size) for place, size in enumerate(data.dims or ()) if "batch" not in str(size).lower()]
    if len(axes) == len(data.dims or ()):
        axes = axes[1:]
    if not axes:
        return None
    open_axes = [place for place, size in axes if not isinstance(size, int)]
    if open_axes:
        return AxisOf(data.name, open_axes[0])
    if likeness(data)[0] or _BARE_LENGTH.fullmatch(length.name):  # `loan_length` beside a table is just a feature
        return AxisOf(data.name, max(axes, key=lambda axis: axis[1] or 0)[0])
    return None
