"""Find generated inputs that a model accepts, that keep its outputs finite, and that change them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from runner.accuracy.blocks import pieces_of, spilled
from runner.accuracy.inputs.drawing import InputMaker, Style
from runner.accuracy.inputs.shapes import ShapePlan
from runner.accuracy.model_info import Shape, shape_text
from runner.accuracy.reference.runners import ReferenceRunner
from runner.accuracy.tensors import Array, is_real, is_whole, leaves, type_of
from runner.errors import SetupError
from runner.worker.failures import EngineFailure
from runner.worker.values import Values

_OUT_OF_BOUNDS = re.compile(r"inclusive range \[-(\d+),|is not in \[0, (\d+)\)|in range \[-(\d+),")
_OTHER_GAINS = (4.0, 0.1, 16.0, 1.0, 64.0, 0.01)
_SAME_WITHIN = 1e-6


@dataclass(frozen=True)
class Choice:
    guess: dict[str, int]
    style: Style = field(default_factory=Style)


@dataclass(frozen=True)
class Search:
    runner: ReferenceRunner
    plan: ShapePlan
    maker: InputMaker
    names: Sequence[str]
    count: int

    def samples(self, choice: Choice, step: int | None) -> list[Values]:
        shapes = self.plan.shapes(choice.guess, step)
        return [spilled(self.maker.sample(shapes, number, choice.style)) for number in range(self.count)]

    def accepted_by_all(
        self, step: int | None, before_try: Callable[[Choice], None], others: Sequence[Search]
    ) -> tuple[Choice, list[Values]]:
        """Like `accepted`, but prefer sizes that other variants take too, so that a matrix changes only its axes."""
        own = self.accepted(step, before_try)
        if all(other._takes(own[0], step) for other in others):
            return own
        for guess in islice(self.plan.guesses(), self.runner.most_guesses):
            choice = replace(own[0], guess=guess)
            if all(search._takes(choice, step) for search in (*others, self)):
                return choice, self.runner.run(self.samples(choice, step), self.names)
        return own

    def _takes(self, choice: Choice, step: int | None) -> bool:
        try:
            self.runner.run(replace(self, count=1).samples(choice, step), self.names)
        except (EngineFailure, SetupError):
            return False
        return True

    def accepted(self, step: int | None, before_try: Callable[[Choice], None]) -> tuple[Choice, list[Values]]:
        """The first choice that the reference runs, and its outputs.

        Raises `SetupError` where dlm's guesses may be why there is none, and else `EngineFailure`.
        """
        failures: list[EngineFailure] = []
        style = Style()
        for guess in islice(self.plan.guesses(), self.runner.most_guesses):
            retries = [Choice(guess, style)]
            for choice in retries:  # it grows as the reference's errors reveal the size of a table
                try:
                    before_try(choice)
                    return self._finite(choice, step, self.runner.run(self.samples(choice, step), self.names))
                except SetupError:
                    if not failures:
                        raise
                except EngineFailure as failure:
                    if failure.kind in ("unsupported", "oom"):
                        raise
                    failures.append(failure)
                    if (rows := _table_rows(failure)) and rows != style.table_rows and len(retries) < 4:
                        style = Style(table_rows=rows)
                        retries.append(Choice(guess, style))
        raise self._refusal(failures[0], self.plan.shapes(next(self.plan.guesses()), step))

    def varied(self, choice: Choice, step: int | None, known: Values) -> tuple[Values, Values] | None:
        """Inputs whose outputs differ from `known`, and those outputs."""
        maker, shapes = self.maker.freed(), self.plan.shapes(choice.guess, step)
        for number, gain in enumerate(_OTHER_GAINS, start=self.count):
            feeds = maker.sample(shapes, number, replace(choice.style, gain=gain))
            (outputs,) = self.runner.run([feeds], self.names)
            if differ(outputs, known):
                return feeds, outputs
        return None

    def _finite(self, choice: Choice, step: int | None, outputs: list[Values]) -> tuple[Choice, list[Values]]:
        """Switch to positive inputs where only those give finite outputs, as with roots and logarithms."""
        if all(map(is_finite, outputs)) or not any(is_real(port.type) for port in self.maker.guessed):
            return choice, outputs
        positive = Choice(choice.guess, replace(choice.style, positive=True))
        try:
            others = self.runner.run(self.samples(positive, step), self.names)
        except EngineFailure:
            return choice, outputs
        return (positive, others) if all(map(is_finite, others)) else (choice, outputs)

    def _refusal(self, failure: EngineFailure, shapes: dict[str, Shape]) -> Exception:
        whole = [port.name for port in self.maker.guessed if is_whole(port.type)]
        ranged = [port.name for port in self.maker.drawn if is_whole(port.type) and port not in self.maker.guessed]
        if ranged and (rows := _table_rows(failure)):
            cause = f"an index is beyond a table of {rows} rows, and the input {_listed(ranged)} has a range of its own"
            return SetupError(cause, "Narrow that range, or leave it out.")
        if whole and (not self.plan.open_inputs or re.search(r"ind(ex|ices)", failure.message)):
            cause = f"no valid values can be worked out for the input {_listed(whole)}; the reference says: {failure}"
            remedy = f"Give --range {whole[0]}=LOW,HIGH, --values or --inputs FILE.npz; in a suite, `inputs`."
            return SetupError(cause, remedy)
        if names := self.plan.open_inputs:
            cause = f"no sizes that the model accepts were found for the input {_listed(names)}"
            remedy = f"Give --input-dim {names[0]}:D0,D1,... or --dim NAME=SIZE; in a suite, `inputs` or `dims`."
            return SetupError(f"{cause}; of {shape_text(shapes[names[0]])} the reference says: {failure}", remedy)
        return failure


def differ(one: Values, other: Values) -> bool:
    if one.keys() != other.keys():
        return True
    for name, value in one.items():
        mine, theirs = leaves(value), leaves(other[name])
        if mine.keys() != theirs.keys():
            return True
        for place, tensor in mine.items():
            other_tensor = theirs[place]
            if tensor.shape != other_tensor.shape or not all(
                map(_are_same, pieces_of(tensor), pieces_of(other_tensor))
            ):
                return True
    return False


def _are_same(left: Array, right: Array) -> bool:
    return np.allclose(left, right, _SAME_WITHIN, 0, True) if left.dtype.kind in "fc" else np.array_equal(left, right)


def is_finite(values: Values) -> bool:
    """Whether there is no NaN, and no tensor that is all infinite. A mask may hold some infinities."""
    tensors = [tensor for value in values.values() for tensor in leaves(value).values()]
    return not any(
        any(np.isnan(each).any() for each in pieces_of(tensor))
        or all(np.isinf(each).all() for each in pieces_of(tensor))
        for tensor in tensors
        if is_real(type_of(tensor)) and 0 not in tensor.shape
    )


def _table_rows(failure: EngineFailure) -> int | None:
    match = _OUT_OF_BOUNDS.search(failure.message)
    return int(match[match.lastindex or 0]) if match else None


def _listed(names: Sequence[str]) -> str:
    return " or ".join(f"'{name}'" for name in names)
