"""An output is random only if runs of the reference differ. A speech model with its noise scales at 0 is not."""

from __future__ import annotations

import math

from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.model_info import OutputProperties, sample_file
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_search import differ
from runner.accuracy.reference.runners import ReferenceRunner
from runner.accuracy.tensors import leaves
from runner.worker.failures import EngineFailure
from runner.worker.values import Values

# A few coin tosses come out alike by chance, so a small output is run more often.
_FEW_VALUES, _RUNS_OF_FEW = 64, 32


def settle_randomness(builder: ReferenceBuilder) -> None:
    """Clear the `random_node` of each output that the saved inputs give the same values in every run."""
    facts = builder.facts
    if not any(own.random_node for own in (*facts.outputs.values(), *facts.own_outputs.values())):
        return
    samples = [
        map_file(builder.folder / sample_file("inputs", number, sample))
        for number, group in enumerate(facts.groups)
        for sample in range(group.samples)
        if not group.problem
    ]
    builder.update(
        outputs=_settled(facts.outputs, builder.reference, samples),
        own_outputs=_settled(facts.own_outputs, builder.runner, samples),
    )


def _settled(
    outputs: dict[str, OutputProperties], runner: ReferenceRunner, samples: list[Values]
) -> dict[str, OutputProperties]:
    steady = [name for name, own in outputs.items() if own.random_node]
    try:
        for feeds in samples:
            steady = _steady_on(feeds, steady, runner) if steady else []
    except EngineFailure:
        return outputs
    return outputs | {name: replace(outputs[name], random_node="") for name in steady}


def _steady_on(feeds: Values, names: list[str], runner: ReferenceRunner) -> list[str]:
    (first,) = runner.run([feeds], names)
    fewest = min(sum(math.prod(tensor.shape) for tensor in leaves(value).values()) for value in first.values())
    for _ in range(_RUNS_OF_FEW if fewest < _FEW_VALUES else 1):
        (again,) = runner.run([feeds], names)
        if not (names := [name for name in names if not differ({name: again[name]}, {name: first[name]})]):
            break
    return names
