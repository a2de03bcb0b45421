"""Edge cases of other shapes: a batch above 1, and odd, unequal sizes of the open axes.

Only axes whose size dlm chose are changed. Each function proposes sizes, best first, for the reference to choose from.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.accuracy.edge_cases.candidates import Drawer

_BATCH_SIZES = (3, 2, 5)
_MAX_SHOWN = 4
_UNNAMED_AXIS = re.compile(r"\[\d+\]$")


class Sizes(NamedTuple):
    purpose: str
    axes: dict[str, int]


def larger_batches(drawer: Drawer) -> Iterator[Sizes]:
    """Propose a batch that no other axis equals, so that two swapped axes show, and then the smallest."""
    axes = [name for name, size in drawer.choice.guess.items() if size == 1]
    if not axes:
        return
    taken = {size for shape in drawer.shapes().values() for size in shape}
    unlike = next((size for size in _BATCH_SIZES if size not in taken), 2)
    for size in dict.fromkeys((unlike, 2)):
        yield Sizes(f"a batch of {size}", dict.fromkeys(axes, size))
    if new := drawer.search.plan.new_token_axes:  # after a past, GroupQueryAttention takes a batch or several tokens
        yield Sizes(f"a batch of {unlike} and one new token", dict.fromkeys(axes, unlike) | dict.fromkeys(new, 1))
    if len(axes) > 1:  # a first axis need not count the batch, as that of a recurrent state does not
        for axis in axes:
            yield Sizes(f"{axis}={unlike}", {axis: unlike})


def empty_cache(drawer: Drawer) -> Iterator[Sizes]:
    """Propose a merged decoder's first step, which runs its other branch."""
    if axes := drawer.search.plan.cache_axes:
        yield Sizes("an empty cache", dict.fromkeys(axes, 0))


def odd_sizes(drawer: Drawer) -> Iterator[Sizes]:
    """Propose sizes near the timed ones, which cost about as much and leave room for every kernel and stride."""
    timed = {name: size for name, size in drawer.choice.guess.items() if size > 1}
    if not timed:
        return
    kinds = list(dict.fromkeys(map(_kind_of, timed)))
    ranks = {name: kinds.index(_kind_of(name)) % 6 for name in timed}
    smallest = min(timed.values())
    proposals = (
        ("odd sizes", {name: _odd_below(size) - 2 * ranks[name] for name, size in timed.items()}),
        ("odd sizes", {name: _odd_below(size) + 2 * (ranks[name] + 1) for name, size in timed.items()}),
        # Axes of different names may have to agree, or to be the sum of two others.
        ("odd sizes", {name: _odd_below(smallest) * (size // smallest) for name, size in timed.items()}),
        # A network that joins its levels, such as a U-Net, takes only multiples of its stride.
        ("other sizes", {name: size * (2 - ranks[name] % 2) for name, size in timed.items()}),
    )
    tried = [drawer.shapes()]
    for words, axes in proposals:
        if min(axes.values()) > 1 and (shapes := drawer.shapes(axes)) not in tried:
            tried.append(shapes)
            yield Sizes(f"{words} ({_sizes_text(drawer, axes)})", axes)


def _kind_of(axis: str) -> str:
    """Unnamed axes at one position, such as those of token ids and their mask, most likely count the same thing."""
    position = _UNNAMED_AXIS.search(axis)
    return position[0] if position else axis


def _odd_below(size: int) -> int:
    return size - 1 - size % 2


def _sizes_text(drawer: Drawer, axes: dict[str, int]) -> str:
    dims = drawer.search.plan.dims({**drawer.choice.guess, **axes}, drawer.step)
    shown = [f"{name}={dims.get(name, size)}" for name, size in axes.items()]
    return ", ".join(shown[:_MAX_SHOWN] + (["..."] if len(shown) > _MAX_SHOWN else []))
