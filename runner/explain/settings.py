"""Find the smallest change of settings that fixes a job."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations, islice

from msgspec.structs import replace

from runner.errors import UsageError
from runner.explain.records import ConfirmedCase, Notes
from runner.explain.rules import SettingChange, rules_of
from runner.specs.base import Variant, variant_text
from runner.specs.job import Job, Toggles
from runner.suite.jobs import with_setting

MAX_PAIRS = 30


def find_cure(confirmed: ConfirmedCase, notes: Notes) -> None:
    """Search for settings that fix the job.

    Narrow switches come first. Turning optimization off, or leaving the GPU, fixes much and says little.
    """
    search = _Search(confirmed, notes)
    job, toggles = confirmed.job, confirmed.toggles
    rules = rules_of(job)

    def effective(changes: list[SettingChange]) -> list[SettingChange]:
        return [change for change in changes if _has_effect(job, change, toggles)]

    switches = effective(_common_switches(job, toggles) + rules.switches(job, toggles))
    for key, value in switches:
        search.report({key: value})
    if notes.findings:
        return

    levels = effective(rules.lower_levels(job))
    lowest = levels[-1:]
    # Where the lowest level does not fix it, one launch has ruled out the rest.
    if lowest and search.fixes(dict(lowest)) and search.report_first({key: value} for key, value in levels):
        return
    if search.report_combination(switches + lowest):
        return
    search.report_first({key: value} for key, value in effective(rules.other_devices(job)))


def with_settings(job: Job, settings: Variant, toggles: Toggles) -> Job:
    for key, value in settings.items():
        job = with_setting(job, key, value, toggles)
    return job


class _Search:
    def __init__(self, confirmed: ConfirmedCase, notes: Notes) -> None:
        self._confirmed = confirmed
        self._notes = notes

    def fixes(self, settings: Variant) -> bool:
        title = f"with {variant_text(settings)}"
        observation = self._confirmed.symptom.look(self._job(settings), title)
        line = f"{title}: {'no change' if observation.state == 'present' else observation.text}"
        if line not in self._notes.tried:
            self._notes.tried.append(line)
        return observation.state == "absent"

    def report(self, settings: Variant) -> bool:
        """Record the settings as a finding if they fix the job, and do so again. Returns whether they did."""
        if not self.fixes(settings):
            return False
        symptom, title = self._confirmed.symptom, f"with {variant_text(settings)}"
        evidence = symptom.separates(self._job(settings), self._confirmed.job, title)
        if not evidence:
            self._notes.tried.append(f"{title}: further launches did not confirm that")
            return False
        fixed, own = self._job(settings).env, self._confirmed.job.env
        variables = [f"It sets {name}={text}" for name, text in fixed.items() if own.get(name) != text]
        variables += [f"It unsets {name}" for name in own if name not in fixed]
        claim = symptom.look(self._job(settings), title).claim
        self._notes.found("toggle", ", ".join(settings), f"{claim} {title}.", evidence, *variables)
        self._notes.cure = self._notes.cure or settings
        return True

    def report_first(self, candidates: Iterable[Variant]) -> bool:
        """Try each in turn until one becomes a finding. Returns whether one did."""
        for settings in candidates:  # noqa: SIM110
            if self.report(settings):
                return True
        return False

    def report_combination(self, changes: list[SettingChange]) -> bool:
        """Try all changes at once and then fewer; else in pairs, since one change may do harm of its own."""
        together = dict(changes)
        if len(together) > 1 and self.fixes(together):
            for key in reversed(list(together)):
                fewer = {name: value for name, value in together.items() if name != key}
                if len(fewer) > 1 and self.fixes(fewer):
                    together = fewer
            return self.report(together)
        pairs = (dict(pair) for pair in combinations(changes, 2) if pair[0][0] != pair[1][0])
        return self.report_first(islice(pairs, MAX_PAIRS))

    def _job(self, settings: Variant) -> Job:
        return with_settings(self._confirmed.job, settings, self._confirmed.toggles)


def _common_switches(job: Job, toggles: Toggles) -> list[SettingChange]:
    """Return the changes that apply to every kind of job: fast math, and each position of the suite's toggles."""
    changes: list[SettingChange] = [("fast_math", not job.fast_math)]
    for name, positions in toggles.items():
        if name != "fast_math":
            changes += [(name, position) for position in positions]
    return changes


def _has_effect(job: Job, change: SettingChange, toggles: Toggles) -> bool:
    key, value = change
    with suppress(UsageError):
        changed = with_setting(job, key, value, toggles)
        if key in job.variant:
            return changed.variant[key] != job.variant[key]
        return replace(changed, id=job.id, variant=job.variant) != job
    return False
