"""Turn entries, the command line's overrides and releases into jobs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from runner.errors import UsageError, suggest
from runner.specs.base import Setting
from runner.specs.job import Job, Toggles
from runner.suite import settings
from runner.suite.contents import BUILT_IN_DATA, Entry, Suite
from runner.suite.document import Node
from runner.suite.jobs import Target, placed
from runner.suite.rules import rules_of

MAX_JOBS = 200_000

_Matrix = dict[str, tuple[Setting, ...]]


@dataclass(frozen=True)
class Overrides:
    """What the command line lays over every entry."""

    timeout_s: float | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    matrix: dict[str, tuple[Node, ...]] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    seed: int | None = None
    wrapper: tuple[str, ...] | None = None


def plan_jobs(suite: Suite, entries: Sequence[Entry], targets: Sequence[Target], overrides: Overrides) -> list[Job]:
    """Model by model, variant by variant, then release by release."""
    _check_data_names(suite, overrides.data)
    declared = {key for entry in entries for key in entry.matrix}
    declared.update(
        key for entry in entries for key in overrides.matrix if _is_known_setting(entry, key, suite.toggles)
    )
    matrices = [_matrix(entry, overrides.matrix, declared, suite.toggles) for entry in entries]
    count = len(targets) * sum(math.prod(map(len, matrix.values())) for matrix in matrices)
    if count > MAX_JOBS:
        raise UsageError(f"the selection passes the limit of {MAX_JOBS:,} jobs", "Select fewer with --tags or --set.")
    _check_toggled_variables({key for matrix in matrices for key in matrix}, suite.toggles, overrides)
    data = suite.data | overrides.data
    jobs = (
        placed(job, target)
        for entry, matrix in zip(entries, matrices, strict=True)
        for job in _variants(overridden(entry.job, overrides, data), matrix, suite.toggles)
        for target in targets
    )
    # `m:a=1` may select a point that `m` has too.
    unique: dict[str, Job] = {}
    for job in jobs:
        unique.setdefault(job.id, job)
    return list(unique.values())


def overridden(job: Job, overrides: Overrides, data: Mapping[str, str]) -> Job:
    job = rules_of(job).with_seed_and_data(job, overrides.seed, data)
    secrets = tuple(dict.fromkeys(job.secrets + overrides.secrets))
    return replace(
        job,
        timeout_s=job.timeout_s if overrides.timeout_s is None else overrides.timeout_s,
        env={name: value for name, value in (job.env | overrides.env).items() if name not in secrets},
        secrets=secrets,
        wrapper=job.wrapper if overrides.wrapper is None else overrides.wrapper,
    )


def _is_known_setting(entry: Entry, key: str, toggles: Toggles) -> bool:
    """Whether the entry takes this key for what it means, and not because it takes any."""
    return not rules_of(entry.job).matrix.takes_any_key and settings.is_declared(entry.job, key, toggles)


def _matrix(entry: Entry, typed: Mapping[str, tuple[Node, ...]], declared: set[str], toggles: Toggles) -> _Matrix:
    """The entry's matrix with `--set` over it. A key that only other entries declare is left out."""
    return entry.matrix | {
        key: settings.read_values(entry.job, key, nodes, toggles, like=entry.matrix.get(key, ()))
        for key, nodes in typed.items()
        if key in entry.matrix or key not in declared or settings.is_declared(entry.job, key, toggles)
    }


def _variants(job: Job, matrix: _Matrix, toggles: Toggles) -> Iterator[Job]:
    if settings.FAST_MATH in toggles and settings.FAST_MATH not in matrix:
        job = settings.applied(job, settings.FAST_MATH, job.fast_math, toggles)
    job = rules_of(job).matrix.within(job, {key: values for key, values in matrix.items() if key not in toggles})
    for values in itertools.product(*matrix.values()):
        variant, varied = dict(zip(matrix, values, strict=True)), job
        for key, value in variant.items():
            varied = settings.applied(varied, key, value, toggles)
        yield replace(varied, variant=job.variant | variant)


def _check_data_names(suite: Suite, given: Mapping[str, str]) -> None:
    if not given:
        return
    used = (rules_of(entry.job).data_name(entry.job) for entry in suite.entries)
    known = {*BUILT_IN_DATA, *suite.data, *filter(None, used)}
    for name in given:
        if name not in known:
            raise UsageError(f"--data {name}: no task has this `dataset`", suggest(name, known))


def _check_toggled_variables(keys: set[str], toggles: Toggles, overrides: Overrides) -> None:
    for toggle, positions in toggles.items():
        is_switched = toggle in keys or toggle == settings.FAST_MATH
        for name in (name for env in positions.values() for name in env):
            if name in overrides.secrets:
                raise UsageError(f"the toggle '{toggle}' sets {name}, so it cannot be a secret", "Drop --secret.")
            if is_switched and name in overrides.env:
                remedy = f"Choose its position with --set {toggle}=..., so that the row says what ran."
                raise UsageError(f"--env {name} contradicts the toggle '{toggle}'", remedy)
