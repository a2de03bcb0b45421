import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import spearmanr

from runner.errors import SetupError
from runner.specs.task import Preprocess
from runner.tasks.messages import RowTarget, ScoringRule
from runner.tasks.scoring import BadOutput, Scorer, answer_scores, spearman
from tests.rigs import tasks
from tests.rigs.models import save_model
from tests.rigs.tasks import batcher_of, save_picture, scores_of

IMAGES = "image-classification"


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


@pytest.fixture
def reviews(tmp_path):
    return written(tmp_path / "d.csv", "text,label\nGOOD,1\nbad film,0\ngood good good bad,1\ngood,0\ngood film,1\n")


@pytest.mark.parametrize(("shape", "one_shape"), [("b,n", False), ("b,n", True), ("2,16", False), ("1,n", False)])
def test_text_scores_do_not_depend_on_batches_or_padding(tmp_path, reviews, shape, one_shape):
    model = tasks.sentiment_model(tmp_path / "m.onnx", shape=shape)
    assert scores_of(model, "text-classification", reviews, one_shape=one_shape, batch=3) == {"accuracy": 80}


def test_an_engine_that_compiles_gets_one_shape(tmp_path, reviews):
    model = tasks.sentiment_model(tmp_path / "m.onnx")
    for one_shape, shapes in ((True, [(3, 6), (3, 6)]), (False, [(3, 4), (2, 6)])):
        batcher = batcher_of(model, "text-classification", reviews, one_shape=one_shape, batch=3)
        assert [feeds["input_ids"].shape for feeds, _ in batcher] == shapes


def test_a_long_pair_loses_the_end_of_its_longer_text_and_the_row_says_so(tmp_path):
    data = written(tmp_path / "d.csv", "premise,hypothesis,label\ncat,good good bad bad bad,1\n")
    batcher = batcher_of(tasks.sentiment_model(tmp_path / "m.onnx"), "text-classification", data, max_length=6)
    ((feeds, _),) = batcher
    assert [tasks.WORDS[token] for token in feeds["input_ids"][0]] == ["[CLS]", "cat", "[SEP]", "good", "good", "[SEP]"]
    assert batcher.summary().notes == ("1 text cut to 6 tokens",)


def test_the_tokenizer_and_labels_are_found_above_an_onnx_folder(tmp_path):
    model = tasks.sentiment_model(tmp_path / "repository/onnx/m.onnx")
    (model.parent / "vocab.txt").rename(tmp_path / "repository/vocab.txt")
    written(tmp_path / "repository/config.json", {"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}})
    data = written(tmp_path / "d.csv", "text,label\ngood,positive\nbad,Negative\n")
    assert scores_of(model, "text-classification", data) == {"accuracy": 100}
    assert scores_of(model, "text-classification", data, labels=("positive", "negative")) == {"accuracy": 0}
    (tmp_path / "repository/vocab.txt").unlink()
    with pytest.raises(SetupError, match=r"no tokenizer\.json"):
        scores_of(model, "text-classification", data)


@pytest.mark.parametrize("pooled", [False, True])
def test_similarity_from_token_or_pooled_outputs(tmp_path, pooled):
    data = written(tmp_path / "d.csv", "cat,cat cat cat,5\ncat,dog,4\ndog,film,0\ncat dog film,film,4.5\n")
    model = tasks.embedding_model(tmp_path / "m.onnx", pooled=pooled)
    assert scores_of(model, "sentence-similarity", data, batch=3) == {"spearman": 0.8}


def test_pooling_follows_the_models_own_settings(tmp_path):
    data = written(tmp_path / "d.csv", "cat,cat,5\ndog,film,0\n")
    model = tasks.embedding_model(tmp_path / "m.onnx")
    written(tmp_path / "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    assert scores_of(model, "sentence-similarity", data) == {"spearman": 0}
    assert scores_of(model, "sentence-similarity", data, pooling="mean") == {"spearman": 1}


def squad(path, *questions):
    paragraphs = [
        {"context": passage, "qas": [{"question": "what red?", "answers": [{"text": text} for text in answers]}]}
        for passage, answers in questions
    ]
    return written(path, {"data": [{"paragraphs": paragraphs}]})


@pytest.mark.parametrize("max_length", [None, 16])
def test_answers_are_found_in_any_window_and_never_in_the_question(tmp_path, max_length):
    far = [("é cat " * before + "Red foxes." + " dog" * 20, ["the red foxes"]) for before in range(0, 27, 3)]
    data = squad(tmp_path / "d.json", *far, ("a red foxes", ["cat", "big red foxes, dog"]))
    scores = scores_of(tasks.answering_model(tmp_path / "m.onnx"), "question-answering", data, max_length=max_length)
    assert scores == {"exact_match": 90, "f1": pytest.approx(90 + 10 * 2 / 3, abs=1e-3)}


def test_a_question_without_an_answer_wants_none(tmp_path):
    data = squad(
        tmp_path / "d.json", ("red foxes", ["red foxes"]), ("cat dog", []), ("red foxes", []), ("cat", ["cat"])
    )
    assert scores_of(tasks.answering_model(tmp_path / "m.onnx"), "question-answering", data)["f1"] == 50


@pytest.mark.parametrize(
    ("answer", "accepted", "expected"),
    [("The  Cat!", ["a cat"], (1, 1)), ("cat cat", ["cat dog", "fox"], (0, 0.5)), ("", ["cat"], (0, 0))],
)
def test_squads_measures(answer, accepted, expected):
    assert answer_scores(answer, accepted) == expected


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=30))
def test_spearman_agrees_with_scipy(pairs):
    first, second = np.array(pairs, float).T
    expected = spearmanr(first, second).statistic if np.ptp(first) and np.ptp(second) else 0
    assert spearman(first, second) == pytest.approx(expected, abs=1e-12)


def classified(logits, labels):
    scorer = Scorer(ScoringRule(IMAGES, ("y",)))
    scorer.add({"y": np.array(logits)}, [RowTarget(number, target=label) for number, label in enumerate(labels)])
    return scorer.finish()


def test_top5_ties_and_nan():
    assert classified([np.arange(10.0)] * 4, [9, 5, 4, 0]).values == {"top1": 25, "top5": 50}
    assert classified(np.zeros((10, 10)), range(10)).values == {"top1": 10, "top5": 50}
    scores = classified([[np.nan, 0.0], [-np.inf, 0.0]], [0, 1])
    assert (scores.values["top1"], scores.not_finite) == (50, 1)
    assert classified([3, 4], [3, 3]).values == {"top1": 50}


@pytest.mark.parametrize("logits", [np.zeros((1, 4)), np.zeros((2, 0)), np.zeros((2, 1)), np.zeros((2, 3, 3)), 1.0])
def test_an_output_of_the_wrong_shape_is_not_scored(logits):
    with pytest.raises(BadOutput):
        classified(logits, [0, 0])


@pytest.fixture
def colours(tmp_path):
    """Three of the four images show the colour that their folder is named for."""
    for folder, colour, name in (("Red", "red", "a b.png"), ("green", "green", "1.PNG"), ("blue", "blue", "x/1.png")):
        save_picture(tmp_path / "val" / folder / name, colour)
    save_picture(tmp_path / "val/blue/2.png", "red")
    written(tmp_path / "val/blue/._2.png", "macOS")
    written(tmp_path / "val/.ipynb_checkpoints/notes.txt", "")
    return tmp_path / "val"


@pytest.mark.parametrize(
    "graph",
    [{}, {"shape": "b,8,8,3", "axes": "1,2"}, {"shape": "3,3,h,w"}, {"element": "uint8"}, {"element": "float16"}],
)
def test_class_folders_on_any_layout_and_type(tmp_path, colours, graph):
    model = tasks.colour_model(tmp_path / "m.onnx", **graph)
    assert scores_of(model, IMAGES, colours, labels=("red", "green", "blue")) == {"top1": 75, "top5": 100}


def test_folders_without_names_count_in_sorted_order_only_when_all_are_there(tmp_path, colours):
    model = tasks.colour_model(tmp_path / "m.onnx")
    for old, new in (("Red", "n00000001"), ("green", "n00000002"), ("blue", "n00000003")):
        (colours / old).rename(colours / new)
    assert scores_of(model, IMAGES, colours)["top1"] == 75
    assert scores_of(model, IMAGES, colours, preprocess=Preprocess(channels="bgr"))["top1"] == 50
    (colours / "n00000002").rename(tmp_path / "gone")
    with pytest.raises(SetupError, match="`labels`"):
        scores_of(model, IMAGES, colours)


@pytest.mark.parametrize(
    "listing",
    [
        "Validation set\n\nRed/a b.png 0\nblue/2.png 2\n",
        "Red/a b.png\t0\r\nblue\\2.png\t2\r\n",
        "label;File name\n0;Red/a b.png\n2;blue/2.png\n",
    ],
)
def test_label_lists(tmp_path, colours, listing):
    model, path = tasks.colour_model(tmp_path / "m.onnx"), written(tmp_path / "val_map.txt", listing)
    assert scores_of(model, IMAGES, path, images=str(colours))["top1"] == 50
    with pytest.raises(SetupError, match=r"val_map.txt:\d: there is no image .*`images`"):
        scores_of(model, IMAGES, path)


def test_a_damaged_image_is_named(tmp_path, colours):
    written(colours / "green/broken.jpg", "not an image")
    with pytest.raises(SetupError, match=r"broken\.jpg cannot be read as an image"):
        scores_of(tasks.colour_model(tmp_path / "m.onnx"), IMAGES, colours, labels=("red", "green", "blue"))


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("config", "chosen", "corner"),
    [
        pytest.param({"size": 8, **HALVES}, {}, -1, id="stretched"),
        pytest.param({"size": {"height": 8, "width": 8}, "do_normalize": False}, {}, 0, id="not normalised"),
        pytest.param({"size": {"shortest_edge": 8}, "crop_pct": 0.5, **HALVES}, {}, 1, id="crop_pct"),
        pytest.param({"size": {"shortest_edge": 16}, "crop_size": 8, **HALVES}, {}, 1, id="crop_size"),
        pytest.param({"size": 8, **HALVES}, {"resize": 16, "scale": 1, "mean": (55,), "std": (2,)}, 100, id="entry"),
        pytest.param({}, {}, -0.485 / 0.229, id="ImageNet"),
    ],
)
def test_preprocessing_of_a_white_image_in_a_black_frame(tmp_path, config, chosen, corner):
    path = save_picture(tmp_path / "val/0/a.png", (0, 0, 0), (64, 64))
    image = Image.new("RGB", (64, 64))
    image.paste((255, 255, 255), (12, 12, 52, 52))
    image.save(path)
    written(tmp_path / "preprocessor_config.json", config)
    model = tasks.colour_model(tmp_path / "m.onnx")
    ((feeds, _),) = batcher_of(model, IMAGES, tmp_path / "val", preprocess=Preprocess(**chosen))
    assert feeds["x"][0, 0, 0, 0] == pytest.approx(corner, abs=1e-5)


def test_a_flat_input_takes_grey_images(tmp_path):
    save_picture(tmp_path / "val/1/a.png", (51, 51, 51))
    model = save_model(tmp_path / "m.onnx", "(float[b,16] x) => (float[b,16] y) { y = Identity(x) }")
    ((feeds, _),) = batcher_of(model, IMAGES, tmp_path / "val")
    np.testing.assert_allclose(feeds["x"], np.full((1, 16), 0.2), rtol=1e-6)
