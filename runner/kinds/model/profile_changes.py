"""Name the operators that account for a change in a model's time, from the profiles of both sides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from statistics import median

from runner.kinds.model.profiles import TimeProfile, profiles_in
from runner.records import Verdict
from runner.specs.load import ALL_METRICS
from runner.worker.generation.messages import FIRST_TOKEN, LATER_TOKEN

_MAX_NAMED = 3
_ENOUGH_NAMED, _WORTH_NAMING = 0.8, 0.15
# Below this share of the change, the cause lies elsewhere.
_ACCOUNTS_FOR = 0.3
# onnxruntime counts whole microseconds, so the ratio of a shorter time is mostly rounding.
_MIN_MEASURED_MS = 0.005
_MIN_OPERATORS_FOR_DRIFT, _MIN_DRIFT = 3, 1.1
# Where all operators drifted, one stands out only by this further factor.
_BEYOND_DRIFT = 1.25


def account_for(metric: str, slowdown: float, before: Sequence[Verdict], after: Sequence[Verdict]) -> str:
    """`slowdown` is the new time over the old. The text is empty unless both sides were profiled."""
    old, new = (_profiles_behind(metric, side) for side in (before, after))
    if not (old and new):
        return ""
    was, now = (_least(side, lambda profile: profile.operators) for side in (old, new))
    sign, drift = 1 if slowdown > 1 else -1, _drift(was, now)
    moves = {name: sign * (now.get(name, 0.0) / drift - was.get(name, 0.0)) for name in {**was, **now}}
    gone = [name for name in was if name not in now]
    moves = _with_renames_offset(moves, gone, [name for name in now if name not in was])
    if drift != 1:
        moves = {
            name: move for name, move in moves.items() if _factor(was.get(name), now.get(name), drift) > _BEYOND_DRIFT
        }

    # Profiling adds to each node's time, so the operators' sum may be more than a run really took.
    total_was, total_now = sum(was.values()), sum(now.values())
    time_name = "latency_p50" if metric in ALL_METRICS else metric
    run_ms = min([total_was, *(launch.metrics[time_name].value for launch in before if time_name in launch.metrics)])
    totals = f"{total_was:.3g} to {total_now:.3g} ms"
    enough_ms = _ACCOUNTS_FOR * abs(slowdown - 1) * run_ms
    if sum(moves.values()) <= enough_ms:
        if sign * (total_now - total_was) > enough_ms:
            return f"no operator stands out: most changed alike, and all together from {totals}"
        return f"the operators do not account for it: together they went from {totals}"

    gross, covered = sum(move for move in moves.values() if move > 0), 0.0
    named: list[str] = []
    for name in sorted(moves, key=lambda name: -moves[name])[:_MAX_NAMED]:
        if named and (covered >= _ENOUGH_NAMED * gross or moves[name] < _WORTH_NAMING * gross):
            break
        covered += moves[name]
        node = _main_node(name, sign * moves[name], drift, old, new)
        named.append(f"{name} {_move_text(was.get(name), now.get(name))}{node}")
    named += [f"{name} is gone ({was[name]:.3g} ms)" for name in gone[:1] if sign > 0]
    beyond = "" if drift == 1 else f" beyond the {drift - 1:+.0%} that most share"
    return f"the operators went from {totals}. {'Slower' if sign > 0 else 'Faster'}{beyond}: {'; '.join(named)}"


def _profiles_behind(metric: str, launches: Sequence[Verdict]) -> list[TimeProfile]:
    """Return each launch's profile of the step that a metric times."""
    base, _, size = metric.partition("@")
    steps = {"ttft": FIRST_TOKEN, "time_per_token": LATER_TOKEN}
    if base not in (*steps, "latency_p50", *ALL_METRICS):
        return []
    by_launch = [profiles for launch in launches if (profiles := profiles_in(launch))]
    if base in steps or size:
        name = steps.get(base, f"batch={size}")
        return [profiles[name] for profiles in by_launch if name in profiles]
    # The only one, or that of the largest batch, or of the later tokens.
    return [list(profiles.values())[-1] for profiles in by_launch]


def _least(profiles: Sequence[TimeProfile], times: Callable[[TimeProfile], Mapping[str, float]]) -> dict[str, float]:
    """A profile is short, and a busy machine only adds to it, so the least of several is the truest."""
    least: dict[str, float] = {}
    for table in map(times, profiles):
        least.update({name: min(ms, least.get(name, ms)) for name, ms in table.items()})
    return least


def _with_renames_offset(moves: dict[str, float], gone: Sequence[str], new: Sequence[str]) -> dict[str, float]:
    """A fusion replaces some operator types with others. Only the difference between the two is a change."""
    sizes = [sum(abs(moves[name]) for name in names) for names in (gone, new)]
    offset = dict(moves)
    for names, size in zip((gone, new), sizes, strict=True):
        offset.update({name: moves[name] * (1 - min(sizes) / size) for name in names if size})
    return offset


def _drift(was: Mapping[str, float], now: Mapping[str, float]) -> float:
    """Return the factor by which most operator types changed, as they do when the machine is slower. Else 1."""
    ratios = [now[name] / ms for name, ms in was.items() if min(ms, now.get(name, 0.0)) >= _MIN_MEASURED_MS]
    if len(ratios) < _MIN_OPERATORS_FOR_DRIFT:
        is_shared = len(ratios) > 1 and max(ratios) / min(ratios) < _MIN_DRIFT
        ratios = ratios if is_shared else [1.0]
    drift = median(ratios)
    return drift if max(drift, 1 / drift) >= _MIN_DRIFT else 1.0


def _factor(was: float | None, now: float | None, drift: float) -> float:
    """Return how many times longer or shorter an operator has become, beyond the drift."""
    if not (was and now):
        return float("inf")
    return max(now / drift / was, was * drift / now)


def _main_node(
    operator: str, move_ms: float, drift: float, old: Sequence[TimeProfile], new: Sequence[TimeProfile]
) -> str:
    """Name the node that makes up most of its operator type's change, if one does."""

    def times(profile: TimeProfile) -> dict[str, float]:
        return {node.name: node.ms for node in profile.nodes if node.operator == operator}

    was, now = _least(old, times), _least(new, times)
    if was and now and not was.keys() & now.keys():  # the nodes have other names now
        return ""
    # A node that a profile left out took at most as long as the last that it kept.
    floor_was, floor_now = (max(map(_unlisted_ms, side)) for side in (old, new))
    for name in {**now, **was}:
        if (now.get(name, floor_now) / drift - was.get(name, floor_was)) / move_ms > 2 / 3:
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
