"""The keys that say where a file comes from, and the sources that they resolve to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from runner.errors import suggest
from runner.specs.sources import HubSource, PathSource, PreparedSource, Source, UrlSource
from runner.suite.document import Node
from runner.suite.value_types import (
    ARGUMENTS,
    DURATION,
    PATH,
    RAW_TEXT,
    SIZE,
    TEXT,
    WORDS,
    Key,
    Values,
    ValueType,
    list_of,
    mapping_of,
    record,
)
from runner.support import secrets

MAX_SOURCES_PER_FILE = 100
"""A file, with all that its prepare steps read, directly or through others."""

_SCHEMES = ("http://", "https://")


def _checksum(text: str) -> str:
    checksum = text.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", checksum):
        raise ValueError("this is not a SHA-256; write the 64 hexadecimal digits that `sha256sum` prints")
    return checksum


def _address(text: str) -> str:
    if not text.lower().startswith(_SCHEMES):
        raise ValueError("an address starts with https:// or http://; use `path` for a file")
    return secrets.without_password(text)


def _inner_path(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError(f"'{text}' leads out of its folder; write a relative path without '..'")
    return text


def _rejoined(pieces: tuple[str, ...]) -> tuple[str, ...]:
    """YAML cuts `[numpy>=1.26,<2]` at the comma."""
    requirements: list[str] = []
    for piece in pieces:
        if requirements and piece.startswith(("<", ">", "!=", "==", "~=")):
            requirements[-1] += f",{piece}"
        else:
            requirements.append(piece)
    return tuple(requirements)


def _read_requirements(node: Node) -> tuple[str, ...]:
    if node.text is None:
        return _rejoined(list_of(TEXT).read(node))
    # Spaces and commas part requirements, except around an operator, within [extras] and after a marker's semicolon.
    text = re.sub(r"\s*([<>=!~]=|[<>])\s*", r"\1", " ".join(TEXT.read(node).split()))
    return (
        (text,) if ";" in text or " @ " in text else tuple(re.findall(r"(?:\[[^\]\[]*\]|,(?=[<>=!~])|[^\s,])+", text))
    )


def _located(requirement: str, node: Node) -> str:
    is_path = requirement.startswith((".", "~/")) or re.fullmatch(r"[^:@-][^:@]*\.(whl|tar\.gz|zip)", requirement)
    return PATH.read(node.part(requirement)) if is_path else requirement


REQUIREMENTS = ValueType(
    lambda node: tuple(_located(requirement, node) for requirement in _read_requirements(node)), list_of(TEXT).schema
)


def _read_source(node: Node) -> Values:
    if node.is_mapping:
        return _read_long_form(node)
    values = Values(node)
    if RAW_TEXT.read(node).lower().startswith(_SCHEMES):
        values.put("url", TEXT.read(node), node)
    else:
        values.put("path", PATH.read(node), node)
    return values


SOURCE = ValueType(_read_source, {"$ref": "#/$defs/source"})

_KEYS = (
    Key("path", PATH, "A file or folder on this machine."),
    Key("url", TEXT.then(_address), "A URL to download."),
    Key("hub", TEXT, "A repository on the Hugging Face hub.", also=("repo", "huggingface"), field="repository"),
    Key("prepare", PATH, "A script that writes the file, once.", field="script"),
    Key("model", TEXT, "The name of another entry, whose model this is.", also=("entry",)),
    Key("sha256", TEXT.then(_checksum), "The file's checksum.", also=("checksum",)),
    Key("size", SIZE, "The size of the download, for `dlm list`.", field="size_bytes"),
    Key("file", TEXT.then(_inner_path), "The file within the hub repository.", also=("filename",)),
    Key("revision", TEXT, "The hub repository's branch, tag or commit.", also=("rev",)),
    Key("with_files", WORDS.then(lambda names: tuple(map(_inner_path, names))), "Hub files to fetch beside it."),
    Key("args", ARGUMENTS, "The prepare script's arguments."),
    Key("sources", mapping_of(SOURCE), "The files that the prepare script reads, by name."),
    Key("pip", REQUIREMENTS, "The packages of the prepare script's own environment."),
    Key("output", TEXT.then(_inner_path), "The file that the prepare script writes. Default: model.onnx."),
    Key("timeout", DURATION, "The prepare script's time limit. Default: 1h.", field="timeout_s"),
)
_LONG_FORM = record(*_KEYS)
SOURCE_SCHEMA = {"anyOf": [{"type": "string"}, _LONG_FORM.schema]}

_KEY_OF_FIELD = {key.field or key.name: key.name for key in _KEYS}
_SPECS: dict[str, Any] = {"path": PathSource, "url": UrlSource, "repository": HubSource, "script": PreparedSource}
_FIELDS = {kind: spec.__struct_fields__ for kind, spec in _SPECS.items()} | {"model": ("model", "output")}


def _read_long_form(node: Node) -> Values:
    values = _LONG_FORM.read(node)
    kinds = [kind for kind in _FIELDS if kind in values]
    if len(kinds) != 1:
        cause = "it names more than one origin" if kinds else "it does not say where the file comes from"
        raise node.error(cause, "Give one of path, url, hub, prepare and model.")
    for field in values:
        if field not in _FIELDS[kinds[0]]:
            raise values.nodes[field].error(f"it has no meaning beside '{_KEY_OF_FIELD[kinds[0]]}'", "Remove it.")
    if "repository" in values and "file" not in values:
        raise node.error("'file' is missing", "Name the file within the repository, such as onnx/model.onnx.")
    return values


class SourceResolver:
    """Turns what `SOURCE` read into specs, following references to other entries' models."""

    def __init__(self, models: Mapping[str, Values]) -> None:
        self._models = models

    def has_model(self, name: str) -> bool:
        return name in self._models

    def resolve(self, values: Values) -> Source:
        return self._resolve(values, (), [])

    def _resolve(self, values: Values, through: tuple[str, ...], visited: list[Values]) -> Source:
        visited.append(values)
        if len(visited) > MAX_SOURCES_PER_FILE:
            cause = f"it is made from more than the limit of {MAX_SOURCES_PER_FILE} sources"
            raise visited[0].node.error(cause, "Do more in each prepare step.")
        if "model" in values:
            return self._follow(values, through, visited)
        spec = next(spec for kind, spec in _SPECS.items() if kind in values)
        inner = {name: self._resolve(source, through, visited) for name, source in values.get("sources", {}).items()}
        source: Source = spec(**values | ({"sources": inner} if inner else {}))
        return source

    def _follow(self, values: Values, through: tuple[str, ...], visited: list[Values]) -> Source:
        name, node = values["model"], values.nodes["model"]
        if name not in self._models:
            raise node.error(f"no entry named '{name}' has a model file", suggest(name, self._models))
        if name in through:
            circle = " -> ".join((*through[through.index(name) :], name))
            raise node.error(f"these models are made from each other: {circle}", "Give one a source of its own.")
        source = self._resolve(self._models[name], (*through, name), visited)
        if "output" not in values:
            return source
        if not isinstance(source, PreparedSource):
            raise values.nodes["output"].error(f"no prepare step makes '{name}'", "Remove 'output'.")
        return msgspec.structs.replace(source, output=values["output"])
