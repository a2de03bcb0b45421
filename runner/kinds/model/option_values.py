"""Show the values behind a check, for `--verbose` and `--show-test-data`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from runner.accuracy.model_info import shape_text
from runner.accuracy.tensors import leaves, numbers_of
from runner.errors import SetupError
from runner.kinds.model.kind import model_of
from runner.kinds.model.outputs import Outputs, UnreadableOutputs
from runner.kinds.model.work import prepared_inputs
from runner.records import Row, Run, Status
from runner.support import progress
from runner.worker.values import Value

_MAX_VALUES_IN_FULL = 200


def show_values(run: Run, *, everything: bool) -> None:
    """Show them on standard error, so that the results stay readable by a program."""
    for row in run.rows:
        if row.shown and row.shown.verdict.outputs:
            try:
                _show_row(row, everything)
            except (SetupError, UnreadableOutputs) as error:
                progress.warn(f"the values of {row.job.title} cannot be shown: {error}")


def _show_row(row: Row, everything: bool) -> None:
    assert row.shown
    prepared = prepared_inputs(row.job)
    outputs, facts = Outputs(model_of(row.job), prepared, Path(row.log).with_name("out")), prepared.facts
    for number, group in enumerate(facts.groups):
        progress.say(f"{row.job.title} {group.name}".rstrip())
        for port in facts.inputs:
            shape = shape_text(group.shapes[port.name]) if port.name in group.shapes else ""
            progress.say(f"input '{port.name}': {port.type}{shape}, {facts.recipes[port.name]}")
        results = row.shown.verdict.outputs
        wrong = [each.name for each in results if each.status is Status.FAIL and each.case == group.name]
        actual = outputs.actual(number) if wrong else []
        # Where the reference was made inside the release, it is read only to show what is wrong.
        if row.shown.verdict.software.get("reference") and not wrong:
            continue
        for sample, expected in enumerate(outputs.expected(number)):
            if everything:
                for name, value in prepared.values("inputs", number, sample).items():
                    _show(f"input '{name}' of sample {sample}", value)
            shown = list(expected) if everything else wrong
            for name in shown:
                _show(f"expected '{name}' of sample {sample}", expected.get(name))
                if name in wrong:
                    _show(f"actual '{name}' of sample {sample}", actual[sample].get(name))


def _show(title: str, value: Value) -> None:
    for place, tensor in leaves(value).items():
        text = np.array2string(numbers_of(tensor), threshold=_MAX_VALUES_IN_FULL, max_line_width=100)
        progress.say(f"{title}{place.removesuffix('{}')}:\n{text}")
