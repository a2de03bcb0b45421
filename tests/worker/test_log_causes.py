import pytest

from runner.kinds.model.log_causes import with_causes_from
from runner.worker.failures import EngineFailure
from runner.worker.protocol import Response


@pytest.mark.parametrize(
    ("context", "message"), [("", "bad shape"), ("batch 2: the last", "batch 2: the last: bad shape")]
)
def test_the_logs_error_replaces_the_message_and_keeps_its_context(context, message):
    failure = EngineFailure("fail", "see the log: it says why", is_in_log=True, context=context).record("task")

    response = with_causes_from("MIGraphX Error: bad shape\n", Response(failure=failure))

    assert (response.failure.message, response.failure.phase) == (message, "task")
