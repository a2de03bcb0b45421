import csv
import io
import json
import tempfile
import tracemalloc
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runner.errors import SetupError
from runner.specs.task import TaskSpec
from runner.support.text import TextFile
from runner.tasks.datasets import locate, samples_of, subset
from runner.tasks.labels import Labels, names_in_file
from runner.tasks.text_files import JsonRecords

SENTIMENT = Labels(("NEGATIVE", "POSITIVE"), 2)
EXPECTED = [(("good, café",), 1), (("bad",), 0), (("good",), 1)]


def read(folder, content, kind="text-classification", labels=SENTIMENT, **settings):
    path = Path(folder, "data.txt")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [
        (sample.texts, sample.answers or sample.target)
        for sample in samples_of(TaskSpec(kind, **settings), path, labels)
    ]


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"good, café",1\nbad,0\ngood,1',
        "sentence\tlabel\ngood, café\t1\nbad\t0\ngood\t1\n",
        "\ufeffLabel;Text\r\nPositive;good, café\r\n;\r\nnegative;bad\r\n\r\nPOSITIVE;good\r\n",
        'Reviews, exported today\n\n,text,label,\n0,"good, café",1.0,\n1,bad,0.0,\n2,good,1.0,\n',
        "sep=;\n text ; label \n good, café ; TRUE \n bad ; false\ngood;1,0\n",
        'text, label\r"good, café", 1\rbad, 0\rtext, label\rgood, 1\r',
        'My reviews\n"good, café",1\nbad,0\ngood,1\n',
        "good, café|positive\nbad|negative\ngood|positive\n",
        "text\tlabel\ngood, café\t1\nbad\t0\ngood\t1\n".encode("utf-16"),
        "text;label\ngood, café;1\nbad;0\ngood;1\n".encode("cp1252"),
        '{"text": "good, café", "label": 1}\n\n{"Label": "negative", "text": "bad"}\n{"text": "good", "label": true}\n',
        '[{"text": "good, café", "label": 1},\n {"text": "bad", "label": 0}, {"text": "good", "label": "1"}]',
    ],
)
def test_the_same_samples_however_they_were_saved(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize("columns", [{"text": "Review", "label": "stars"}, {"text": "3", "label": "2"}])
def test_the_entry_names_or_numbers_its_columns(tmp_path, columns):
    assert read(tmp_path, "id;stars;review\n7;1;good, café\n8;0;bad\n9;1;good\n", columns=columns) == EXPECTED


def test_a_quote_that_never_closes_in_glues_tsv_loses_no_row(tmp_path):
    samples = read(tmp_path, 'sentence\tlabel\n"good\t1\nbad\t0\ngood"\t1\n')
    assert samples == [(('"good',), 1), (("bad",), 0), (('good"',), 1)]


def test_a_spreadsheets_tsv_is_unquoted(tmp_path):
    assert read(tmp_path, 'text\tlabel\n"a ""b""\nc"\t1\n') == [(('a "b"\nc',), 1)]


def test_a_first_row_that_lacks_its_score_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(SetupError, match=":1: this row fills 2 of 3"):
        read(tmp_path, "a,b,\nc,d,1\ne,f,2\n", "sentence-similarity")


def test_pairs_with_and_without_a_header(tmp_path):
    for content in ("a;b;3,8\nc;d;1\n", "id,score,sentence1,sentence2\n1,3.8,a,b\n2,1,c,d\n"):
        assert read(tmp_path, content, "sentence-similarity") == [(("a", "b"), 3.8), (("c", "d"), 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("review,stars\ngood,1\n", r":1: there is no column 'text' or 'sentence' among 'review', 'stars'.*columns:"),
        ("text,label\ngood,1\ngood, really,1\n", r":3: this row has 3 cells.*quotes"),
        ("text,label\ngood,\n", r":2: this row fills 1 of 2"),
        ("text,label\ngood,postive\n", r":2: the label 'postive'.*Did you mean 'POSITIVE'"),
        ("text,label\ngood,2\n", r":2: the label 2 .* 0 to 1"),
        ("text,label\ngood,0.5\n", r":2: the label 0.5"),
        ("text,label\ngood,-1\n", r"use the validation set"),
        ('text,label\n"good,1\nbad,0\n', r":2: this row cannot be read"),
        ("text,label,Label\ngood,1,0\n", r"two columns named 'label'"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": null}\n', r":2: the label is null"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label"\n', r":3: this is not JSON"),
        ('\n[{"text": "a", "label": 1},\n{"text": "b", "label": null}]', r":2, item 2: the label is null"),
        ('[{"text": "a", "label": 1},\n{"text": b}]', r":2: this is not JSON"),
        ('// samples\n{"text": "a", "label": 1}\n', r":2: this is JSON, but the lines above it are not"),
        ("good,1\n,1\n", r":2: a text is empty"),
        ("good,postive\nbad,0\n", r"'postive' is not a label"),
        ("\n\n", "is empty"),
        (b"PK\x03\x04...", "Save it as CSV"),
        (b"PAR1...", "Parquet"),
    ],
)
def test_faults_name_their_place_and_cause(tmp_path, content, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, content)


QUESTION = {"id": "q", "question": "what?", "answers": [{"text": "a", "answer_start": 0}, {"text": "b"}]}


@pytest.mark.parametrize(
    "document",
    [
        {"version": 1.1, "data": [{"paragraphs": [{"qas": [QUESTION], "context": "a b"}]}], "more": [1]},
        {"question": "what?", "context": "a b", "answers": {"text": ["a", "b"]}},
    ],
)
def test_squad_in_its_own_form_and_in_the_hubs(tmp_path, document):
    assert read(tmp_path, json.dumps(document, indent=1), "question-answering") == [(("what?", "a b"), ("a", "b"))]


def test_a_folder_stands_for_its_one_validation_file(tmp_path):
    task = TaskSpec("text-classification")
    for name in ("train.tsv", "dev.tsv", "test.tsv"):
        (tmp_path / name).touch()
    assert locate(task, tmp_path) == tmp_path / "dev.tsv"
    (tmp_path / "val.csv").touch()
    with pytest.raises(SetupError, match=r"several data files \(dev.tsv, val.csv\)"):
        locate(task, tmp_path)


def test_labels_by_synonym_wordnet_id_and_number():
    labels = Labels(("n01440764 tench, Tinca tinca", "Egyptian cat", "crane", "crane"), 4)
    assert [labels.index_of(name, "") for name in ("n01440764", "tinca_tinca", "egyptian cat", "3")] == [0, 0, 1, 3]
    with pytest.raises(SetupError, match="fits the classes 2 and 3"):
        labels.index_of("crane", "")
    stars = Labels(("1", "2", "3"), 3)
    assert stars.index_of("1.0", "") == 0
    with pytest.raises(SetupError, match="none of the model's classes"):
        stars.index_of("0", "")
    with pytest.raises(SetupError, match="2 class names, and the model has 3"):
        Labels(("a", "b"), 3)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "\ufeffx\r\ny\r\n\r\n"), ("a.json", '["x", "y"]'), ("a.json", '{"id2label": {"1": "y", "0": "x"}}')],
)
def test_files_of_class_names(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert names_in_file(tmp_path / name) == ("x", "y")


def test_a_subset_is_seeded_exact_and_uniform():
    assert list(subset(range(100), 5, 100, seed=0)) == [35, 40, 75, 97, 99], "earlier runs would not be comparable"
    counts = Counter(item for seed in range(2000) for item in subset(range(10), 3, 10, seed))
    assert sum(counts.values()) == 6000
    assert all(520 < counts[item] < 680 for item in range(10))


@pytest.mark.parametrize("kind", ["text-classification", "question-answering"])
def test_memory_does_not_grow_with_the_data(tmp_path, kind):
    path, text = tmp_path / "data", "word " * 400
    article = {"paragraphs": [{"context": text, "qas": [QUESTION]}]}
    is_squad = kind == "question-answering"
    path.write_text(f"{json.dumps(article)}\n" * 5000 if is_squad else "text,label\n" + f"{text},1\n" * 5000)
    TextFile.from_path(path)  # what is imported on first use does not count
    tracemalloc.start()
    count = sum(1 for _ in samples_of(TaskSpec(kind), path, SENTIMENT))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000
    assert peak < path.stat().st_size / 4


CELLS = st.text("ab ,;\t|\"'\né", min_size=1, max_size=12).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, st.integers(0, 1)), min_size=1, max_size=6), st.sampled_from(",;"))
def test_whatever_a_csv_writer_wrote_is_read_back(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("text", "label"), *rows])
    with tempfile.TemporaryDirectory() as folder:
        assert read(folder, text.getvalue()) == [((cell,), label) for cell, label in rows]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text("ab", max_size=3), JSON, max_size=3), max_size=4))
def test_json_in_any_form_is_what_was_written(records):
    forms = (
        json.dumps({"data": records}, indent=1),
        json.dumps(records),
        "\n".join(map(json.dumps, records)),
        " ".join(json.dumps(record, indent=1) for record in records),
    )
    with tempfile.TemporaryDirectory() as folder:
        for form in forms:
            Path(folder, "a").write_text(form)
            read_back = JsonRecords(TextFile.from_path(Path(folder, "a")))
            assert [record.members for record in read_back] == records
            assert [record.members for record in read_back] == records


def test_a_json_list_is_parsed_once_for_all_passes(tmp_path):
    (tmp_path / "data").write_text(json.dumps([{"text": "a", "label": 1}]))
    samples = samples_of(TaskSpec("text-classification"), tmp_path / "data", SENTIMENT)
    first_pass = list(samples)
    (tmp_path / "data").unlink()
    assert list(samples) == first_pass != []


@pytest.mark.parametrize(
    ("content", "scores"),
    [
        ("a\tb\t3,800\nc\td\t5\n", [3.8, 5]),
        ("a;b;3,800\nc;d;950\n", [3.8, 950]),
        ("a\tb\t3,800\nc\td\t950,5\n", [3.8, 950.5]),
        ('a,b,"1,234.5"\nc,d,950\n', [1234.5, 950]),
    ],
)
def test_scores_with_commas(tmp_path, content, scores):
    assert [score for _, score in read(tmp_path, content, "sentence-similarity")] == scores


def test_a_comma_that_may_group_thousands_is_refused(tmp_path):
    with pytest.raises(SetupError, match=r":2: the score '1,234' could be 1234 or 1\.234"):
        read(tmp_path, 'a,b,950\nc,d,"1,234"\n', "sentence-similarity")
    with pytest.raises(SetupError, match=r"the label '1,000' could be 1000 or 1\.000"):
        Labels((), 1001).index_of("1,000", "")
    assert Labels((), 1000).index_of("1,000", "") == 1


def test_a_guessed_encoding_is_noted(tmp_path):
    (tmp_path / "data").write_bytes("café,1\n".encode("cp1252"))
    notes = samples_of(TaskSpec("text-classification"), tmp_path / "data", SENTIMENT).notes
    assert names_in_file(tmp_path / "data", notes) == ("café,1",)
    assert notes == [
        "the task's data is not UTF-8, and is read as Windows-1252",
        "the file of class names is not UTF-8, and is read as Windows-1252",
    ]


PIECES = st.sampled_from(
    ["text", "label", "score", "a.png", "1", "²", ",", ";", "\t", " ", "\n", '"', "{", "}", "[", "]", '"data":', "\0"]
)


@given(
    st.lists(PIECES, max_size=25).map("".join).map(str.encode) | st.binary(max_size=20),
    st.sampled_from(["text-classification", "sentence-similarity", "question-answering", "image-classification"]),
    st.sampled_from([{}, {"label": "1"}, {"label": "x"}, {"label": "3", "text": "1"}]),
)
@example(b'\t""', "text-classification", {})
def test_any_file_is_read_or_refused(content, kind, columns):
    with tempfile.TemporaryDirectory() as folder, suppress(SetupError):
        assert all(texts for texts, _ in read(folder, content, kind, columns=columns))
