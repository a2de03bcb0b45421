"""Generation and scenarios as points of a matrix, beside the older meanings of the same names."""

import pytest

from runner.analysis.metrics import headlines
from runner.cli.main import build_parser
from runner.cli.requests import run_request
from runner.errors import DlmError
from runner.runs.selection import select_jobs
from runner.specs.load import ScenarioSpec


@pytest.fixture
def specs_of(tmp_path):
    def plan(keys, *options, defaults=""):
        suite = tmp_path / "models.yaml"
        suite.write_text(f"{{defaults: {{{defaults}}}, models: [{{name: a, onnx: m.onnx, {keys}}}]}}")
        typed = build_parser(["run"]).parse_args(["run", "--models", str(suite), *options])
        return [job.work for job in select_jobs(run_request(typed)).jobs]

    return plan


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("matrix: {rate: [200], latency_bound: [10ms], scenario: [server]}", ""),
        ("scenario: server, matrix: {rate: [200], latency_bound: [0.01s]}", ""),
        ("scenario: offline", "--scenario server --set rate=200 --set latency_bound=10ms"),
        ("", "--set latency_bound=10ms --set rate=200.0 --set scenario=server"),
    ],
)
def test_a_servers_values_are_set_wherever_the_scenario_comes_from(specs_of, keys, options):
    (spec,) = specs_of(keys, *options.split())
    assert (spec.scenario, spec.dims) == (ScenarioSpec("server", latency_bound_s=0.01, rate=200), {})


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ("matrix: {scenario: [server, offline], rate: [10, 20]}", "", "only the scenario server has a 'rate'"),
        ("matrix: {latency_bound: [5ms]}", "", "only the scenario server has a 'latency_bound'"),
        ("matrix: {generate: [on, off], new_tokens: [4]}", "", "no effect with generate=off"),
        ("matrix: {new_tokens: [1], generate: [on]}", "", "write 2 or more"),
        ("", "--generate --set generate=off", "contradicts --generate"),
        ("", "--scenario server --set scenario=offline", "contradicts --scenario"),
    ],
)
def test_no_variant_is_labelled_with_a_value_that_it_lacks(specs_of, keys, options, cause):
    with pytest.raises(DlmError, match=cause):
        specs_of(keys, *options.split())


def test_another_scenario_drops_a_servers_sweep_and_an_entry_can_opt_out(specs_of):
    assert len(specs_of("scenario: server, matrix: {rate: [100, 200]}", "--scenario", "offline")) == 1
    assert specs_of("scenario: off", defaults="scenario: offline")[0].scenario is None


def test_dimensions_and_metrics_of_the_same_names_keep_their_meaning(specs_of):
    assert specs_of("matrix: {rate: [16000], new_tokens: [1]}")[0].dims == {"rate": 16000, "new_tokens": 1}
    (spec,) = specs_of("dims: {rate: 8}, scenario: server, matrix: {rate: [16000]}")
    assert (spec.dims, spec.scenario.rate) == ({"rate": 16000}, None)

    of_script = {"time_per_token", "tokens_per_second"}
    assert headlines(of_script) == of_script
    assert headlines({*of_script, *(f"time_per_token_p{rank}" for rank in (50, 90, 99))}) == {"time_per_token"}
