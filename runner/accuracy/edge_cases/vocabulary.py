"""An edge case of the values that the graph knows: the words of its tables, and the constants that it compares with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from runner.accuracy.edge_cases.candidates import Candidate, Change, Drawer, names_text
from runner.accuracy.edge_cases.reach import CASTS, COMPARISONS, moves_values, other_constant, readers_of
from runner.accuracy.graph.protos import pb, tensor_value
from runner.accuracy.graph.reading import Graph
from runner.accuracy.inputs.input_roles import Role
from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, is_whole, whole_limits

Word = str | int | float

# The attributes that list what an operator looks up.
_TABLES = {
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "classes_strings"),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "StringNormalizer": ("stopwords",),
}
_KEEP_WORDS = CASTS | {"StringNormalizer", "StringSplit", "Tokenizer", "ArrayFeatureExtractor"}
_MAX_KEYS = 64
# A larger number is a bound that stands for "no limit", and not a value that is meant to be fed.
_LARGEST_INTEGER, _LARGEST_FLOAT = 2**31 - 2, 2.0**15


def known_values(drawer: Drawer, graph: Graph) -> Candidate | None:
    ports = [port for port in drawer.open_ports if drawer.roles[port.name].kind in ("data", "index")]
    found = {port.name: words for port in ports if (words := words_of(graph, port, drawer.roles[port.name]))}
    if not found:
        return None
    changes: dict[str, Change] = {
        name: partial(_with_words, words=words, is_index=drawer.roles[name].kind == "index")
        for name, words in found.items()
    }
    samples = drawer.changed(changes)
    for number, sample in enumerate(samples):
        for name, words in found.items():
            if isinstance(ordinary := sample[name], dict):
                keys = [word for word in words if not isinstance(word, float)]
                chosen = drawer.random(name, number).permutation(len(keys))[:_MAX_KEYS]
                sample[name] = {keys[place]: item for place, item in zip(chosen, ordinary.values(), strict=False)}
    return Candidate("known-values", f"the graph's own values in {names_text(found)}", samples)


def words_of(graph: Graph, port: Port, role: Role) -> list[Word]:
    """Return the values that an input is looked up among or compared with, as far as it can hold them."""

    def passes_on(node: pb.NodeProto, position: int) -> bool:
        return moves_values(node, position) or (node.op_type in _KEEP_WORDS and position == 0)

    type_name = port.type.removeprefix("map(").partition(",")[0]
    words: list[Word] = []
    for node, position in readers_of(graph, port.name, passes_on):
        for field in node.attribute:
            if field.name in _TABLES.get(node.op_type, ()):
                words += _listed(field)
        if node.op_type not in COMPARISONS or not (name := other_constant(graph, node, position)):
            continue
        constants = _items(graph.constants[name])
        if node.op_type == "Equal":
            words += constants
        elif is_whole(type_name):  # a float on a threshold could fall to either side
            words += integers_around(constants)
    return [word for word in dict.fromkeys(words) if can_hold(type_name, role, word)]


def integers_around(thresholds: Sequence[Word]) -> list[int]:
    whole = [int(each) for each in thresholds if not isinstance(each, str) and abs(each) <= _LARGEST_INTEGER]
    return [each + step for step in (0, 1, -1) for each in whole]


def can_hold(type_name: str, role: Role, word: Word) -> bool:
    if isinstance(word, str):
        return type_name == "string"
    if role.kind == "index":
        return not role.column_highs and role.high is not None and role.low <= word <= role.high and word % 1 == 0
    if type_name in ("float32", "float64", "float16"):
        return abs(word) <= _LARGEST_FLOAT
    if not is_whole(type_name) or word % 1 != 0:
        return False
    low, high = whole_limits(type_name)
    return low <= word <= high


def _listed(field: pb.AttributeProto) -> list[Word]:
    if field.HasField("t"):
        return _items(field.t)
    return [*(text.decode(errors="replace") for text in field.strings), *field.ints, *field.floats]


def _items(tensor: pb.TensorProto) -> list[Word]:
    try:
        value = tensor_value(tensor)
    except ValueError:  # it is external, or damaged
        return []
    return value.ravel().tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "iufO" else []


def _with_words(values: Array, random: Generator, *, words: Sequence[Word], is_index: bool) -> Array:
    """Put known values among the drawn ones, which stay for what the graph does with unknown ones."""
    flat = values.flatten()
    if is_index and flat.size > 1:  # a row of nothing but the padding token would leave attention nothing to read
        places = np.flatnonzero(np.indices(values.shape)[-1].ravel() % 4 == 1)
    else:
        share = len(words) / (len(words) + 1)
        places = np.sort(random.permutation(flat.size)[: math.ceil(flat.size * share)])
    start = int(random.integers(len(words)))  # neighbours in a table stay neighbours, which makes its n-grams
    flat[places] = [words[(start + count) % len(words)] for count in range(places.size)]
    return flat
