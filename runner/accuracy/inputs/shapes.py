"""Choose the shape of each input, from what the model declares and what the user gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from runner.accuracy.inputs.decoders import AxisOf, Decoder, decoder_in
from runner.accuracy.model_info import Port, Shape, shape_text
from runner.errors import SetupError, suggest
from runner.specs.model import InputSpec, ModelSpec, SizeRange

MAX_BATCH_SIZES = 8
"""A longer range is tried at its ends, its middle and its optimal sizes."""

_COMMON_SIZES = (32, 64, 224, 16, 128, 256, 8, 28, 299, 384, 416, 512, 640)
# 1 comes last: it broadcasts against anything, so that a model accepts it says little.
_SIZES = (*_COMMON_SIZES, *(size for size in range(100, 0, -1) if size not in _COMMON_SIZES))

_MAX_NAMED = 4
_Axis = int | str


class ShapePlan:
    """Every input's axes as sizes and names. Axes with one name get one size."""

    def __init__(
        self,
        ports: Sequence[Port],
        spec: ModelSpec,
        given: Mapping[str, Shape],
        demanded: Mapping[str, Mapping[int, int]],
    ) -> None:
        """Bind the axes to the user's sizes.

        `given` are the shapes of inputs whose values are at hand; `demanded` are axes that weights fix.
        """
        self.notes: list[str] = []
        self._ports = ports
        self._ranges: dict[str, SizeRange] = {}
        self._sizes = {name: size for name, size in spec.dims.items() if name != "batch"}
        self._aliases: dict[str, _Axis] = {}
        stated = {port.name: self._stated_axes(port, spec, given.get(port.name)) for port in ports}
        self._axes = {
            name: tuple(self._aliases.get(axis, axis) if isinstance(axis, str) else axis for axis in axes)
            for name, axes in stated.items()
        }
        self._check_dims(spec)
        for name, axes in self._axes.items():
            for position, size in demanded.get(name, {}).items():
                if position < len(axes) and isinstance(axis := axes[position], str):
                    self._sizes.setdefault(axis, size)
        self._batch_axes, self._lone_axes = self._first_axes(spec)
        self._set_batch(spec)
        self._totals: set[str] = set()
        """The axes of a decoder's masks whose size follows from the past and the new tokens."""
        self._decoder = decoder_in(ports)
        if self._decoder:
            self._link_decoder(self._decoder, spec)

    @property
    def cache_axes(self) -> set[str]:
        """The open axes of past tokens, where a switch tells the model whether there are any."""
        pasts = self._decoder.pasts if self._decoder and self._decoder.switch else ()
        return self._names_of(pasts) - set(self._sizes)

    @property
    def new_token_axes(self) -> set[str]:
        return self._names_of([self._decoder.new] if self._decoder else []) - set(self._sizes)

    def guess_notes(self, guess: Mapping[str, int]) -> list[str]:
        """Say where only a size of 1 was left, which tests little since it broadcasts."""
        names = [name for name, size in guess.items() if size == 1 and name not in self._batch_axes | self._lone_axes]
        remedy = "To test more, give sizes with --dim or --input-dim; in a suite, `dims` or `inputs`"
        return [f"no size but 1 was found for {', '.join(names[:_MAX_NAMED])}. {remedy}"] if names else []

    def mask_notes(self, shapes: Mapping[str, Shape]) -> list[str]:
        """Say where a decoder's mask does not cover its tokens."""
        if not (decoder := self._decoder):
            return []
        past, new = decoder.pasts[0].size_in(shapes), decoder.new.size_in(shapes)
        return [
            f"the mask '{mask.input}' covers {mask.size_in(shapes)} tokens, of {past} past and {new} new ones"
            for mask in decoder.masks
            if mask.size_in(shapes) != past + new
        ]

    @property
    def open_inputs(self) -> list[str]:
        """The inputs that have an axis whose size is dlm's guess."""
        settled = {*self._sizes, *self._ranges, *self._batch_axes, *self._totals}
        return [name for name, axes in self._axes.items() if {axis for axis in axes if isinstance(axis, str)} - settled]

    def steps(self) -> list[int | None]:
        """The sizes of the dynamic batch to try; one None without one."""
        if not self._ranges:
            return [None]
        span = next(iter(self._ranges.values()))
        if span.max - span.min < MAX_BATCH_SIZES:
            return list(range(span.min, span.max + 1))
        return [*sorted({span.min, (span.min + span.max) // 2, span.max, *span.optimals})]

    def guesses(self) -> Iterator[dict[str, int]]:
        """Sizes for the open axes, likeliest first."""
        names = [axis for axes in self._axes.values() for axis in axes if isinstance(axis, str)]
        names = [name for name in names if name not in self._sizes and name not in self._ranges]
        has_past = any("past" in name for name in names)
        tried = []
        # A mask gets a size of its own only where the model takes none that covers its tokens.
        for (first_size, lone_is_batch), derived in product(((1, False), (1, True), (None, False)), (self._totals, ())):
            for size in _SIZES:
                free = [name for name in names if name not in derived]
                guess = {name: size * (2 if has_past and "total" in name else 1) for name in free}
                leading = self._batch_axes | (self._lone_axes if lone_is_batch else set())
                guess.update({name: first_size or size for name in names if name in leading})
                if guess not in tried:
                    tried.append(guess)
                    yield guess

    def dims(self, guess: Mapping[str, int], step: int | None) -> dict[str, int]:
        sizes = {**guess, **self._sizes, **dict.fromkeys(self._ranges, step or 0)}
        for name in guess:  # exporters name an axis by a sum, as in `past_length + length`
            terms = [term.strip() for term in name.split("+")]
            if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
                sizes[name] = sum(sizes[term] if term in sizes else int(term) for term in terms)
        if self._decoder and (totals := self._totals - set(guess)):
            parts = (self._axes[name][position] for name, position in (self._decoder.pasts[0], self._decoder.new))
            total = sum(sizes[part] if isinstance(part, str) else part for part in parts)
            sizes.update(dict.fromkeys(sorted(totals), total))
        return sizes

    def shapes(self, guess: Mapping[str, int], step: int | None) -> dict[str, Shape]:
        sizes = self.dims(guess, step)
        return {
            name: tuple(axis if isinstance(axis, int) else sizes[axis] for axis in axes)
            for name, axes in self._axes.items()
        }

    def dynamic_inputs(self, shapes: Mapping[str, Shape]) -> dict[str, tuple[SizeRange, ...]]:
        return {
            name: tuple(
                self._ranges.get(str(axis), SizeRange(size, size))
                for axis, size in zip(axes, shapes[name], strict=True)
            )
            for name, axes in self._axes.items()
            if any(axis in self._ranges for axis in axes)
        }

    def step_of(self, shapes: Mapping[str, Shape]) -> int | None:
        """The size of the dynamic batch in inputs that are at hand."""
        for name, axes in self._axes.items():
            for axis, size in zip(axes, shapes.get(name, ()), strict=False):
                if axis in self._ranges:
                    return size
        return None

    def _link_decoder(self, decoder: Decoder, spec: ModelSpec) -> None:
        """Make each mask cover the past and the new tokens, as far as the user's sizes leave room for that."""
        past, new = (self._axes[name][position] for name, position in (decoder.pasts[0], decoder.new))
        for name, position in decoder.pasts:  # unnamed, each layer's cache would have an axis of its own
            if self._is_open(self._axes[name][position]):
                self._set_axis(AxisOf(name, position), past)
        switch = spec.inputs.get(decoder.switch, InputSpec())
        if self._is_open(past) and (switch.fill == 0 or switch.values == (0,)):
            self._sizes[str(past)] = 0
        for mask in decoder.masks:
            total = self._axes[mask.input][mask.position]
            if isinstance(total, str) and total == new:  # some exporters give both one name
                total = self._set_axis(mask, f"{mask.input}[{mask.position}]")
            if self._is_open(total):
                self._totals.add(str(total))
            elif total not in self._ranges:
                self._share_out(self._size_of(total), past, new)

    def _share_out(self, total: int, past: _Axis, new: _Axis) -> None:
        """Choose what is still open of the past and the new tokens, so that they add up to a given total."""
        if past in self._ranges or new in self._ranges:
            return
        if self._is_open(past) and self._is_open(new):
            self._sizes[str(new)] = min(_COMMON_SIZES[0], (total + 1) // 2)
        for axis, other, least in ((past, new, 0), (new, past, 1)):
            if self._is_open(axis):
                self._sizes[str(axis)] = max(total - self._size_of(other), least)

    def _is_open(self, axis: _Axis) -> bool:
        return isinstance(axis, str) and axis not in self._sizes and axis not in self._ranges

    def _size_of(self, axis: _Axis) -> int:
        return self._sizes[axis] if isinstance(axis, str) else axis

    def _names_of(self, places: Sequence[AxisOf]) -> set[str]:
        return {axis for name, position in places if isinstance(axis := self._axes[name][position], str)}

    def _set_axis(self, place: AxisOf, axis: _Axis) -> _Axis:
        axes = list(self._axes[place.input])
        axes[place.position] = axis
        self._axes[place.input] = tuple(axes)
        return axis

    def _stated_axes(self, port: Port, spec: ModelSpec, given: Shape | None) -> tuple[_Axis, ...]:
        stated = spec.inputs[port.name].shape if port.name in spec.inputs else None
        wanted = stated if stated is not None else given
        if wanted is None and port.dims is None:
            if port.type.startswith(("map", "sequence")):
                return (2, 3)
            cause = f"the model does not say how many dimensions its input '{port.name}' has"
            raise SetupError(cause, f"Give its shape: --input-dim {port.name}:1,3,224,224, or `shape` under `inputs`.")
        if wanted is not None:
            check_fit(port, wanted)
        declared = port.dims if port.dims is not None else (None,) * len(wanted or ())
        axes: list[_Axis] = []
        for position, own in enumerate(declared):
            axis = own if own is not None else f"{port.name}[{position}]"
            keeps_range = stated is None and position == 0 and spec.dynamic_batch and not isinstance(axis, int)
            axes.append(axis if wanted is None or keeps_range else self._bind(axis, wanted[position]))
        return tuple(axes)

    def _bind(self, own: _Axis, wanted: _Axis | SizeRange) -> _Axis:
        if isinstance(own, int):
            if isinstance(wanted, str):
                self._sizes.setdefault(wanted, own)
            return own
        if isinstance(wanted, SizeRange):
            self._add_range(own, wanted)
            return own
        if isinstance(wanted, int) and self._sizes.get(own, wanted) != wanted:
            raise SetupError(f"the dimension '{own}' is set to {self._sizes[own]}, and an input has {wanted} there")
        if own != wanted:
            self._aliases.setdefault(own, wanted)
        return wanted

    def _add_range(self, name: str, span: SizeRange) -> None:
        if not 1 <= span.min <= span.max or not all(span.min <= size <= span.max for size in span.optimals):
            raise SetupError(f"{span.min} to {span.max} is not a range of sizes from 1 up that holds its optimals")
        if any((other.min, other.max) != (span.min, span.max) for other in self._ranges.values()):
            raise SetupError("the dynamic axes have different ranges", "They change together, so give them one range.")
        self._ranges[name] = span

    def _check_dims(self, spec: ModelSpec) -> None:
        known = {axis for port in self._ports for axis in port.dims or () if isinstance(axis, str)}
        known |= {axis for each in spec.inputs.values() for axis in each.shape or () if isinstance(axis, str)}
        if spec.dims.get("batch") == 0:
            raise SetupError("a batch of 0 holds nothing to check", "Give it a size from 1 up.")
        for name, size in spec.dims.items():
            if name != "batch" and name not in known:
                remedy = suggest(name, known) or "Its inputs have no named dimension."
                raise SetupError(f"the model has no dimension '{name}'", remedy)
            if isinstance(alias := self._aliases.get(name), str):
                self._sizes.setdefault(alias, size)

    def _first_axes(self, spec: ModelSpec) -> tuple[set[str], set[str]]:
        """The open axes that count a batch, and those of vectors, which may."""
        batch: set[str] = set()
        lone: set[str] = set()
        for axes in self._axes.values():
            named = [axis for axis in axes if isinstance(axis, str) and "batch" in axis.lower().partition("[")[0]]
            first = [axis for axis in axes[:1] if isinstance(axis, str)]
            is_batch = named or len(axes) > 1 or "batch" in spec.dims or spec.dynamic_batch
            if is_batch:
                batch.update(named[:1] or first)
            else:
                lone.update(first)
        return batch, lone - batch

    def _set_batch(self, spec: ModelSpec) -> None:
        if spec.dynamic_batch:
            if not self._batch_axes:
                cause = "no input has an open batch axis, so the model cannot take a dynamic batch"
                raise SetupError(cause, "Give that axis no size in --input-dim or `shape`, or export it with a name.")
            for name in sorted(self._batch_axes):
                self._add_range(name, spec.dynamic_batch)
        elif (batch := spec.dims.get("batch")) is not None:
            self._sizes = {**dict.fromkeys(self._batch_axes - set(self._ranges), batch), **self._sizes}
            fixed = [axes[0] for axes in self._axes.values() if axes]
            if not self._batch_axes and batch not in fixed:
                self.notes.append(f"batch={batch} has no effect: the batch axis is fixed")
        elif spans := [span for name, span in self._ranges.items() if name in self._batch_axes]:
            for name in sorted(self._batch_axes - set(self._sizes) - set(self._ranges)):
                self._add_range(name, spans[0])


def fits(port: Port, wanted: Sequence[_Axis | SizeRange]) -> bool:
    if port.dims is None:
        return True
    return len(wanted) == len(port.dims) and all(
        not isinstance(own, int) or isinstance(size, str) or size in (own, SizeRange(own, own))
        for own, size in zip(port.dims, wanted, strict=True)
    )


def check_fit(port: Port, wanted: Sequence[_Axis | SizeRange]) -> None:
    if port.dims is not None and not fits(port, wanted):
        shown = tuple(f"{size.min}..{size.max}" if isinstance(size, SizeRange) else size for size in wanted)
        cause = f"the input '{port.name}' has the shape {shape_text(port.dims)}, which {shape_text(shown)} does not fit"
        raise SetupError(cause, "Only the axes that a model leaves open can be chosen.")


def batch_size(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> int:
    """How many items one run handles: the axis that is named so, else the first, where all the inputs agree on it."""
    for port in ports:
        for axis, size in zip(port.dims or (), shapes.get(port.name, ()), strict=False):
            if isinstance(axis, str) and "batch" in axis.lower():
                return max(size, 1)
    firsts = {shape[0] for shape in shapes.values() if len(shape) > 1}
    return max(firsts.pop(), 1) if len(firsts) == 1 else 1
