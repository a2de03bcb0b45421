"""Fill a cache folder with inputs that are drawn or that the user gave, and the reference's outputs for them."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_planning import matrix_searches, search_for
from runner.accuracy.reference.input_search import Choice, Search, differ, is_finite
from runner.accuracy.reference.randomness import settle_randomness
from runner.errors import SetupError
from runner.worker.failures import EngineFailure
from runner.worker.values import Values


def fill_drawn(builder: ReferenceBuilder) -> tuple[Search, Choice] | None:
    """Return the search and the choice that made the inputs, or None where the reference could not run on them."""
    search = search_for(builder)
    steps = search.plan.steps()
    choice, first_outputs = Choice(next(search.plan.guesses())), None
    propose = partial(_propose, builder, search)
    propose(choice)
    try:
        builder.reference.load()
    except EngineFailure as failure:
        for number in range(len(steps)):
            builder.mark(number, f"it cannot load the model: {failure}")
        return None
    with suppress(EngineFailure):  # each group will say why
        choice, first_outputs = search.accepted_by_all(steps[0], propose, matrix_searches(builder, search))
    propose(choice)
    for number, step in enumerate(steps):
        samples = search.samples(choice, step)
        expected = first_outputs if number == 0 and first_outputs else builder.run_reference(number, samples)
        if not expected:
            continue
        if step == steps[-1]:
            _ensure_variety(builder, search, choice, samples, expected)
        builder.add_reference(number, samples, expected)
    settle_randomness(builder)
    return None if all(group.problem for group in builder.facts.groups) else (search, choice)


def _propose(builder: ReferenceBuilder, search: Search, choice: Choice) -> None:
    """Save the inputs of one choice, so that they are there should the reference die on them."""
    plan, groups = search.plan, []
    for number, step in enumerate(plan.steps()):
        samples = search.samples(choice, step)
        groups.append(builder.add_inputs(number, step, samples))
    shapes = plan.shapes(choice.guess, step)
    if not builder.facts.outputs:
        builder.read_output_properties(samples[0])
    positive = ("the inputs are positive, since negative ones give NaN",) if choice.style.positive else ()
    builder.update(
        groups=tuple(groups),
        dynamic_inputs=plan.dynamic_inputs(shapes),
        recipes={port.name: search.maker.recipe(port, shapes, choice.style) for port in builder.ports},
        dims=plan.dims(choice.guess, step),
        notes=(*builder.notes, *plan.notes, *plan.guess_notes(choice.guess), *plan.mask_notes(shapes), *positive),
    )


def _ensure_variety(
    builder: ReferenceBuilder, search: Search, choice: Choice, samples: list[Values], expected: list[Values]
) -> None:
    """Where all the samples give the same outputs, look for one that does not."""
    if any(differ(outputs, expected[0]) for outputs in expected[1:]):
        return
    try:
        other = search.varied(choice, search.plan.steps()[-1], expected[0])
    except (EngineFailure, SetupError):  # the model takes only some inputs, which settles nothing
        return
    is_all_drawn = len(search.maker.drawn) == len(search.maker.freed().drawn)
    if other is None:
        builder.update(is_constant=True)
    elif len(samples) > 1 and is_all_drawn and is_finite(other[1]):
        samples[-1], expected[-1] = other
        builder.save("inputs", len(builder.facts.groups) - 1, samples)
