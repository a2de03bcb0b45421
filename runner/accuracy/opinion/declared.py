"""Hold the reference's outputs against the shapes that the model declares for them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from runner.accuracy.model_info import ModelInfo, Port, Shape, shape_text


@dataclass(frozen=True)
class Contradiction:
    """An output whose shape is not the declared one. The exporter may be at fault as well as the reference."""

    output: str
    found: Shape
    declared: tuple[int | str | None, ...]
    """With the inputs' sizes in place of their names."""
    is_literal: bool
    """Whether it contradicts a rank or a number. Exporters reuse names for unequal sizes far more often."""

    def __str__(self) -> str:
        return (
            f"the reference gives output '{self.output}' the shape {shape_text(self.found)}, "
            f"and the model declares {shape_text(self.declared)}"
        )


def contradictions(info: ModelInfo, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape]) -> list[Contradiction]:
    """Return the outputs whose shapes, for inputs of these shapes, are not as declared."""
    sizes = _named_sizes(info.inputs, inputs)
    found = []
    for port in info.declared_outputs:
        if port.dims is None or port.name not in outputs:
            continue
        shape = outputs[port.name]
        declared = tuple(sizes.get(size, size) if isinstance(size, str) else size for size in port.dims)
        if not fits(shape, declared):
            found.append(Contradiction(port.name, shape, declared, is_literal=not fits(shape, port.dims)))
    return found


def fits(shape: Shape, dims: tuple[int | str | None, ...]) -> bool:
    """Whether a shape has this rank, and these sizes as far as they are numbers."""
    if len(shape) != len(dims):
        return False
    return all(size == stated for size, stated in zip(shape, dims, strict=True) if isinstance(stated, int))


def _named_sizes(ports: tuple[Port, ...], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Return the size of each named axis of the inputs, unless it has several."""
    seen: dict[str, set[int]] = {}
    for port in ports:
        for name, size in zip(port.dims or (), shapes.get(port.name, ()), strict=False):
            if isinstance(name, str):
                seen.setdefault(name, set()).add(size)
    return {name: min(sizes) for name, sizes in seen.items() if len(sizes) == 1}
