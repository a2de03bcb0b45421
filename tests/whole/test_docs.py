"""The manual's examples work, its links lead somewhere, and its generated tables are current."""

import argparse
import os
import re
import shlex
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from runner.cli.main import COMMANDS, build_parser
from runner.suite.keys import json_schema
from runner.suite.loading import load_suite
from tests.rigs.models import save_model, weights
from tools import generate_docs

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """In order: each suite as its text, and each dlm command as its arguments."""
    for language, text in FENCE.findall(page.read_text()):
        if language == "yaml" and text.startswith("# models.yaml"):
            yield text
        if language != "sh":
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("dlm "):
                words = shlex.split(line, comments=True)[1:]
                yield list(takewhile(lambda word: word not in ("|", ">", ">>", "||"), words))


def every(kind):
    found = [(page, example) for page in PAGES for example in examples(page) if isinstance(example, kind)]
    return [pytest.param(example, id=f"{page.stem}-{number}") for number, (page, example) in enumerate(found)]


@pytest.mark.parametrize("text", every(str))
def test_each_suite_loads(text, dlm):
    dlm.write("models.json", '[{"name": "m", "dockerfile": "d", "scripts": "s"}]')

    assert load_suite(str(dlm.write("models.yaml", text))).entries


@pytest.mark.parametrize("arguments", every(list))
def test_each_command_is_understood(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for word in arguments:
        if word.endswith((".onnx", ".npz")):
            (tmp_path / Path(word).name).touch()

    assert build_parser(arguments[:1]).parse_known_args(arguments)[1] == []


def test_the_page_on_adding_things_works_word_for_word(dlm):
    save_model(dlm.folder / "model.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    for example in examples(CHECKOUT / "docs/extending.md"):
        if isinstance(example, str):
            dlm.write("models.yaml", example)
        else:
            result = dlm(*example, env=path)
            assert result.status == 0, result


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text()))
    targets = [(page.parent / name if name else page, anchor) for name, anchor in links]

    assert [(path, at) for path, at in targets if not path.exists() or (at and at not in anchors(path))] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()

    assert [page for page in PAGES[1:] if f"({page.relative_to(CHECKOUT)})" not in readme] == []


def test_the_pages_that_the_code_names_exist():
    sources = [*CHECKOUT.glob("runner/**/*.py"), *CHECKOUT.glob("*.yaml")]
    named = {name for source in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text())}

    assert named
    assert [name for name in named if not (CHECKOUT / name).exists()] == []


def test_the_generated_tables_are_current():
    stale = [page.name for page, text in generate_docs.generated_pages().items() if page.read_text() != text]

    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_options_page_has_every_option_of_the_help(command, capsys):
    with pytest.raises(SystemExit):
        build_parser([command]).parse_args([command, "--help"])
    options = set(re.findall(r"^  (?:-\w.*?, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)) - {"--help"}

    assert options - set(re.findall(r"`(--[\w-]+)", generate_docs.options_page())) == set()


def test_an_option_row_survives_markdown():
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-f", "--form", choices=("a", "b"), default="a", help="5%% of <x> or `<y>`; %(default)s")
    parser.add_argument("--old", help=argparse.SUPPRESS)

    table = generate_docs.markdown_table(("Option", "Meaning"), generate_docs.option_rows(parser._actions))

    assert table.splitlines()[2:] == [r"| `-f`, `--form a\|b` | 5% of \<x> or `<y>`; a |"]


def described_keys(schema):
    """Yield the name and help text of every key in a schema, however deep."""
    if isinstance(schema, dict):
        for name, key in schema.get("properties", {}).items():
            yield name, key["description"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for inner in schema:
            yield from described_keys(inner)


def test_the_suites_page_has_a_row_for_every_key():
    page = (CHECKOUT / "docs/suites.md").read_text()
    keys = set(described_keys(json_schema()))

    without_row = {name for name, text in keys if f"| `{name}` | {generate_docs.escape(text)}" not in page}

    # The prose introduces these: an entry's name, the key of a MAD model, and `defaults.release`.
    assert without_row == {"name", "mad", "release"}
