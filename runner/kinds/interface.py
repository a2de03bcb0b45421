"""What each kind of job tells the rest of dlm about running it. A kind's `kind.py` holds one `Kind`, as `KIND`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from runner.kinds.work import Command, LaunchContext, Work
from runner.records import Metric, Row, Verdict
from runner.specs.base import Better
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.specs.sources import Source


class Kind(ABC):
    """Comparing and listing load this too, so a kind imports its heavy parts inside the methods that need them."""

    default_network: str | None = None
    """The container's network where the entry names none. None leaves it to the container engine."""
    unsteady_metrics: tuple[str, ...] = ()
    """Metrics that a launch measures only once, so that a change must be larger to count."""
    descriptive_metrics: tuple[str, ...] = ()
    """Figures that only describe a launch. They have no direction, and are not watched for changes either."""
    csv_format: str = "csv"
    """The format that its users expect of a new file `-o NAME.csv`."""

    @abstractmethod
    def prepare(self, job: Job, runtime: Runtime) -> Work:
        """Make all that the job needs. Raises `SetupError`."""

    @abstractmethod
    def preview(self, job: Job, context: LaunchContext) -> Command:
        """The command for a dry run, with nothing prepared."""

    def sources(self, job: Job) -> list[Source]:
        """The files that the job needs. A cluster prepares a job that has any before it takes a GPU for it."""
        return []

    def fetch(self, job: Job) -> None:
        """Do the downloads only, for cluster nodes that are offline."""
        for source in self.sources(job):
            from runner.assets.sources import download_only

            download_only(source)

    def longest_launch_s(self, job: Job) -> float:
        """The time that a cluster must allow for one launch with all its parts. 0 is no limit."""
        return job.timeout_s

    def direction_of(self, name: str, unit: str) -> Better | None:
        """Which way is better for a metric that was stored with no direction, as an earlier dlm knew fewer."""
        return None

    def min_difference(self, name: str, metrics: Mapping[str, Metric]) -> float:
        """The smallest difference that matters in one of a row's metrics, in its unit, whatever its ratio."""
        return 0.0

    def must_be_positive(self, name: str, unit: str) -> bool:
        """Whether a value of 0 or less means that nothing was measured."""
        return False

    def joined(self, job: Job, verdicts: Sequence[Verdict]) -> Verdict:
        """Make one verdict of those of a job's nodes. The first is that of the node that went wrong, if any did."""
        return verdicts[0]

    def current(self, row: Row) -> Row:
        """A stored row with the names and units that its metrics would get today, for comparisons and the history."""
        return row

    def aligned(self, baseline: Row, candidate: Row) -> Row:
        """The baseline with its tests and metrics under the names that the same ones have in the candidate."""
        return baseline

    def account_for(self, metric: str, slowdown: float, before: Sequence[Verdict], after: Sequence[Verdict]) -> str:
        """Say where a change of speed arose, if the launches of both sides show it. `slowdown` is a ratio of times."""
        return ""

    def compared_settings(self, job: Job) -> dict[str, str]:
        """The settings that a comparison lists where they differ between its two sides."""
        return {}
