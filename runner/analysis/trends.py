"""From the summaries of many runs to series and their change points."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from runner.analysis.change_points import Values, find_steps, levels
from runner.analysis.changes import Difference
from runner.analysis.environments import differences
from runner.analysis.series import ChangePoint, Series
from runner.analysis.summaries import JobKey, JobLayout, RunSummary, StoredEnvironments, unpack_layout
from runner.specs.base import RunInfo

Wanted = Callable[[JobKey, str], bool]
"""Whether to keep a job's metric of that name."""

_UNWANTED = -1


class _Catalogue:
    """Gives each series a number."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._numbers: dict[tuple[JobKey, str, str], int] = {}
        self.layout = cache(unpack_layout)
        self.numbers_of = cache(self._numbers_of)

    @property
    def keys(self) -> list[tuple[JobKey, str, str]]:
        """Each series' job, metric and unit. It stays one series when its metric is given a direction."""
        return list(self._numbers)

    def _numbers_of(self, packed: bytes) -> bytes:
        layout = self.layout(packed)
        numbers = [
            self._numbers.setdefault((layout.key, metric.name, metric.unit), len(self._numbers))
            if self._wanted(layout.key, metric.name)
            else _UNWANTED
            for metric in layout.metrics
        ]
        return np.array(numbers, dtype=np.int32).tobytes()


class _History:
    def __init__(self, summaries: Sequence[RunSummary], wanted: Wanted) -> None:
        self._summaries = summaries
        self._catalogue = _Catalogue(wanted)
        self._runs: dict[bytes, tuple[RunInfo, ...]] = {}
        self._places = cache(self._places_in)
        self._environments = cache(lambda run: StoredEnvironments(summaries[run]))
        self._differences = cache(self._differences_between)

    def series(self) -> Iterator[Series]:
        numbers_of = self._catalogue.numbers_of
        packed = b"".join(b"".join(map(numbers_of, summary.layouts)) for summary in self._summaries)
        numbers = np.frombuffer(packed, dtype=np.int32)
        values = np.frombuffer(b"".join(summary.values for summary in self._summaries), dtype=np.float64)
        counts = [len(summary.values) // values.itemsize for summary in self._summaries]
        runs = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        keys = self._catalogue.keys
        order = np.argsort(numbers, kind="stable")
        starts = np.searchsorted(numbers[order], np.arange(len(keys) + 1)).tolist()
        for number, (job, name, _) in enumerate(keys):
            points = order[starts[number] : starts[number + 1]]
            yield self._series(job, name, runs[points], values[points])

    def _series(self, job: JobKey, name: str, runs: NDArray[np.int32], values: Values) -> Series:
        covered = runs.tobytes()
        if covered not in self._runs:
            self._runs[covered] = tuple(self._summaries[run].info for run in runs.tolist())
        infos = self._runs[covered]
        latest = self._layout(job, int(runs[-1]))
        place = [metric.name for metric in latest.metrics].index(name)
        metric = latest.metrics[place]
        min_difference = latest.min_differences[place] if latest.min_differences else 0.0
        steps = find_steps(values, latest.min_changes[place], min_difference)
        heights = levels(values, steps) if steps else []
        changes = tuple(
            ChangePoint(
                run=infos[step].run,
                position=step,
                ratio=after / before if before > 0 else None,
                before=before,
                after=after,
                regressed=metric.better == ("lower" if after > before else "higher"),
                differences=self._differences(job, int(runs[step - 1]), int(runs[step])),
            )
            for step, before, after in zip(steps, heights, heights[1:], strict=False)
        )
        return Series(
            model=job.model,
            release=job.release,
            variant=latest.variant,
            metric=metric.name,
            unit=metric.unit,
            better=metric.better,
            machine=job.machine,
            gpu=job.gpu,
            headline=metric.name in latest.headlines,
            runs=infos,
            values=values.tolist(),
            changes=changes,
        )

    def _places_in(self, run: int) -> dict[JobKey, int]:
        return {self._catalogue.layout(packed).key: place for place, packed in enumerate(self._summaries[run].layouts)}

    def _layout(self, job: JobKey, run: int) -> JobLayout:
        return self._catalogue.layout(self._summaries[run].layouts[self._places(run)[job]])

    def _differences_between(self, job: JobKey, earlier: int, later: int) -> tuple[Difference, ...]:
        before, after = (self._environments(run).of_job(self._places(run)[job]) for run in (earlier, later))
        return tuple(differences(before, after))


def trends(summaries: Sequence[RunSummary], wanted: Wanted) -> list[Series]:
    """Return the series of runs that are in order, job by job."""
    by_job: dict[tuple[str, str, str, str, str], list[Series]] = {}
    for series in _History(summaries, wanted).series():
        key = (series.model, str(series.variant), series.release, series.machine, series.gpu)
        by_job.setdefault(key, []).append(series)
    return [series for job in by_job.values() for series in job]
