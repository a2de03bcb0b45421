import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runner.support import text as text_module
from runner.support.text import NotText, TextFile, decode, read_leniently

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=40)
UNICODE = {
    "utf-8": "",
    "utf-8-sig": "",
    "utf-16-le": "\ufeff",
    "utf-16-be": "\ufeff",
    "utf-32-le": "\ufeff",
}


def read_in_pieces(content):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "_PIECE_BYTES", 8)
        Path(folder, "a").write_bytes(content)
        return "".join(TextFile.from_path(Path(folder, "a")).lines())


# Text that starts like a misread byte order mark is refused, as the next test shows.
@given(TEXTS.filter(lambda text: not text.startswith(("ÿþ", "þÿ"))), st.sampled_from(sorted(UNICODE)))
@example("§±µ°", "utf-8")
@example("# coding: cp1252\né", "utf-8")
@example("ab😀😀😀😀", "utf-16-le")
def test_unicode_is_read_back_however_odd_it_looks(text, encoding):
    content = (UNICODE[encoding] + text).encode(encoding)
    decoded = decode(content, "a")
    assert decoded.text == read_in_pieces(content) == text
    assert decode(decoded.text.encode(decoded.encoding), "a") == decoded


@pytest.mark.parametrize("mark", ["ÿþ", "þÿ"])
def test_a_misread_byte_order_mark_is_refused(mark):
    with pytest.raises(NotText, match="UTF-16"):
        decode(f"{mark}a".encode(), "a")


@pytest.mark.parametrize("text", ["é", "€§", "café “au lait”", "plain words at first, " * 9 + "and then a café"])
def test_what_is_not_utf8_is_windows_1252(text):
    assert decode(text.encode("cp1252"), "a").text == read_in_pieces(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04", "a spreadsheet"),
        (b"\x7fELF\x02\0\0", "not a text file"),
        ("text".encode("utf-16-le"), "no byte order mark"),
        ("text".encode("utf-16")[:-1], "is damaged"),
        (b"\xff\xfe\xe5\x65\n", "cut short"),
        ("、".encode("shift_jis"), "neither UTF-8, UTF-16 nor Windows-1252"),
        ("a long start of it".encode("utf-8-sig") + b"\xe9", "mixes two encodings"),
    ],
)
def test_what_is_no_text_is_refused_with_its_cause(content, cause):
    with pytest.raises(NotText, match=cause):
        read_in_pieces(content)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_lenient_reading_keeps_the_ascii_around_any_comment(mark):
    lines = decode(mark + "FROM a\n# 、\nRUN b".encode("shift_jis"), "a", lenient=True).text.split("\n")
    assert (lines[0], lines[2]) == ("FROM a", "RUN b")


def test_a_guess_is_warned_of_once(tmp_path, capsys):
    (tmp_path / "a").write_bytes(b"caf\xe9")
    assert [read_leniently(tmp_path / "a", str(tmp_path)) for _ in range(2)] == ["café", "café"]
    assert capsys.readouterr().err == f"warning: {tmp_path} is not UTF-8, and is read as Windows-1252\n"
