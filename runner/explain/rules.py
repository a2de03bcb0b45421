"""What `dlm explain` may try on a job of each kind. A kind's optional `explain_rules.py` holds its `RULES`."""

from __future__ import annotations

from runner.explain.records import Case, ConfirmedCase, Search
from runner.kinds.registry import kind_name, module_of
from runner.specs.base import Setting
from runner.specs.job import Job, Toggles

SettingChange = tuple[str, Setting]
"""A key and a value, as `--set` takes them."""


class ExplainRules:
    """The defaults suit any program: dlm flips its switches, bisects its releases and reads its log."""

    has_independent_tests = True
    """Whether a failure is gone once the tests that failed pass, though others fail."""

    def is_named_by(self, job: Job, name: str) -> bool:
        """Whether the command's argument means this job, other than by its model's name or its id."""
        return False

    def lightened(self, job: Job, case: Case) -> Job:
        """Return the job without the work that costs time and has no bearing on the case."""
        return job

    def switches(self, job: Job, toggles: Toggles) -> list[SettingChange]:
        """Return the narrow changes to try, beside fast math and the suite's toggles."""
        return [
            (key, not value)
            for key, value in job.variant.items()
            if isinstance(value, bool) and key != "fast_math" and key not in toggles
        ]

    def lower_levels(self, job: Job) -> list[SettingChange]:
        """Return the levels of optimization below the job's own, the nearest first."""
        return []

    def other_devices(self, job: Job) -> list[SettingChange]:
        """Return the changes that move the work elsewhere, the nearest first. They are tried last."""
        return []

    def failure_searches(self, confirmed: ConfirmedCase) -> dict[str, Search]:
        """Return the kind's own searches for the cause of a failure, by name."""
        return {}

    def slowdown_searches(self, metric: str) -> dict[str, Search]:
        """Return the kind's own searches for why this metric regressed, by name."""
        return {}


_DEFAULT = ExplainRules()


def rules_of(job: Job) -> ExplainRules:
    """Return the rules of the job's kind. A kind that has none, or that this dlm lacks, gets the defaults."""
    module = module_of(kind_name(job), "explain_rules")
    return module.RULES if module else _DEFAULT
