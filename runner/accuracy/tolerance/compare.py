"""Judge an engine's outputs against their reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from msgspec.structs import asdict as fields_of
from msgspec.structs import replace

from runner.accuracy.blocks import BLOCK_VALUES, each_of
from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.distances import Distances, distances, lowest_relevant_cosine, top1
from runner.accuracy.tolerance.limits import DefaultLimits, Scaled
from runner.accuracy.tolerance.pairs import OutputSample, Pair, form_fault, lined_up
from runner.accuracy.tolerance.rounding import on_scale
from runner.accuracy.tolerance.row_sets import Matched, match_rows
from runner.accuracy.tolerance.small_values import Band, bands_in
from runner.records import OutputResult, Status
from runner.specs.base import Frozen
from runner.specs.model import ModelSpec, Tolerance
from runner.worker.values import Values

_LOWEST_PASSING_COSINE = 0.7
_MAX_SWAPPED_SHARE = 0.5
_EXACT = "exact"
"""The stored `tolerance` of an output that must be equal to its reference."""
_OTHER_INPUTS = "give inputs for which it is {}: a range (--range NAME=LOW,HIGH, or `range` in a suite) or --inputs"


class Criteria(Frozen, frozen=True):
    """What the user asks of one output."""

    tolerance: Tolerance = Tolerance()
    argmax: bool = False
    covers_integers: bool = False
    """Whether the tolerance was stated for this very output."""
    nan_is_meant: bool = False
    """Whether the inputs hold NaN, so that an output of nothing but NaN is an answer."""

    @classmethod
    def of(cls, spec: ModelSpec, output: str) -> Criteria:
        own = spec.output_tolerances.get(output)
        return cls(own or spec.tolerance, spec.argmax and own is None, covers_integers=own is not None)


@dataclass(frozen=True)
class _Finding:
    status: Status = Status.PASS
    reason: str = ""
    tolerance: str = ""
    mismatch_share: float | None = None


def compare_outputs(
    actual: Sequence[Values],
    expected: Sequence[Values],
    spread: Sequence[Values],
    properties: Mapping[str, OutputProperties],
    spec: ModelSpec,
    *,
    nan_is_meant: bool = False,
) -> list[OutputResult]:
    """One result for each output in `properties`. The first three arguments have an item for each sample."""
    matches = [list(match_rows(*sample, properties)) for sample in zip(actual, expected, spread, strict=True)]
    actual = [
        found | {name: value for each in own for name, value in each.outputs.items()}
        for found, own in zip(actual, matches, strict=True)
    ]
    results = []
    for name, own in properties.items():
        sides = [each for each in zip(actual, expected, spread, strict=True) if name in each[1]]
        if not sides:
            results.append(OutputResult(name, Status.INCONCLUSIVE, "has no stored value to be compared with"))
        elif any(name not in found for found, _, _ in sides):
            results.append(OutputResult(name, Status.FAIL, "is missing from what the engine gave"))
        else:
            samples = [OutputSample(found[name], wanted[name], noise.get(name)) for found, wanted, noise in sides]
            criteria = replace(Criteria.of(spec, name), nan_is_meant=nan_is_meant)
            result = compare_output(name, samples, own, criteria)
            results.append(
                _as_a_set(result, own, [each for found in matches for each in found if name in each.outputs])
            )
    return results


def _as_a_set(result: OutputResult, properties: OutputProperties, matches: Sequence[Matched]) -> OutputResult:
    """Say that an output's rows were matched, and take back a pass where too few of them could be."""
    if not (matches and properties.ranking):
        return result
    result = replace(result, tolerance=f"{result.tolerance}, tied rows in any order")
    swapped, rows = sum(each.swapped for each in matches), sum(each.rows for each in matches)
    if result.status is Status.PASS and (
        swapped > _MAX_SWAPPED_SHARE * rows or any(each.is_doubtful for each in matches)
    ):
        reason = (
            f"has other rows than the reference ({swapped:,} of its {rows:,} are missing), which rounding may decide "
            f"at the {properties.ranking.node}; give real --inputs, or compare the scores that it ranks"
        )
        return replace(result, status=Status.INCONCLUSIVE, reason=reason)
    return result


def compare_output(
    name: str, samples: Sequence[OutputSample], properties: OutputProperties, criteria: Criteria
) -> OutputResult:
    """Judge one output over all its samples.

    Its `reason` goes on from the output's name: "has the shape [2], and the reference has [3]".
    """
    if properties.random_node:  # its shape may be random too, as after a NonZero
        remedy = "leave it out, or give 0 to any input that scales its noise"
        return OutputResult(name, Status.INCONCLUSIVE, f"is random, from the {properties.random_node}; {remedy}")
    for sample in samples:
        if fault := form_fault(sample.actual, sample.expected):
            return OutputResult(name, Status.FAIL, fault)
    if not (pairs := lined_up(samples)):
        if properties.may_be_empty:
            return OutputResult(name, Status.PASS, tolerance=_EXACT)
        reason = f"is empty, as is its reference; {_OTHER_INPUTS.format('not')}"
        return OutputResult(name, Status.INCONCLUSIVE, reason)
    with np.errstate(all="ignore"):
        has_numbers = any(pair.expected.dtype != object and pair.finite.any() for pair in pairs)
        measured = distances(pairs) if has_numbers else None
        of_values = _judge_values(pairs, properties, criteria, measured)
        of_infinities = _judge_infinite(pairs, criteria.nan_is_meant)
    worst = max(of_infinities, of_values, key=lambda finding: finding.status.severity)
    has_no_tolerance = of_infinities.status is Status.FAIL or of_values.tolerance == _EXACT
    reason = worst.reason
    if worst.status is Status.FAIL and measured and not has_no_tolerance:
        reason = f"is off by up to {measured.max_diff:.3g}, at a cosine of {measured.cosine:.6g}: it {reason}"
    result = OutputResult(name, worst.status, reason, **(asdict(measured) if measured else {}))
    return replace(
        result,
        tolerance=of_values.tolerance,
        mismatch_share=(of_values.mismatch_share or 0) + (of_infinities.mismatch_share or 0),
        passing_tolerance=None if has_no_tolerance else result.passing_tolerance,
    )


def worst_status(statuses: Iterable[Status]) -> Status:
    """Return the most severe status.

    Fail outranks inconclusive, which outranks pass. With no evidence it is inconclusive.
    """
    return max(statuses, key=lambda status: status.severity, default=Status.INCONCLUSIVE)


def _judge_infinite(pairs: Sequence[Pair], nan_is_meant: bool) -> _Finding:
    """Hold NaN and the infinities against the reference's, place by place."""
    if not nan_is_meant and all(not pair.is_exact and np.isnan(pair.expected).all() for pair in pairs):
        return _Finding(Status.INCONCLUSIVE, f"is NaN in 100% of its reference; {_OTHER_INPUTS.format('finite')}")
    share, example = _marked(pairs, _is_wrongly_infinite)
    if share:
        reason = f"has {example}; {_percent(share)} of its values are not finite on one side"
        return _Finding(Status.FAIL, reason, mismatch_share=share)
    if not nan_is_meant and not any(pair.finite.any() for pair in pairs):
        what = "NaN or infinite" if any(np.isnan(pair.expected).any() for pair in pairs) else "infinite"
        return _Finding(Status.INCONCLUSIVE, f"is {what} in all its reference; {_OTHER_INPUTS.format('finite')}")
    return _Finding()


def _is_wrongly_infinite(pair: Pair) -> Array:
    if pair.is_exact:
        return np.zeros(pair.expected.shape, bool)
    return np.asarray(~pair.finite & pair.unequal & ~(np.isnan(pair.expected) & np.isnan(pair.actual)))


def _judge_values(
    pairs: Sequence[Pair], properties: OutputProperties, criteria: Criteria, measured: Distances | None
) -> _Finding:
    tolerance = criteria.tolerance
    is_stated = replace(tolerance, mismatch=None) != Tolerance()
    is_measurement = properties.is_quantized or (criteria.covers_integers and is_stated)
    if any(pair.expected.dtype == object or (pair.is_exact and not is_measurement) for pair in pairs):
        return _judge_exactly(pairs, tolerance.mismatch or 0)
    if measured is None:
        return _Finding()
    if criteria.argmax and measured.top1_agreement is not None:
        return _judge_top1(pairs, measured.top1_agreement, 1.0 if tolerance.top1 is None else tolerance.top1)
    if is_stated and (
        replace(tolerance, mismatch=None, top1=None) != Tolerance() or measured.top1_agreement is not None
    ):
        return _judge_as_stated(pairs, tolerance, measured)
    return _judge_by_default(pairs, properties, tolerance.mismatch)


def _judge_exactly(pairs: Sequence[Pair], allowed_share: float) -> _Finding:
    share, worst = _marked(pairs, lambda pair: pair.unequal & pair.finite)
    if share <= allowed_share:
        return _Finding(tolerance=_EXACT, mismatch_share=share)
    reason = f"differs in {_percent(share)} of its values: {worst}"
    if share <= _marked(pairs, lambda pair: np.asarray(pair.rounding.noise > 0 if pair.rounding else False))[0]:
        remedy = "compare the scores that it comes from, or allow a share of `mismatch`"
        reason = f"{reason}. Rounding alone changes as many in the reference, so {remedy}"
        return _Finding(Status.INCONCLUSIVE, reason, _EXACT, share)
    return _Finding(Status.FAIL, reason, _EXACT, share)


def _judge_top1(pairs: Sequence[Pair], agreement: float, minimum: float) -> _Finding:
    if agreement >= minimum or not (choices := top1(pairs)):
        return _Finding(tolerance="argmax")
    reason = f"has another argmax in {_percent(1 - agreement)} of its rows, first in {choices.first_miss}"
    return _Finding(Status.FAIL, reason, "argmax")


def _judge_as_stated(pairs: Sequence[Pair], tolerance: Tolerance, measured: Distances) -> _Finding:
    text = " ".join(f"{name}={limit:g}" for name, limit in fields_of(tolerance).items() if limit is not None)
    faults, share = [], None
    if tolerance.atol is not None or tolerance.rtol is not None:
        atol, rtol = tolerance.atol or 0, tolerance.rtol or 0
        share, worst = _marked(pairs, lambda pair: pair.distance > atol + rtol * abs(pair.numbers[1]))
        if share > (tolerance.mismatch or 0):
            faults.append(f"is outside {text} in {_percent(share)} of its values: {worst}")
    if tolerance.rms is not None and measured.rms_error > tolerance.rms:
        faults.append(f"has an RMS error of {measured.rms_error:.3g}, over {tolerance.rms:g}")
    if tolerance.cosine is not None and measured.cosine < tolerance.cosine:
        faults.append(f"has a cosine of {measured.cosine:.6g}, under {tolerance.cosine:g}")
    if tolerance.top1 is not None and measured.top1_agreement is not None:
        faults.append(_judge_top1(pairs, measured.top1_agreement, tolerance.top1).reason)
    reason = " and ".join(filter(None, faults))
    return _Finding(Status.FAIL if reason else Status.PASS, reason, text, share)


def _judge_by_default(pairs: Sequence[Pair], properties: OutputProperties, allowed_share: float | None) -> _Finding:
    if properties.is_decision:
        return _judge_exactly(pairs, allowed_share or 0)
    tensors = each_of(pairs, lambda pair: _scaled(pair, properties))
    limits = DefaultLimits(tensors, properties)
    bands = _limits_of_bands(tensors, properties) if limits.is_measured else []

    def is_outside(pair: Pair) -> Array:
        tensor = _scaled(pair, properties)
        marks = limits.marks_in(tensor)
        for band, own_limits in bands:
            if (within := band.marks(tensor.expected)).any():
                marks[within] |= own_limits.marks_in(tensor.part(within))
        return marks

    share, worst = _marked(pairs, is_outside)
    if share > (allowed_share or 0):
        reason = f"differs beyond {properties.precision} rounding in {_percent(share)} of its values: {worst}"
        return _Finding(Status.FAIL, reason, limits.text, share)
    if allowed_share is None and (excess := limits.excess()):
        return _Finding(Status.FAIL, f"differs beyond {properties.precision} rounding: {excess}", limits.text, share)
    if (noise := limits.drowning_share()) is not None:
        reason = f"moves by {_percent(min(noise, 100))} under rounding alone, which would hide a fault"
        return _Finding(Status.INCONCLUSIVE, f"{reason}; give real --inputs, or a tolerance", limits.text, share)
    if allowed_share is None and (cosine := lowest_relevant_cosine(pairs)) < _LOWEST_PASSING_COSINE:
        reason = (
            f"has a cosine of only {cosine:.2f}, but {properties.precision} rounding moves it so far that a fault "
            "cannot be told from that; give real --inputs, or a tolerance"
        )
        return _Finding(Status.INCONCLUSIVE, reason, limits.text, share)
    return _Finding(tolerance=limits.text, mismatch_share=share)


def _limits_of_bands(tensors: Sequence[Scaled], properties: OutputProperties) -> list[tuple[Band, DefaultLimits]]:
    """Return the limits of the small values on their own scale. That takes measured rounding, which they may all be."""
    if properties.is_quantized or properties.is_probability:  # a grid has one scale, and so do logarithms
        return []
    widths = {tensor.origin.shape[-1:] or (1,) for tensor in tensors}
    has_columns = len(widths) == 1 and min(widths)[0] <= BLOCK_VALUES

    def limits_of(band: Band) -> DefaultLimits:
        return DefaultLimits(each_of(tensors, lambda tensor: tensor.part(band.marks(tensor.expected))), properties)

    bands = bands_in((tensor.expected for tensor in tensors), has_columns=has_columns)
    return [(band, limits_of(band)) for band in bands]


def _scaled(pair: Pair, properties: OutputProperties) -> Scaled:
    actual, expected = (on_scale(side, properties) for side in pair.numbers)
    difference = actual - expected
    if properties.is_probability:  # a negative one has no logarithm, and must not count as zero
        difference = np.where(pair.numbers[0].real < 0, abs(difference) - 1e6 * pair.numbers[0].real, difference)
    return Scaled(expected, np.asarray(difference), pair.rounding, pair.is_exact, pair.origin)


def _marked(pairs: Sequence[Pair], mark: Callable[[Pair], Array]) -> tuple[float, str]:
    """Return the share of the values that `mark` marks, and a description of the one that is furthest off."""
    count, total, largest, worst = 0, 0, -1.0, ""
    for pair in pairs:
        marks = mark(pair)
        count, total = count + int(marks.sum()), total + pair.expected.size
        if marks.any():
            sizes = np.where(marks, 1 if pair.expected.dtype == object else pair.distance, -1)
            if sizes.max() > largest:
                largest, worst = float(sizes.max()), pair.describe(int(sizes.argmax()))
    return count / total, worst


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%" if share < 1 else f"{share:.0%}"
