from runner.accuracy.tasks.tables import Column, Table, number_of
from runner.accuracy.tasks.text_files import encoding_of, json_records, lines_of, starts_like_json

from runner.releases.network import PASSWORD


def test_readers_that_take_a_path_and_an_encoding(tmp_path):
    path = tmp_path / "data"
    path.write_text('{"text": "é"}\r\n\r\n{"text": "b"}', encoding="utf-16")

    assert encoding_of(path) == "utf-16"
    assert list(lines_of(path, "utf-16")) == ['{"text": "é"}\n', "\n", '{"text": "b"}']
    assert starts_like_json(path, "utf-16")
    assert list(json_records(path, "utf-16")) == [(1, {"text": "é"}), (3, {"text": "b"})]


def test_a_table_from_a_path(tmp_path):
    (tmp_path / "data").write_text("label;x\n3,800;y\n")
    table = Table(tmp_path / "data", [Column("label", ("label",))], {}, bool)

    assert (table.path, table.encoding) == (tmp_path / "data", "utf-8-sig")
    assert [number_of(record.cells["label"]) for record in table] == [3.8]


def test_the_password_pattern_has_one_group():
    assert PASSWORD.findall("http://me:word@host") == ["word"]
