"""Seeded values for a model's inputs."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.random import Generator

from runner.accuracy.inputs.derived import derived_inputs
from runner.accuracy.inputs.input_roles import Role
from runner.accuracy.model_info import Port, Shape, shape_text
from runner.accuracy.tensors import Array, Tensor, is_real, is_whole, numbers_of, tensor_from, whole_limits
from runner.errors import SetupError
from runner.specs.model import InputSpec, ModelSpec
from runner.support.units import size_text
from runner.worker.values import Bits, Value, Values, storage_type

MAX_SAMPLE_BYTES = 2 << 30
"""The limit on all the inputs of one run."""
UNKNOWN_TABLE_ROWS = 1000
"""How far an index goes at first where its table's size is unknown. The reference then says if that is too far."""

_WORDS = ("the", "cat", "Monday", "sat", "on", "a b", "MAT", "42", "héllo", "tuesday")
_EXACT_UP_TO = {"float16": 2048, "bfloat16": 256, "bool": 1}
_COARSE_CELLS = 4
_SHORTEST_SIDE = 16
_DEVIATIONS_IN_SPAN = 8
_SEQUENCE_LENGTH = 3


@dataclass(frozen=True)
class Style:
    """How the inputs that the user leaves open are drawn."""

    positive: bool = False
    gain: float = 1.0
    table_rows: int | None = None
    """The size of a table that the reference found an index to be beyond."""


class InputMaker:
    def __init__(self, ports: Sequence[Port], roles: Mapping[str, Role], spec: ModelSpec, given: Values) -> None:
        self._ports = ports
        self._roles = roles
        self._spec = spec
        self._given = given
        unset = {port.name for port in ports if port.name not in given and self._own(port) == InputSpec()}
        self._derived = {name: each for name, each in derived_inputs(ports, roles).items() if name in unset}
        for port in ports:
            self._check(port)

    @property
    def drawn(self) -> list[Port]:
        """The inputs whose values differ from sample to sample."""
        settled = {*self._given, *self._derived}
        return [port for port in self._ports if port.name not in settled and _fixed_values(self._own(port)) is None]

    @property
    def guessed(self) -> list[Port]:
        """The drawn inputs whose range is dlm's choice."""
        return [port for port in self.drawn if self._own(port).range is None]

    def freed(self) -> InputMaker:
        """Return a maker that draws every input that can be drawn, also those that the user fixed."""
        kept = {name for name, role in self._roles.items() if role.kind == "setting"}
        inputs = {
            port.name: self._own(port) if port.name in kept else InputSpec(range=self._own(port).range)
            for port in self._ports
        }
        spec = ModelSpec(self._spec.source, inputs=inputs, seed=self._spec.seed)
        return InputMaker(self._ports, self._roles, spec, {name: self._given[name] for name in kept & set(self._given)})

    def sample(self, shapes: Mapping[str, Shape], number: int, style: Style) -> Values:
        check_size({port.name: (port.type, shapes[port.name]) for port in self._ports})
        values: Values = {}
        for port in self._ports:
            name_seed = zlib.crc32(port.name.encode(errors="replace"))
            random = np.random.default_rng([self._spec.seed % (1 << 64), number, name_seed, *shapes[port.name]])
            values[port.name] = self._value(port, _Draw(random, shapes[port.name], number, style), shapes)
        return values

    def recipe(self, port: Port, shapes: Mapping[str, Shape], style: Style) -> str:
        own, role = self._own(port), self._role(port, shapes, style)
        if port.name in self._given:
            return "from the file"
        if port.name in self._derived:
            return self._derived[port.name].recipe
        if (fixed := _fixed_values(own)) is not None:
            return f"all {fixed[0]:g}" if len(fixed) == 1 else "as given"
        if own.range:
            return f"from {own.range[0]:g} to {own.range[1]:g}"
        if role.column_highs:
            return f"indices from {role.low} to each column's own end, at most {max(role.column_highs)}"
        if role.kind == "index":
            return f"indices from {role.low} to {role.high}"
        if role.kind == "mask":
            return "mask"
        return "random, positive" if style.positive else "random"

    def _own(self, port: Port) -> InputSpec:
        own = self._spec.inputs.get(port.name, InputSpec())
        is_open = own.range is None and _fixed_values(own) is None
        return InputSpec(fill=self._spec.fill) if is_open else own

    def _check(self, port: Port) -> None:
        own, role = self._own(port), self._roles[port.name]
        if port.name in self._given or port.name in self._derived:
            return
        if role.kind == "setting" and own.range is None and _fixed_values(own) is None:
            cause = (
                f"no valid value can be worked out for the input '{port.name}', a shape or setting of the {role.use}"
            )
            remedy = f"Give it with --values {port.name}=1,2,3 or --inputs FILE.npz; in a suite, with `values`."
            raise SetupError(cause, remedy)
        if not _element_type(port.type) or port.type.startswith("sparse"):
            raise SetupError(f"dlm cannot make the input '{port.name}', whose type is {port.type or 'not declared'}")
        stated = (*(own.range or ()), *(_fixed_values(own) or ()))
        if own.range and not (own.range[0] <= own.range[1] and math.isfinite(own.range[1] - own.range[0])):
            raise SetupError(f"the range of the input '{port.name}' must be finite and give its low end first")
        if is_whole(type_name := _element_type(port.type)):
            low, high = whole_limits(type_name)
            is_empty = own.range and math.ceil(own.range[0]) > own.range[1]
            fractions = [number for number in _fixed_values(own) or () if not float(number).is_integer()]
            if is_empty or fractions or not all(low <= number <= high for number in stated):
                shown = ", ".join(f"{number:g}" for number in stated[:4])
                raise SetupError(f"the input '{port.name}' holds {type_name} values, which {shown} does not give")

    def _role(self, port: Port, shapes: Mapping[str, Shape], style: Style) -> Role:
        role = self._roles[port.name]
        rows = [shapes[name][axis] for name, axis in role.tables if -len(shapes[name]) <= axis < len(shapes[name])]
        if style.table_rows is not None and role.high is None and is_whole(port.type) and role.kind == "data":
            role = Role("index")
        if role.kind != "index":
            return role
        highs = [size - 1 for size in rows] + ([] if role.high is None else [role.high])
        high = min(highs, default=(style.table_rows or UNKNOWN_TABLE_ROWS) - 1)
        exact_up_to = whole_limits(port.type)[1] if is_whole(port.type) else _EXACT_UP_TO.get(port.type, 1 << 24)
        highest, *by_column = (max(role.low, min(each, exact_up_to)) for each in (high, *role.column_highs))
        return replace(role, high=highest, column_highs=tuple(by_column))

    def _value(self, port: Port, draw: _Draw, shapes: Mapping[str, Shape]) -> Value:
        if port.name in self._given:
            return _resized(self._given[port.name], draw.shape)
        if derived := self._derived.get(port.name):
            return tensor_from(derived.numbers(draw.shape, shapes, draw.random), port.type)
        type_name, own = _element_type(port.type), self._own(port)
        role = self._role(port, shapes, draw.style)

        def tensor() -> Tensor:
            if (fixed := _fixed_values(own)) is None:
                return tensor_from(draw.numbers(type_name, role, own.range), type_name)
            if len(fixed) not in (1, math.prod(draw.shape)):
                cause = f"the input '{port.name}' has the shape {shape_text(draw.shape)}, and {len(fixed)} values"
                raise SetupError(cause, "Give one value for each element, or another shape.")
            return tensor_from(np.resize(np.array(fixed), draw.shape), type_name)

        if port.type.startswith("map"):
            keys: Sequence[int | str] = _WORDS if port.type.startswith("map(string") else range(len(_WORDS))
            return dict(zip(keys, numbers_of(tensor()).reshape(-1).tolist(), strict=False))
        return [tensor() for _ in range(_SEQUENCE_LENGTH)] if "sequence(" in port.type else tensor()


@dataclass(frozen=True)
class _Draw:
    random: Generator
    shape: Shape
    number: int
    style: Style

    def numbers(self, type_name: str, role: Role, span: tuple[float, float] | None) -> Array:
        if type_name == "string":
            return np.asarray(self.random.choice(_WORDS, self.shape))
        if span and is_real(type_name) and role.kind != "index":
            return self._uniform(*span)
        if span:
            return self._spread(math.ceil(span[0]), math.floor(span[1]))
        if role.column_highs and self.shape[-1:] == (len(role.column_highs),):
            column = replace(self, shape=self.shape[:-1])
            return np.stack([column._spread(role.low, high) for high in role.column_highs], axis=-1)
        if role.kind == "index":
            return self._spread(role.low, role.high or 0)
        if role.kind == "mask":
            return self._mask()
        if role.kind == "count" or (is_whole(type_name) and (role.kind == "positive" or self.style.positive)):
            return self._spread(1, 3)
        if type_name == "bool":
            return self._spread(0, 1)
        if is_whole(type_name):
            low, high = whole_limits(type_name)
            return self._spread(low, high) if high < 256 else self._spread(max(low, -100), 100)
        if role.kind == "positive" or self.style.positive:
            return self._uniform(0.05, 0.95)
        return self._fitted(self._real() * self.style.gain, role.span)

    @staticmethod
    def _fitted(values: Array, span: tuple[float, float] | None) -> Array:
        """Scale values into a quantizer's range. Those that it mostly clips or rounds to zero would test little."""
        if span is None:
            return values
        low, high = span
        middle = 0 if min(-low, high) > (high - low) / 4 else (low + high) / 2
        return middle + values * ((high - low) / _DEVIATIONS_IN_SPAN)

    def _uniform(self, low: float, high: float) -> Array:
        wholly_negative = self.number % 3 == 2 and low < 0 < high
        return np.asarray(self.random.uniform(low, 0 if wholly_negative else high, self.shape))

    def _real(self) -> Array:
        """Draw floats: in turn normal, twice as wide, and all negative, which shows a wrong padding value."""
        values = self.random.standard_normal(self.shape, np.float32)
        if len(self.shape) >= 4 and values.size and max(self.shape[1:]) >= _SHORTEST_SIDE:
            values = self._images(values)
        if self.number % 3 == 0:
            return np.asarray(values)
        return np.asarray(values * 2 if self.number % 3 == 1 else -abs(values))

    def _images(self, grain: Array) -> Array:
        """Draw images that each mix grain, patches and stripes. To a network, all plain noise looks the same."""
        per_row = (self.shape[0],) + (1,) * (len(self.shape) - 1)
        is_long = [axis > 0 and size >= _SHORTEST_SIDE for axis, size in enumerate(self.shape)]
        cells = [_COARSE_CELLS if long else size for size, long in zip(self.shape, is_long, strict=True)]
        places = np.ix_(*(np.arange(size) * count // size for size, count in zip(self.shape, cells, strict=True)))
        patches = self.random.standard_normal(cells, np.float32)[places]
        phase = self.random.uniform(0, 2 * math.pi, per_row).astype(np.float32)
        for steps in compress(np.ix_(*map(np.arange, self.shape)), is_long):
            pace = self.random.choice([-1, 1], per_row) * np.exp(self.random.uniform(-4, 0.5, per_row))
            phase = phase + (pace * steps).astype(np.float32)
        colours = self.random.standard_normal(
            [1 if long else size for size, long in zip(self.shape, is_long, strict=True)], np.float32
        )
        shares = self.random.dirichlet([0.5] * 3, per_row).astype(np.float32) * 0.95
        shares[..., 0] += 0.05  # always some grain, so that no two values are equal
        # In place, since an image may be large.
        grain *= np.sqrt(shares[..., 0])
        patches *= np.sqrt(shares[..., 1])
        grain += patches
        del patches
        stripes = colours * np.sin(phase, out=phase)
        stripes *= math.sqrt(2)
        stripes *= np.sqrt(shares[..., 2])
        grain += stripes
        return grain

    def _spread(self, low: int, high: int) -> Array:
        """Whole numbers from every part of the range, with both its ends, in random order."""
        count, width = math.prod(self.shape), high - low + 1
        if width > 1 << 52 or count < 3:
            type_name = np.uint64 if high >= 1 << 63 else np.int64
            return np.asarray(self.random.integers(low, high, self.shape, type_name, endpoint=True))
        offsets = ((np.arange(count) + self.random.random(count)) * (width / count)).astype(np.int64)
        offsets[[0, -1]] = 0, width - 1
        return np.asarray(low + self.random.permutation(np.minimum(offsets, width - 1))).reshape(self.shape)

    def _mask(self) -> Array:
        """Ones and then padding in each row. The first row of the first sample, which is the timed one, is full."""
        if not self.shape or not math.prod(self.shape):
            return np.ones(self.shape, np.int64)
        width = self.shape[-1]
        lengths = self.random.integers((width + 1) // 2, max(width, 2), (*self.shape[:-1], 1))
        if self.number == 0:
            lengths.flat[0] = width
        return np.asarray(np.arange(width) < lengths, np.int64)


def check_size(tensors: Mapping[str, tuple[str, Shape]]) -> None:
    """Refuse inputs past the limit, given each one's type and shape."""
    sizes = {name: math.prod(shape) * _element_bytes(type_name) for name, (type_name, shape) in tensors.items()}
    if (total := sum(sizes.values())) > MAX_SAMPLE_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        cause = (
            f"the inputs would take {size_text(min(total, 1 << 100))}, and the limit is {size_text(MAX_SAMPLE_BYTES)}"
        )
        raise SetupError(cause, f"Make '{largest}', with the shape {shape_text(tensors[largest][1])}, smaller.")


def _element_bytes(type_name: str) -> int:
    element = _element_type(type_name)
    return 64 if element in ("string", "") else storage_type(element).itemsize


def _element_type(type_name: str) -> str:
    element = type_name.rstrip(")").rpartition("(")[2].rpartition(",")[2]
    return "" if element.endswith("_type") else element


def _fixed_values(own: InputSpec) -> tuple[float, ...] | None:
    if own.values is not None:
        return own.values
    return None if own.fill is None else (own.fill,)


def _resized(value: Value, shape: Shape) -> Value:
    """Repeat or drop the rows of a given tensor, to fit a size of a dynamic batch."""
    if not isinstance(value, (np.ndarray, Bits)) or value.shape == shape:
        return value
    if len(value.shape) != len(shape) or 0 in value.shape:
        raise SetupError(
            f"a given input has the shape {shape_text(value.shape)}, and its option says {shape_text(shape)}"
        )
    places = np.ix_(*(np.arange(size) % had for size, had in zip(shape, value.shape, strict=True)))
    return Bits(value.type, value.bits[places]) if isinstance(value, Bits) else value[places]
