"""Name the operators that account for a change in a model's time, from the profiles of both sides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from statistics import median

from runner.kinds.model.profiles import WHOLE_RUN, TimeProfile, profiles_in
from runner.records import Verdict
from runner.specs.load import ALL_METRICS
from runner.worker.generation.messages import FIRST_TOKEN, LATER_TOKEN

_MAX_NAMED = 3
_ENOUGH_NAMED, _WORTH_NAMING = 0.8, 0.15
# Below this share of the change, the cause lies outside the operators.
_ACCOUNTS_FOR = 0.3
# Operators whose times all changed by the same factor, within this, point to the machine and not to any of them.
_ALIKE = 0.25
_MAIN_SHARE = 0.05


def account_for(metric: str, slowdown: float, before: Sequence[Verdict], after: Sequence[Verdict]) -> str:
    """`slowdown` is the new time over the old. The text is empty unless both sides were profiled."""
    old, new = (_profiles_behind(metric, side) for side in (before, after))
    if not (old and new):
        return ""
    was, now = (_medians(side, lambda profile: profile.operators) for side in (old, new))
    sign = 1 if slowdown > 1 else -1
    moves = {name: sign * (now.get(name, 0.0) - was.get(name, 0.0)) for name in {**was, **now}}
    total_was, total_now = sum(was.values()), sum(now.values())
    totals = f"{total_was:.3g} to {total_now:.3g} ms"
    # Profiling adds to each node's time, so the operators' sum may be more than a run really took.
    time_name = "latency_p50" if metric in ALL_METRICS else metric
    times_was = [launch.metrics[time_name].value for launch in before if time_name in launch.metrics]
    if sum(moves.values()) <= _ACCOUNTS_FOR * abs(slowdown - 1) * min(total_was, median(times_was or [total_was])):
        return f"the operators do not account for it: together they went from {totals}"
    if _moved_alike(was, now):
        return f"no operator stands out: the main ones changed alike, and all together from {totals}"

    gross, covered = sum(move for move in moves.values() if move > 0), 0.0
    named: list[str] = []
    for name in sorted(moves, key=lambda name: -moves[name])[:_MAX_NAMED]:
        if named and (covered >= _ENOUGH_NAMED * gross or moves[name] < _WORTH_NAMING * gross):
            break
        covered += moves[name]
        node = _main_node(name, sign * moves[name], old, new)
        named.append(f"{name} {_move_text(was.get(name), now.get(name))}{node}")
    return f"{covered / gross:.0%} of the time {'added' if sign > 0 else 'saved'} is in {'; '.join(named)}"


def _profiles_behind(metric: str, launches: Sequence[Verdict]) -> list[TimeProfile]:
    """Return each launch's profile of the step that a metric times."""
    base, _, size = metric.partition("@")
    steps = {"ttft": FIRST_TOKEN, "time_per_token": LATER_TOKEN}
    if base in steps:
        name = steps[base]
    elif base in ("latency_p50", *ALL_METRICS):
        name = f"batch={size}" if size else WHOLE_RUN
    else:
        return []
    return [profiles[name] for launch in launches if name in (profiles := profiles_in(launch))]


def _medians(profiles: Sequence[TimeProfile], times: Callable[[TimeProfile], Mapping[str, float]]) -> dict[str, float]:
    tables = list(map(times, profiles))
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: median(table.get(name, 0.0) for table in tables) for name in names}


def _moved_alike(was: Mapping[str, float], now: Mapping[str, float]) -> bool:
    total_was, total_now = sum(was.values()), sum(now.values())
    main = {name for side in (was, now) for name, ms in side.items() if ms >= _MAIN_SHARE * sum(side.values()) > 0}
    if len(main) < 2 or not all(was.get(name) for name in main):
        return False
    overall = total_now / total_was - 1
    return all(abs(now.get(name, 0.0) / was[name] - 1 - overall) <= _ALIKE * abs(overall) for name in main)


def _main_node(operator: str, move_ms: float, old: Sequence[TimeProfile], new: Sequence[TimeProfile]) -> str:
    """Name the node that makes up most of its operator type's change, if one does."""

    def times(profile: TimeProfile) -> dict[str, float]:
        return {node.name: node.ms for node in profile.nodes if node.operator == operator}

    was, now = _medians(old, times), _medians(new, times)
    if was and now and not was.keys() & now.keys():  # the nodes have other names now
        return ""
    # A node that a profile left out took at most as long as the last that it kept.
    floor_was, floor_now = (max(map(_unlisted_ms, side)) for side in (old, new))
    for name in {**now, **was}:
        if (now.get(name, floor_now) - was.get(name, floor_was)) / move_ms > 0.5:
            return f", mostly in the node '{name}'"
    return ""


def _unlisted_ms(profile: TimeProfile) -> float:
    return profile.nodes[-1].ms if profile.node_count > len(profile.nodes) > 0 else 0.0


def _move_text(was: float | None, now: float | None) -> str:
    if was is None:
        return f"(new, {now:.3g} ms)"
    if now is None:
        return f"(gone, {was:.3g} ms)"
    return f"({was:.3g} to {now:.3g} ms)"
