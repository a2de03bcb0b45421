"""Write the manual's option and key tables from the code. `make docs` runs this."""

from __future__ import annotations

import argparse
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.cli.main import COMMANDS, build_parser
from runner.kinds.model.keys import MODEL_KEYS
from runner.kinds.script.keys import SCRIPT_KEYS
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.keys import json_schema
from runner.suite.value_types import SWITCH_WORDS, Key, Schema

DOCS = Path(__file__).parents[1] / "docs"

# A page asks for a table with these two comments. `make docs` replaces what lies between them.
KEY_TABLE = re.compile(r"<!-- make docs: keys of (?P<name>[\w.]+) -->\n.*?<!-- end -->", re.DOTALL)

OPTIONS_INTRODUCTION = """\
# Commands and options

<!-- `make docs` writes this page from the commands' help texts. Edit those, not this page. -->

`dlm COMMAND --help` prints the same texts. `TIME` is seconds, or a time such as `10m` or `1h30m`. `RUN` is a run's id,
the start of an id, a run's folder, a label as `K=V`, or `latest`.
[Results](results.md#exit-statuses) lists the exit statuses."""


def markdown_table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| {header[0]} | {header[1]} |", "|---|---|"]
    for row in rows:
        left, right = (cell.replace("|", r"\|") for cell in row)
        lines.append(f"| {left} | {right} |")
    return "\n".join(lines)


def escape(text: str) -> str:
    """Keep Markdown from reading a help text as HTML or emphasis. Its code spans stay as they are."""
    pieces = text.split("`")
    pieces[::2] = [re.sub(r"([<*$])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def anchor(heading: str) -> str:
    """Return the anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def option_usage(action: argparse.Action) -> str:
    """Spell an option with its value. argparse's own formatter does this differently from Python 3.13 on."""
    if isinstance(action.metavar, tuple):
        value = " ".join(action.metavar)
    elif action.metavar:
        value = action.metavar
    elif action.choices:
        value = "|".join(action.choices)
    else:
        value = action.dest.upper()

    forms: dict[int | str | None, str] = {0: "", "?": f"[{value}]", "+": f"{value}...", "*": f"[{value}...]"}
    value = forms.get(action.nargs, value)
    if not action.option_strings:
        return f"`{value}`"
    *others, last = action.option_strings
    return ", ".join(f"`{spelling}`" for spelling in [*others, f"{last} {value}".strip()])


def option_rows(actions: Iterable[argparse.Action]) -> Iterator[tuple[str, str]]:
    for action in actions:
        if action.help == argparse.SUPPRESS or isinstance(action, argparse._HelpAction | argparse._SubParsersAction):
            continue
        yield option_usage(action), escape((action.help or "") % vars(action))


def subcommands(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str, argparse.ArgumentParser]]:
    """Yield the name, summary and parser of each command directly below this one."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield choice.dest, choice.help or "", action.choices[choice.dest]


def command_blocks(
    command: str, summary: str, parser: argparse.ArgumentParser, headings: dict[str, str]
) -> Iterator[str]:
    """Yield a command's section. `headings` says where each table stands, so that a shared one is printed once."""
    yield f"## {command}"
    yield escape(f"{summary[0].upper()}{summary[1:]}. {parser.epilog or ''}".strip())

    positionals, ungrouped, *groups = parser._action_groups
    if rows := list(option_rows(positionals._group_actions + ungrouped._group_actions)):
        yield markdown_table(("Argument", "Meaning"), rows)

    links = []
    own_blocks = []
    for group in groups:
        if not (rows := list(option_rows(group._group_actions))):
            continue
        table = markdown_table(("Option", "Meaning"), rows)
        if table in headings:
            links.append(f"[{group.title}](#{anchor(headings[table])})")
            continue
        headings[table] = f"{command}: {group.title}"
        own_blocks.append(f"### {headings[table]}")
        if group.description:
            own_blocks.append(escape(group.description))
        own_blocks.append(table)
    if links:
        yield f"It also takes the options for: {'; '.join(links)}."
    yield from own_blocks

    for name, action_summary, action_parser in subcommands(parser):
        yield from command_blocks(f"{command} {name}", action_summary, action_parser, headings)


def options_page() -> str:
    commands = list(subcommands(build_parser(list(COMMANDS))))
    index = [(f"[`dlm {name}`](#dlm-{name})", escape(summary)) for name, summary, _ in commands]
    blocks = [OPTIONS_INTRODUCTION, markdown_table(("Command", "Purpose"), index)]
    headings: dict[str, str] = {}
    for name, summary, parser in commands:
        blocks.extend(command_blocks(f"dlm {name}", summary, parser, headings))
    return "\n\n".join(blocks) + "\n"


def alternatives(schema: Schema) -> Iterator[Schema]:
    """Yield a schema, its alternative forms, and the schemas of its list items or named values, the outermost first."""
    waiting = deque([schema])
    while waiting:
        form = waiting.popleft()
        yield form
        inner = [*form.get("anyOf", []), form.get("items"), form.get("additionalProperties")]
        waiting.extend(each for each in inner if isinstance(each, dict))


def keys_below(schema: Schema) -> Schema:
    """Return the keys of the outermost mapping with fixed keys that a value may hold."""
    keys: Schema = next(form["properties"] for form in alternatives(schema) if "properties" in form)
    return keys


def keys_of(name: str) -> Schema:
    """Return the keys of a table: `suite`, `source`, a group of entry keys, or a path such as `models.task`."""
    schema = json_schema()
    if name == "suite":
        return keys_below(schema)
    if name == "source":
        return keys_below(schema["$defs"]["source"])
    entry_groups: dict[str, Iterable[Key]] = {"entry": COMMON_KEYS, "model": MODEL_KEYS, "script": SCRIPT_KEYS}
    if name in entry_groups:
        entry = keys_below(schema["properties"]["models"])
        return {key.name: entry[key.name] for key in entry_groups[name]}
    for step in name.split("."):
        schema = keys_below(schema)[step]
    return keys_below(schema)


def key_meaning(schema: Schema) -> str:
    meaning = escape(schema["description"])
    choices: list[object] = next((form["enum"] for form in alternatives(schema) if "enum" in form), [])
    words = [f"`{choice}`" for choice in choices if isinstance(choice, str)]
    if set(SWITCH_WORDS) <= set(choices):
        meaning += " Values: `on`, `off`."
    elif words:
        meaning += f" Values: {', '.join(words)}."
    return meaning


def key_table(request: re.Match[str]) -> str:
    rows = [(f"`{name}`", key_meaning(schema)) for name, schema in keys_of(request["name"]).items()]
    table = markdown_table(("Key", "Meaning"), rows)
    return f"<!-- make docs: keys of {request['name']} -->\n\n{table}\n\n<!-- end -->"


def generated_pages() -> dict[Path, str]:
    """Return the text that each page with generated content should have."""
    pages = {DOCS / "options.md": options_page()}
    for page in sorted(DOCS.rglob("*.md")):
        text, tables = KEY_TABLE.subn(key_table, page.read_text(encoding="utf-8"))
        if tables:
            pages[page] = text
    return pages


if __name__ == "__main__":
    for path, content in generated_pages().items():
        path.write_text(content, encoding="utf-8")
