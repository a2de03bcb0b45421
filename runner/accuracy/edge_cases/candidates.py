"""A proposed edge case, and the means to draw one."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from runner.accuracy.inputs.input_roles import Role
from runner.accuracy.model_info import Port, Shape
from runner.accuracy.reference.input_search import Choice, Search
from runner.accuracy.tensors import Array
from runner.worker.values import Values

_MAX_NAMED = 3

Change = Callable[[Array, Generator], Array]
"""Makes an input's special values from its ordinary ones."""


@dataclass(frozen=True)
class Candidate:
    """Samples that become an edge case if the reference runs them and is stable on them."""

    name: str
    purpose: str
    """It goes on from "the edge case with"."""
    samples: list[Values]
    jitter: Mapping[str, float] | None = None
    """By what share some inputs are moved when rounding is measured, beyond what the noise model adds."""
    has_nonfinite: bool = False
    """Whether NaN or infinity is fed on purpose, and so may come out."""


@dataclass(frozen=True)
class Drawer:
    """Draws samples as the timed ones were drawn."""

    search: Search
    choice: Choice
    step: int | None
    roles: Mapping[str, Role]
    seed: int

    @property
    def open_ports(self) -> list[Port]:
        """The inputs whose values are dlm's choice. One with a range, a fill or values of the user's keeps to them."""
        return self.search.maker.guessed

    def data_ports(self, *types: str) -> list[Port]:
        """The open inputs of these types that are no index, mask, count or setting."""
        return [port for port in self.open_ports if port.type in types and self.roles[port.name].kind == "data"]

    def shapes(self, sizes: Mapping[str, int] | None = None) -> dict[str, Shape]:
        return self.search.plan.shapes({**self.choice.guess, **(sizes or {})}, self.step)

    def samples(self, sizes: Mapping[str, int] | None = None) -> list[Values]:
        """Draw ordinary samples, with other sizes for some open axes. Raises `SetupError`."""
        return self.search.samples(replace(self.choice, guess={**self.choice.guess, **(sizes or {})}), self.step)

    def changed(self, changes: Mapping[str, Change]) -> list[Values]:
        """Draw samples of the timed shapes, with special values in some inputs."""
        samples = self.samples()
        for number, sample in enumerate(samples):
            for name, change in changes.items():
                if isinstance(values := sample[name], np.ndarray):
                    special = change(values, self.random(name, number))
                    sample[name] = np.asarray(special, values.dtype).reshape(values.shape)
        return samples

    def random(self, name: str, number: int) -> Generator:
        return np.random.default_rng([self.seed % (1 << 64), number, zlib.crc32(name.encode(errors="replace"))])


def names_text(names: Mapping[str, object]) -> str:
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - _MAX_NAMED} more" if len(quoted) > _MAX_NAMED else ""
    return ", ".join(quoted[:_MAX_NAMED]) + more
