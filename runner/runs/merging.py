"""Read a run with its reruns laid over it."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from runner.clusters.registry import catch_up
from runner.records import Plan, Run
from runner.results.lookup import find_run
from runner.results.reruns import family_of, merged
from runner.results.store import read_run
from runner.runs.comparing import baseline_for
from runner.specs.baseline import ACCEPTED


def read_merged(results: Path, name: str) -> Run:
    """Read the first run that this name leads back to, with all its reruns."""
    folders = family_of(find_run(results, name), results)
    for folder in folders:
        catch_up(folder)
    family = [read_run(folder) for folder in folders]
    run = merged(family)
    return run if run.plan.has_baseline else replace(run, plan=_with_baseline_of_reruns(run, family))


def _with_baseline_of_reruns(run: Run, family: list[Run]) -> Plan:
    """A rerun's baseline was chosen for its own jobs, so it is chosen again for all."""
    own = {Path(each.folder).name for each in family}
    for plan in (each.plan for each in reversed(family)):
        if plan.chosen_baseline and plan.chosen_baseline.choice == ACCEPTED:
            return replace(run.plan, chosen_baseline=baseline_for(run.plan, Path(run.folder).parent, ACCEPTED))
        if plan.baseline and Path(plan.baseline).name not in own:
            return replace(run.plan, baseline=plan.baseline)
    return run.plan
