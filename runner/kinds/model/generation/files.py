"""Find what a decoder comes with: its second graph, its settings and its tokenizer."""

from __future__ import annotations

import re
from pathlib import Path

from runner.accuracy.generation.info import DecoderFiles
from runner.accuracy.graph.model_files import loadable
from runner.assets.external_weights import weight_files
from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.kinds.model.task_files import find_companion, find_tokenizer
from runner.specs.generation import DEFAULT_PROMPT_TOKENS, GenerateSpec
from runner.specs.sources import HubSource, PreparedSource, Source
from runner.support.bundled import bundled
from runner.support.units import names_text

# Optimum's names, before any suffix such as _quantized.
_FOR_PROMPT, _WITH_PAST, _MERGED = "decoder_model", "decoder_with_past_model", "decoder_model_merged"
_SETTINGS = ("config.json", "genai_config.json")
_IN_A_FOLDER = ("model.onnx", f"{_MERGED}.onnx", f"{_FOR_PROMPT}.onnx")


def decoder_files(source: Source, with_past: Source | None = None) -> DecoderFiles:
    """Return a decoder's graphs, each with its weights beside it as plain files. Raises `SetupError`."""
    first = _graph_in(obtain(source))
    graphs = [first, _graph_in(obtain(with_past))] if with_past else with_sibling(first)
    config = next(filter(None, (find_companion(name, source) for name in _SETTINGS)), None)
    paths = tuple(str(loadable(graph, weight_files(graph))) for graph in graphs)
    return DecoderFiles(paths, str(config) if config else None)


def prompt_text(spec: GenerateSpec, source: Source) -> tuple[tuple[int, ...], int]:
    """Return the tokens that prompts are cut from, which are none without a tokenizer, and the prompt's length."""
    path = find_tokenizer(spec.tokenizer, source)
    if path is None:
        if spec.prompt is not None:
            remedy = "Name it as `tokenizer`, or leave the prompt out to have random tokens generated."
            raise SetupError("a `prompt` needs a tokenizer, and there is no tokenizer.json beside the model", remedy)
        return (), spec.prompt_tokens or DEFAULT_PROMPT_TOKENS
    from runner.tasks.texts import load_whole_text_tokenizer

    text = spec.prompt or " ".join(bundled("scripts/prepare/sentences.txt").read_text(encoding="utf-8").split())
    tokens = tuple(load_whole_text_tokenizer(path).encode(text).ids)
    if not tokens:
        raise SetupError(f"{path} makes no token of the prompt", "Give another `prompt`.")
    return tokens, spec.prompt_tokens or (len(tokens) if spec.prompt else DEFAULT_PROMPT_TOKENS)


def fetch_companions(source: Source) -> None:
    """Ask the hub now for the files that may belong to a model, so that a node without a network need not."""
    if isinstance(source, PreparedSource):
        for inner in source.sources.values():
            fetch_companions(inner)
    elif isinstance(source, HubSource):
        for name in (*_SETTINGS, "tokenizer.json", "vocab.txt"):
            find_companion(name, source)


def _graph_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    models = sorted(path.glob("*.onnx")) or sorted(path.glob("*.ort"))
    usual = [path / name for name in _IN_A_FOLDER if path / name in models]
    if not usual and len(models) != 1:
        found = names_text([model.name for model in models]) or "no .onnx file"
        raise SetupError(f"the folder {path} holds {found}", "Name the decoder's file.")
    return (usual or models)[0]


def with_sibling(graph: Path) -> list[Path]:
    """Of two separate graphs, either stands for both."""
    named = re.fullmatch(rf"(?!{_MERGED})(?:{_FOR_PROMPT}|{_WITH_PAST})(.*)", graph.name)
    if not named:
        return [graph]
    pair = [graph.with_name(start + named[1]) for start in (_FOR_PROMPT, _WITH_PAST)]
    return pair if all(path.is_file() for path in pair) else [graph]
