import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from runner.executors.logs import LONGEST_LINE_BYTES, Log
from runner.support import secrets


def logged(chunks):
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        with Log(Path(folder, "log"), lines.append) as log:
            for chunk in chunks:
                log.write(chunk)
        return Path(folder, "log").read_bytes(), lines


@given(st.lists(st.sampled_from([b"s3cret-word", b"s3", b"\n", b"\xff", b"text "])), st.integers(1, 9))
def test_however_output_is_cut_it_is_logged_whole_and_masked(pieces, size):
    output = b"".join(pieces)

    with mock.patch.object(secrets, "_hidden", {"s3cret-word"}):
        stored, lines = logged(output[start : start + size] for start in range(0, len(output), size))

    assert stored == output.replace(b"s3cret-word", b"***")
    assert b"".join(lines).rstrip(b"\n") == stored.rstrip(b"\n")
    assert all(chunk.endswith(b"\n") for chunk in lines)


@given(st.lists(st.sampled_from([b"key-28-word", b"28", b"key-", b"\n", b"text "])), st.integers(1, 12))
def test_a_short_secret_is_read_but_not_stored_and_spoils_no_longer_one(pieces, size):
    output = b"".join(pieces)

    with mock.patch.object(secrets, "_hidden", {"key-28-word", "28"}):
        stored, lines = logged(output[start : start + size] for start in range(0, len(output), size))

    readable = output.replace(b"key-28-word", b"***")
    assert stored == readable.replace(b"28", b"***")
    assert b"".join(lines).rstrip(b"\n") == readable.rstrip(b"\n")


def test_an_endless_line_is_passed_on_in_bounded_pieces():
    _, lines = logged([*[b"." * 65536] * 64, b"performance: 1 fps\n"])

    assert max(map(len, lines)) <= LONGEST_LINE_BYTES + 65536
    assert lines[-1].endswith(b"performance: 1 fps\n")


@given(st.lists(st.sampled_from([b"svc-nightly", b":password", b"-and-more", b" ", b"\n"])), st.integers(1, 30))
def test_secrets_that_overlap_leave_no_part_however_the_output_is_cut(pieces, size):
    output = b"svc-nightly:password-and-more " + b"".join(pieces)

    with mock.patch.object(secrets, "_hidden", {"svc-nightly", "svc-nightly:password", "password-and-more"}):
        stored, _ = logged(output[start : start + size] for start in range(0, len(output), size))
        whole, _ = logged([output])

    assert (stored, stored[:4]) == (whole, b"*** ")
