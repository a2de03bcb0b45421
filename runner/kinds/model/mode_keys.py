"""The values of the keys `generate` and `scenario`."""

from __future__ import annotations

from typing import cast, get_args

from runner.specs.generation import DEFAULT_NEW_TOKENS, DEFAULT_PROMPT_TOKENS
from runner.specs.load import Scenario, ScenarioSpec
from runner.suite.document import Node
from runner.suite.source_keys import SOURCE
from runner.suite.value_types import (
    DURATION,
    NUMBER,
    RAW_TEXT,
    SWITCH,
    TEXT,
    Key,
    Values,
    ValueType,
    between,
    choice,
    either,
    is_number,
    record,
    shown,
    whole_number,
)

_MOST_TOKENS = 1 << 24
_LONGEST_TEST_S = 30 * 86400.0


def _above_zero(value: float) -> float:
    if value <= 0:
        raise ValueError("this must be above 0")
    return value


def _not_too_many(tokens: int) -> int:
    if tokens > _MOST_TOKENS:
        raise ValueError(f"no model takes more than {_MOST_TOKENS:,} tokens")
    return tokens


def _enough_new_tokens(tokens: int) -> int:
    if tokens < 2:
        raise ValueError("only the tokens after the first read the cache, so write 2 or more")
    return tokens


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the prompt is empty; give a text, or leave it out")
    return text


PROMPT_TOKENS = whole_number(1).then(_not_too_many)
NEW_TOKENS = whole_number(0).then(_enough_new_tokens).then(_not_too_many)

GENERATE_KEYS = (
    Key("prompt_tokens", PROMPT_TOKENS, f"The prompt's length. Default: that of `prompt`, or {DEFAULT_PROMPT_TOKENS}."),
    Key("new_tokens", NEW_TOKENS, f"The tokens to generate. Default: {DEFAULT_NEW_TOKENS}.", also=("max_new_tokens",)),
    Key("prompt", RAW_TEXT.then(_not_blank), "A text to go on from. Default: dlm's, or seeded ids with no tokenizer."),
    Key("tokenizer", SOURCE, "tokenizer.json. Default: the one beside the model."),
    Key("with_past", SOURCE, "A second graph for the later tokens. Default: a decoder_with_past_model beside it."),
    Key("max_kl", between(NUMBER, 0), "A limit on the mean KL divergence, in place of dlm's own limits."),
)
GENERATE: ValueType[Values | None] = either(
    scalar=ValueType(lambda node: Values(node) if SWITCH.read(node) else None, SWITCH.schema),
    mapping=ValueType(record(*GENERATE_KEYS).read, record(*GENERATE_KEYS).schema),
)

_MLPERF_SPELLINGS = {"singlestream": "single-stream", "multistream": "multi-stream"}
SCENARIO_NAME = choice(get_args(Scenario), _MLPERF_SPELLINGS)


def _read_bound(node: Node) -> float:
    if is_number(TEXT.read(node)):
        raise node.error(f"{shown(node)} has no unit", f"Write {TEXT.read(node)}ms or {TEXT.read(node)}s.")
    return round(_TIME.read(node), 12) or 1e-12


_TIME = between(DURATION.then(_above_zero), 0, _LONGEST_TEST_S)
LATENCY_BOUND = ValueType(_read_bound, {"type": "string"})
RATE = between(NUMBER.then(_above_zero), 0, 1e6)
SCENARIO_KEYS = (
    Key("kind", SCENARIO_NAME, "single-stream, multi-stream, server or offline.", also=("name", "type"), required=True),
    Key(
        "latency_bound",
        LATENCY_BOUND,
        "For server, the time that 99% of queries must keep. Default: ten times the model's, and at least 50ms.",
        also=("latency", "target_latency"),
        field="latency_bound_s",
    ),
    Key(
        "rate",
        RATE,
        "For server, the queries a second. Default: the highest that holds the bound.",
        also=("qps", "target_qps"),
    ),
    Key("samples_per_query", whole_number(1), "For multi-stream. Default: 8."),
    Key("duration", _TIME, "How long the test lasts at least. Default: 1s.", field="duration_s"),
    Key("official", SWITCH, "Test for MLPerf's 10 minutes. Default: off."),
)
_ONLY_FOR = {"latency_bound_s": "server", "rate": "server", "samples_per_query": "multi-stream"}


def _scenario_spec(values: Values) -> ScenarioSpec:
    for field, kind in _ONLY_FOR.items():
        if field in values and values["kind"] != kind:
            raise values.nodes[field].error(f"only the scenario {kind} has this", "Remove it.")
    if values.get("official") and "duration_s" in values:
        raise values.nodes["duration_s"].error("`official` sets the duration", "Keep one.")
    return values.make(ScenarioSpec)


_NAME_OR_OFF = choice((*get_args(Scenario), "off"), {**_MLPERF_SPELLINGS, "false": "off", "no": "off", "none": "off"})
SCENARIO: ValueType[ScenarioSpec | None] = either(
    scalar=_NAME_OR_OFF.then(lambda kind: None if kind == "off" else ScenarioSpec(cast(Scenario, kind))),
    mapping=record(*SCENARIO_KEYS).then(_scenario_spec),
)
