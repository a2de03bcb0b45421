"""Choose, for each job of a plan, the earlier result that it is compared with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.records import Plan
from runner.results.acceptances import KnownJob, Scope, read_acceptances
from runner.results.lookup import find_run, named_folder, newest_first, with_label
from runner.results.store import run_folders
from runner.runs.baseline_offers import Offer, offers_of_acceptances, offers_of_runs
from runner.runs.reselection import stored_request
from runner.specs.baseline import ACCEPTED, LATEST, Baseline, BaselineSource, Counterpart, JobName
from runner.suite.selecting import EVERYTHING, Catalogue, has_short_names

MAX_UNTIMED_RESULTS = 100
"""How many of a job's failures and skips are looked past for a result with timings."""


def is_choice(results: Path, name: str) -> bool:
    """Whether a baseline's name chooses a result for each job, where any other names one run."""
    return (name in (LATEST, ACCEPTED) or "=" in name) and not named_folder(results, name)


def choose_baseline(plan: Plan, results: Path, choice: str) -> Baseline:
    """Raises `UsageError` for a label that looks mistyped, and for an acceptance that cannot be read."""
    problems: list[str] = []
    if choice == ACCEPTED:
        offers = offers_of_acceptances(read_acceptances(results), results)
    else:
        folders = newest_first(run_folders(results))
        key, _, value = choice.partition("=")
        # The first run that has the label itself must be able to start.
        if choice != LATEST and folders and plan.labels.get(key) != value:
            find_run(results, choice)
        offers = offers_of_runs(plan, folders if choice == LATEST else with_label(folders, choice), problems)
    search = _Search(plan)
    search.read(offers)
    return replace(search.baseline(choice), problems=tuple(problems))


def missing_from(plan: Plan, results: Path) -> list[KnownJob]:
    """List the jobs that have an accepted result, and that this plan's selection should have given it too."""
    search = _Search(plan)
    search.read(offers_of_acceptances(read_acceptances(results), results))
    return [found.job for found in search.missing()]


@dataclass
class _Found:
    """A job's newest result, and its newest with timings. Each is in one of the offers that were read."""

    job: KnownJob
    offer: int
    timed_offer: int | None = None
    results_seen: int = 0

    @property
    def is_settled(self) -> bool:
        return self.timed_offer is not None or self.results_seen >= MAX_UNTIMED_RESULTS


class _Search:
    """Goes back through the offers until every job has its result."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._scope = Scope.from_plan(plan)
        self._jobs = {job.name: job for job in map(KnownJob.from_job, plan.jobs)}
        self._releases_of = Counter(name[:2] for name in self._jobs)
        self._sources: list[BaselineSource] = []
        self._found: dict[JobName, _Found] = {}
        self._retired: set[JobName] = set()
        self._absent: set[JobName] = set()
        """Jobs that the plan's selection would take, and that it lacks."""
        self._expects_more = not (plan.parent or plan.is_check)

    def read(self, offers: Iterable[Offer]) -> None:
        """Read those of the plan's own suite and machine, and the others only for what is still lacking."""
        others = []
        for offer in offers:
            if self._scope.is_alike(offer.scope):
                self._take(offer)
            elif self._scope.shares_machine(offer.scope):
                others.append(offer)
            if self._is_done():
                return
        for offer in others:
            self._take(offer)
            if self._is_done():
                return

    def _is_of_this_suite(self, offer: Offer) -> bool:
        """A suite whose file is gone, and that has jobs in common with this one, has been renamed."""
        if offer.scope.suite == self._scope.suite:
            return True
        if not (self._plan.suite and offer.scope.suite) or Path(self._plan.suite).with_name(offer.scope.suite).exists():
            return False
        return any(job.name[:2] in self._releases_of for job in offer.jobs)

    def _is_done(self) -> bool:
        has_own = all(name in self._found and self._found[name].is_settled for name in self._jobs)
        return has_own and not self._expects_more and self._absent <= self._found.keys()

    def _take(self, offer: Offer) -> None:
        self._retired.update(job.name for job in offer.retired)
        jobs = {job.name: job for job in offer.jobs}
        may_be_missed = self._expects_more and offer.is_expected and offer.scope.settings == self._scope.settings
        if may_be_missed and self._is_of_this_suite(offer):
            others = [job for name, job in jobs.items() if name not in self._jobs and name not in self._retired]
            self._absent.update(job.name for job in self._selected(others))
        self._expects_more = self._expects_more and not offer.is_whole

        wanted = {job.id for name, job in jobs.items() if self._wants(name)}
        if not wanted:
            return
        place = len(self._sources)
        self._sources.append(offer.source)
        for job in offer.finished(wanted):
            found = self._found.setdefault(job.name, _Found(job, place))
            found.results_seen += 1
            if job.timed:
                found.timed_offer = place

    def _wants(self, name: JobName) -> bool:
        if name in self._retired or (name in self._found and self._found[name].is_settled):
            return False
        return name in self._absent or name[:2] in self._releases_of

    def _selected(self, jobs: Sequence[KnownJob]) -> list[KnownJob]:
        """Return those that the plan's tags select, going by the tags that they had."""
        if not jobs:
            return []
        selection = stored_request(self._plan).selection
        catalogue, short_names = Catalogue([]), has_short_names(self._plan.jobs)
        for position, job in enumerate(jobs):
            catalogue.add(position, job.model, job.tags, short_names=short_names)
        tags = selection.tags or self._plan.default_tags or [EVERYTHING]
        return [jobs[position] for position in catalogue.selected(tags) - catalogue.selected(selection.exclude)]

    def _matched(self, *, always_any_release: bool) -> dict[JobName, _Found]:
        """A job with no result on its release gets the newest on any, where the plan has it on no other, or always."""
        on_any_release: dict[tuple[str, str], _Found] = {}
        for name, found in sorted(self._found.items(), key=lambda entry: -entry[1].offer):
            on_any_release[name[:2]] = found
        matched = {}
        for name in self._jobs:
            if name in self._found:
                matched[name] = self._found[name]
            elif name[:2] in on_any_release and (always_any_release or self._releases_of[name[:2]] == 1):
                matched[name] = on_any_release[name[:2]]
        return matched

    def missing(self) -> list[_Found]:
        own_releases = {release for _, _, release in self._jobs}

        def is_missing(name: JobName) -> bool:
            """A job that the plan has on other releases only was not asked for on this one."""
            return name[2] in own_releases or name[:2] not in self._releases_of

        return [found for name, found in self._found.items() if name in self._absent and is_missing(name)]

    def baseline(self, choice: str) -> Baseline:
        matched = self._matched(always_any_release=choice == ACCEPTED)
        chosen = [(self._jobs[name].id, found) for name, found in matched.items()]
        chosen += [(found.job.id, found) for found in self.missing()]
        jobs: dict[int, dict[str, str]] = {}
        for _, found in chosen:
            for offer in (found.offer, found.timed_offer):
                if offer is not None:
                    jobs.setdefault(offer, {})[found.job.id] = found.job.model
        places = {offer: place for place, offer in enumerate(sorted(jobs))}

        def counterpart(job_id: str, found: _Found) -> Counterpart:
            timed = None if found.timed_offer is None or found.timed_offer == found.offer else places[found.timed_offer]
            return Counterpart(job_id, found.job.id, places[found.offer], timed)

        sources = tuple(
            replace(self._sources[offer], jobs=tuple(jobs[offer]), models=tuple(dict.fromkeys(jobs[offer].values())))
            for offer in places
        )
        return Baseline(choice, sources, tuple(counterpart(*pair) for pair in chosen))
