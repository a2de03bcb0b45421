"""Find the smallest change of settings that cures a job."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from msgspec.structs import replace

from runner.errors import UsageError
from runner.explain.inquiry import ConfirmedCase, Notes
from runner.kinds.model.request import engine_name
from runner.specs.base import Setting, Variant, variant_text
from runner.specs.job import Job, Toggles
from runner.specs.model import ModelSpec
from runner.suite.jobs import with_setting
from runner.worker.protocol import CPU_PROVIDER

MAX_PAIRS = 30

_LEVELS = ("all", "extended", "basic", "off")
_Change = tuple[str, Setting]


def find_cure(inquiry: ConfirmedCase, notes: Notes) -> None:
    """Narrow switches come first. Turning optimisation off, or leaving the GPU, cures much and says little."""
    search, job = _Search(inquiry, notes), inquiry.job
    switches, levels, devices = (
        [change for change in changes if _has_effect(job, change, inquiry.toggles)]
        for changes in (_switches(job, inquiry.toggles), _lower_levels(job), _other_devices(job))
    )
    for change in switches:
        search.report(dict([change]))
    if notes.findings:
        return
    if levels and search.cures(dict(levels[-1:])) and any(search.report(dict([level])) for level in levels):
        return
    if not search.report_combination([*switches, *levels[-1:]]):
        any(search.report(dict([device])) for device in devices)


def with_settings(job: Job, settings: Variant, toggles: Toggles) -> Job:
    for key, value in settings.items():
        job = with_setting(job, key, value, toggles)
    return job


class _Search:
    def __init__(self, inquiry: ConfirmedCase, notes: Notes) -> None:
        self._inquiry = inquiry
        self._notes = notes

    def cures(self, settings: Variant) -> bool:
        title = f"with {variant_text(settings)}"
        sighting = self._inquiry.symptom.look(self._job(settings), title)
        line = f"{title}: {'no change' if sighting.state == 'present' else sighting.text}"
        if line not in self._notes.tried:
            self._notes.tried.append(line)
        return sighting.state == "absent"

    def report(self, settings: Variant) -> bool:
        """Make it a finding if it cures, and does so again."""
        if not self.cures(settings):
            return False
        symptom, title = self._inquiry.symptom, f"with {variant_text(settings)}"
        if not (evidence := symptom.separates(self._job(settings), self._inquiry.job, title)):
            self._notes.tried.append(f"{title}: further launches did not bear that out")
            return False
        cured, own = self._job(settings).env, self._inquiry.job.env
        variables = [f"It sets {name}={text}" for name, text in cured.items() if own.get(name) != text]
        variables += [f"It unsets {name}" for name in own if name not in cured]
        claim = symptom.look(self._job(settings), title).claim
        self._notes.found("toggle", ", ".join(settings), f"{claim} {title}.", evidence, *variables)
        self._notes.cure = self._notes.cure or settings
        return True

    def report_combination(self, changes: list[_Change]) -> bool:
        """All at once and then fewer; else in pairs, since one change may do harm of its own."""
        together = dict(changes)
        if len(together) > 1 and self.cures(together):
            for key in reversed(list(together)):
                fewer = {name: value for name, value in together.items() if name != key}
                if len(fewer) > 1 and self.cures(fewer):
                    together = fewer
            return self.report(together)
        pairs = (dict(pair) for pair in combinations(changes, 2) if pair[0][0] != pair[1][0])
        return any(map(self.report, islice(pairs, MAX_PAIRS)))

    def _job(self, settings: Variant) -> Job:
        return with_settings(self._inquiry.job, settings, self._inquiry.toggles)


def _switches(job: Job, toggles: Toggles) -> Iterator[_Change]:
    yield "fast_math", not job.fast_math
    for name, positions in toggles.items():
        yield from ((name, position) for position in positions if name != "fast_math")
    if not isinstance(job.work, ModelSpec):
        own = ((key, value) for key, value in job.variant.items() if key not in (*toggles, "fast_math"))
        yield from ((key, not value) for key, value in own if isinstance(value, bool))
        return
    engine = job.work.engine
    if engine.precision not in (None, "fp32"):
        yield "precision", "fp32"
    if engine.exhaustive_tune:
        yield "exhaustive_tune", False
    if not engine.offload_copy:
        yield "offload_copy", True


def _lower_levels(job: Job) -> Iterator[_Change]:
    """The nearest first."""
    if isinstance(job.work, ModelSpec) and engine_name(job) != "migraphx":
        yield from (("optimization", level) for level in _LEVELS[_LEVELS.index(job.work.engine.optimization) + 1 :])


def _other_devices(job: Job) -> Iterator[_Change]:
    if not isinstance(job.work, ModelSpec):
        return
    engine = job.work.engine
    if engine_name(job) == "ort" and engine.provider != CPU_PROVIDER and (engine.provider or job.vendor):
        if job.vendor and "rocm-ep" in job.release.provides:
            yield "provider", "ROCMExecutionProvider"
        yield "provider", CPU_PROVIDER
    if engine_name(job) == "migraphx" and (engine.target or job.release.target or job.vendor or "ref") != "ref":
        yield "target", "ref"


def _has_effect(job: Job, change: _Change, toggles: Toggles) -> bool:
    key, value = change
    with suppress(UsageError):
        changed = with_setting(job, key, value, toggles)
        if key in job.variant:
            return changed.variant[key] != job.variant[key]
        return replace(changed, id=job.id, variant=job.variant) != job
    return False
