from hypothesis import given
from hypothesis import strategies as st

from runner.executors.container_options import END_MARK
from runner.executors.container_output import ContainerOutput


def frame(stream, payload):
    return bytes([stream, 0, 0, 0]) + len(payload).to_bytes(4, "big") + payload


@given(st.lists(st.sampled_from([b"line\n", b"\x1e", b"\x1edlm", b"x"])), st.integers(1, 12), st.booleans())
def test_no_output_is_lost_though_the_report_overtakes_it(parts, size, is_marked):
    printed, received = b"".join(parts), []
    output = ContainerOutput(received.append)
    output.feed(frame(2, b"dlm-report 0 0 0 10 0\n"))
    sent = printed + (END_MARK if is_marked else b"")
    for start in range(0, len(sent), size):
        assert not output.is_complete
        output.feed(frame(1, sent[start : start + size]))
    output.flush()
    assert (b"".join(received), output.is_complete) == (printed, is_marked)
