"""A new kind of job is one folder in `runner/kinds/`. These tests add one to a copy of the package."""

import ast
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import runner
from runner.kinds.registry import kind_names
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.rules import all_rules

PACKAGE = Path(runner.__file__).parent


@pytest.fixture(scope="module")
def with_toy_kind(tmp_path_factory):
    root = tmp_path_factory.mktemp("package")
    shutil.copytree(PACKAGE, root / "runner")
    shutil.copytree(Path(__file__).with_name("words"), root / "runner/kinds/words")
    return {"PYTHONPATH": root}


@pytest.fixture
def toy(dlm, with_toy_kind):
    dlm.write("three.txt", "one two three")
    dlm.write("s.sh", "echo performance: 1 fps")
    dlm.write(
        "models.yaml",
        """
        defaults: {expected_words: 3}
        models:
          - {name: right, count_words: three.txt, matrix: {n: [1, 2]}}
          - {name: wrong, count_words: three.txt, expected_words: 4}
          - {name: known, count_words: three.txt, expected_words: 4, xfail: TICKET-1}
          - {name: missing, count_words: none.txt}
          - {name: script, script: s.sh}
        """,
    )
    return lambda *arguments: dlm(*arguments, env=with_toy_kind)


def test_it_is_planned_run_and_reported_like_any_other(toy, dlm):
    files = [word for name in ("r.html", "r.xml", "r.md", "r.csv", "r.json", "perf.csv") for word in ("-o", name)]

    table = toy("run", "--rounds", 2, *files)

    jobs = json.loads((dlm.folder / "r.json").read_text())["jobs"]
    assert [job["status"] for job in jobs] == ["pass", "pass", "fail", "xfail", "error", "pass"]
    assert (jobs[0]["metrics"]["words"]["value"], len(jobs[0]["rounds"])) == (3, 2)
    assert (table.status, "it has 3 words, not 4" in table.stdout) == (1, True)
    assert all("wrong" in (dlm.folder / name).read_text() for name in files[1::2])
    assert toy("list", "--format", "json").json["models"][0]["kind"] == "words"
    assert "wc -w" in toy("run", "--dry-run").stdout
    assert "count_words" in toy("schema").stdout


def test_it_is_rerun_compared_tracked_and_explained(toy, dlm):
    first = toy("run", "--tags", "right", "--format", "json").json["run"]
    dlm.write("three.txt", "one two")

    gated = toy("run", "--tags", "right", "--baseline", first, "--format", "json")
    explained = toy("explain", "--format", "json")
    dlm.write("three.txt", "one two three")
    again = toy("run", "--rerun-failed", "--format", "json")

    assert (gated.status, gated.json["comparisons"][0]["fails_gate"]) == (1, True)
    assert "launches go wrong" in explained.jobs[0]["summary"]
    assert [job["status"] for job in again.jobs] == ["pass", "pass"]
    assert toy("history", "--metric", "words", "--format", "json").json["series"]


def test_it_runs_in_a_container(toy, base_image):
    assert (
        toy("run", "--tags", "wrong", "--image", base_image, "--format", "json").job["metrics"]["words"]["value"] == 3
    )


def test_its_keys_are_checked_like_any_others(toy, dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, expected_words: 1}]")

    assert "models.yaml:1: models[m].expected_words: it has no meaning in an entry with 'script'" in toy("run").stderr


def test_its_stored_runs_open_in_a_dlm_that_lacks_the_kind(toy, dlm):
    stored = toy("run", "--format", "json").json
    toy("run")

    assert dlm("report", stored["run"], "--format", "json").json == stored
    assert dlm("compare", stored["run"], "latest").status == 0


def test_no_two_kinds_share_a_key():
    keys = [*COMMON_KEYS, *(key for rules in all_rules() for key in rules.keys)]
    uses = Counter(spelling for key in keys for spelling in (key.name, *key.also))

    assert [spelling for spelling, count in uses.items() if count > 1] == []


def test_nothing_outside_a_kinds_folder_asks_which_kind_a_job_is():
    spec_of_kind = {"model": "ModelSpec", "script": "ScriptSpec", "mad": "MadSpec"}
    asking = []
    for file in PACKAGE.rglob("*.py"):
        foreign = {spec for kind, spec in spec_of_kind.items() if not file.is_relative_to(PACKAGE / "kinds" / kind)}
        for node in ast.walk(ast.parse(file.read_text())):
            is_isinstance = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            if is_isinstance or isinstance(node, ast.Compare | ast.MatchClass):
                names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
                if names & {*foreign, "kind_name"}:
                    asking.append(f"{file.relative_to(PACKAGE)}:{node.lineno}")

    assert set(spec_of_kind) <= set(kind_names())
    assert asking == []
