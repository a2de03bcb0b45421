"""The calibration's retries and the server's search, against a stand-in for LoadGen whose answers are known."""

import numpy as np
import pytest

from runner.errors import SuiteError
from runner.kinds.model.load.verdict import with_load
from runner.kinds.model.mode_keys import SCENARIO
from runner.records import Status, Verdict
from runner.specs.load import ScenarioSpec
from runner.suite.document import Node, Origin
from runner.worker.journal import Journal
from runner.worker.load.messages import DETAIL_LOG, DetailLog, Load, LoadResult
from runner.worker.load.sampling import OutputSampler
from runner.worker.load.scenarios import ScenarioTests
from runner.worker.protocol import Model, Request


class KnownLoadGen:
    min_queries = 459

    def __init__(self, holds, capacity=1000):
        self.holds, self.capacity, self.tests = holds, capacity, []

    def test(self, folder, rate, duration_s, bound_ms):
        self.tests.append((rate, duration_s))
        is_valid = self.holds(rate, duration_s)
        values = {"result_min_duration_met": is_valid, "result_samples_per_second": self.capacity}
        return DetailLog({"result_validity": "VALID" if is_valid else "INVALID", **values}, ())


def deciding_test(tmp_path, load, loadgen):
    tests = ScenarioTests(Request(Model("m"), "", ()), load, loadgen, Journal(tmp_path), capacity=1000)
    folder = tests.serve() if load.scenario == "server" else tests.run_until_long_enough()
    return loadgen.tests[int(folder.name.removeprefix("trial-")) - 1]


@pytest.mark.parametrize(("highest", "capacity"), [(90, 1000), (333, 1000), (980, 1000), (2500, 3000)])
def test_the_search_ends_just_below_the_highest_rate_that_holds(tmp_path, highest, capacity):
    loadgen = KnownLoadGen(lambda rate, _: rate <= highest, capacity)
    rate, _ = deciding_test(tmp_path, Load("server"), loadgen)
    assert 0.95 * highest <= rate <= highest
    assert len(loadgen.tests) <= 9


def test_a_long_test_confirms_what_short_ones_found(tmp_path):
    loadgen = KnownLoadGen(lambda rate, duration_s: rate <= (800 if duration_s <= 1 else 700))
    rate, duration_s = deciding_test(tmp_path, Load("server", duration_s=600), loadgen)
    assert (630 <= rate <= 700, duration_s) == (True, 600)


def test_a_server_with_a_rare_late_answer_is_tested_for_longer(tmp_path):
    class Spiky(KnownLoadGen):
        def test(self, *arguments):
            values = super().test(*arguments).values
            if values["result_validity"] == "VALID" and self.min_queries < 1500:
                values.update(result_validity="INVALID", result_perf_constraints_met=True, early_stopping_met=False)
            return DetailLog({**values, "result_query_count": self.min_queries}, ())

    rate, _ = deciding_test(tmp_path, Load("server"), Spiky(lambda rate, _: rate <= 700))
    assert 665 <= rate <= 700


def test_a_test_that_ended_too_soon_is_run_again_at_the_rate_that_it_showed(tmp_path):
    loadgen = KnownLoadGen(lambda rate, _: rate >= 5000, capacity=5000)
    assert deciding_test(tmp_path, Load("offline"), loadgen) == (6000, 1)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "has no result"),
        ([("result_validity", "VALID", False), ("error_runtime", "Lost a query", True)], "Lost a query"),
        (
            [("result_validity", "INVALID", False), ("result_invalid_reason", "Too short. ", False)],
            "INVALID: Too short",
        ),
    ],
)
def test_only_a_log_that_says_valid_passes(tmp_path, entries, cause):
    (tmp_path / "loadgen").mkdir()
    line = ':::MLLOG {{"key": "{}", "value": "{}", "metadata": {{"is_error": {:d}}}}}\n'
    (tmp_path / "loadgen" / DETAIL_LOG).write_text("".join(line.format(*entry) for entry in entries))
    verdict = with_load(Verdict(Status.PASS), ScenarioSpec("offline"), LoadResult(finished=True), tmp_path, 1)
    assert (verdict.status, verdict.metrics) == (Status.ERROR, {})
    assert cause in verdict.reason


def test_one_bad_output_among_many_is_kept_beside_a_noisy_one_though_its_buffer_is_reused():
    first, buffer = np.array([1.0, np.nan, 3.0]), np.empty(3)
    sampler = OutputSampler({0: {"noisy": first, "y": first}})
    for query in range(200):
        buffer[:] = first * (1.01 if query == 77 else 1)
        sampler.offer(0, {"noisy": first * (1 + query / 1000), "y": buffer}, run_s=1000)
    assert [outputs["y"][0] for _, outputs in sampler.kept()] == [1, 1.01]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"kind": "server", "latency_bound": 15}, "has no unit"),
        ({"kind": "offline", "latency_bound": "15ms"}, "only the scenario server"),
        ({"kind": "server", "rate": 0}, "above 0"),
        ({"kind": "offline", "official": True, "duration": "5s"}, "sets the duration"),
        ("sever", "Did you mean 'server'"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(tmp_path, typed, cause):
    with pytest.raises(SuiteError, match=cause):
        SCENARIO.read(Node.from_data(typed, Origin("models.yaml", tmp_path)))
