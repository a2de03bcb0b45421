from pathlib import Path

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


def test_the_log_of_another_users_job_holds_only_its_own_lines(dlm, base_image):
    dlm.folder.chmod(0o755)
    dlm.write("s.sh", "echo hi > f; echo last words; exit 1")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, user: nobody}]")
    job = dlm("run", "--image", base_image, "--format", "json").job
    assert (Path(job["log"]).read_text(), "last words" in job["reason"]) == ("last words\n", True)
