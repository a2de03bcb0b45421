"""Values that users keep in files: `.npz` inputs, and `test_data_set_N` folders."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from runner.accuracy.graph.protos import message_of, pb, value_of
from runner.accuracy.inputs.drawing import MAX_SAMPLE_BYTES
from runner.accuracy.inputs.stored_layout import set_folders, value_files
from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, Tensor, is_real, numbers_of, tensor_from, type_of
from runner.errors import SetupError, suggest
from runner.support.files import remove_tree
from runner.support.units import count_text, size_text
from runner.worker.values import BIT_WIDTHS, BadValues, Bits, Value, Values, load_file, storage_type


def read_inputs(path: Path, ports: Sequence[Port], fixed: Container[str] = ()) -> Values:
    """The inputs in a `.npz` file, or a `.npy` file for a lone one. `fixed` are names of initializers."""
    by_name = {port.name: port for port in ports}
    found = _named_arrays(path, list(by_name))
    for name in found:
        if name in fixed:
            raise SetupError(f"{path} holds '{name}', which is a weight of the model, not an input", "Leave it out.")
        if name not in by_name:
            raise SetupError(f"{path} holds '{name}', which is not an input of the model", suggest(name, by_name))
    return {name: as_input(value, by_name[name], path) for name, value in found.items()}


def read_set(folder: Path, side: str, ports: Sequence[Port], fixed: Container[str] = ()) -> Values:
    """The `input` or `output` files of a set. They match by name where all have one of the model's, else by number."""
    files, names = value_files(folder, side), [port.name for port in ports]
    stated = {number: _stated_name(path) for number, path in files.items()}
    stated = {number: name for number, name in stated.items() if name not in fixed}
    files = {number: files[number] for number in stated}
    if len(set(stated.values()) & set(names)) < len(files):
        stated = {number: names[number] for number in files if number < len(names)}
    if len(stated) < len(files):
        cause = f"{folder} has {files[max(files)].name}, but the model has {count_text(len(names), side)}"
        raise SetupError(cause, "Check that the data belongs to this model.")
    values: Values = {}
    for number, name in stated.items():
        type_name = ports[names.index(name)].type
        try:
            values[name] = _reinterpreted(value_of(files[number].read_bytes(), type_name), type_name)
        except (DecodeError, ValueError) as error:
            raise SetupError(f"{files[number]} does not hold a value of the type {type_name}: {error}") from error
    return {name: values[name] for name in names if name in values}


def write_test_data(
    folder: Path, samples: Iterable[tuple[Values, Values]], types: Mapping[str, str] | None = None
) -> None:
    """Replace a folder's sets with these inputs and outputs. `types` tell an optional value from a plain one."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".sets-{os.urandom(4).hex()}.partial"
    try:
        for number, sides in enumerate(samples):
            (draft / f"test_data_set_{number}").mkdir(parents=True)
            for side, values in zip(("input", "output"), sides, strict=True):
                for position, (name, value) in enumerate(values.items()):
                    message = message_of(value, name, (types or {}).get(name, ""))
                    (draft / f"test_data_set_{number}/{side}_{position}.pb").write_bytes(message.SerializeToString())
        for old in set_folders(folder):
            remove_tree(old)
        for new in set_folders(draft):
            new.rename(folder / new.name)
    finally:
        remove_tree(draft)


def _named_arrays(path: Path, names: Sequence[str]) -> Values:
    with suppress(BadValues):
        return load_file(path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if (size := sum(member.file_size for member in archive.infolist())) > 2 * MAX_SAMPLE_BYTES:
                    raise SetupError(f"{path} holds {size_text(size)}, and the limit is {size_text(MAX_SAMPLE_BYTES)}")
            with path.open("rb") as file, np.load(file) as arrays:
                found = {name: arrays[name] for name in arrays.files}
        else:
            found = {"arr_0": np.array(np.lib.format.open_memmap(path, mode="r"))}
    except SetupError:
        raise
    except Exception as error:  # numpy, zipfile and the decompressors share no error of their own
        is_foreign = any(sign in str(error) for sign in ("pickle", "magic string"))
        why = "it is another kind of file, cut short, or holds Python objects" if is_foreign else str(error)
        raise SetupError(f"cannot read the inputs in {path}: {why}", "Write them with numpy.savez.") from error
    if not found or not all(isinstance(array, np.ndarray) for array in found.values()):
        raise SetupError(f"{path} is not a file of arrays", "Write it with numpy.savez.")
    if list(found) == [f"arr_{number}" for number in range(len(names))] and not set(found) & set(names):
        return dict(zip(names, found.values(), strict=True))
    return dict(found)


def as_input(value: Value, port: Port, path: Path) -> Value:
    value = _reinterpreted(value, port.type)
    if not isinstance(value, np.ndarray) or type_of(value) == port.type or "(" in port.type:
        return value
    if port.type == "string" and value.dtype.kind in "SU":
        return (
            np.char.decode(value, "utf-8", "surrogateescape").astype(object)
            if value.dtype.kind == "S"
            else value.astype(object)
        )
    if value.dtype.kind in "biuf" and port.type != "string" and (converted := _converted(value, port.type)) is not None:
        return converted
    raise SetupError(f"'{port.name}' in {path} holds {value.dtype} values that do not fit the input's {port.type}")


def _converted(array: Array, type_name: str) -> Tensor | None:
    """Floats may round; nothing else may change."""
    with np.errstate(invalid="ignore"):
        tensor = tensor_from(array, type_name)
    if is_real(type_name):
        return tensor if np.array_equal(np.isfinite(numbers_of(tensor)), np.isfinite(array)) else None
    return tensor if np.array_equal(numbers_of(tensor), array) else None


def _reinterpreted(value: Value, type_name: str) -> Value:
    """Files from numpy, and from older onnx, hold the types that numpy lacks as their bits."""
    if isinstance(value, np.ndarray) and type_name in BIT_WIDTHS:
        storage = storage_type(type_name)
        if value.dtype.kind in "uV" and value.dtype.itemsize == storage.itemsize:
            return Bits(type_name, value.view(storage))
    return value


def _stated_name(path: Path) -> str:
    """A tensor's name is its field 8. That of a sequence, map or optional is its field 1, as is an operator set's."""
    content = path.read_bytes()
    with suppress(DecodeError, UnicodeError):
        if name := pb.TensorProto.FromString(content).name:
            return name
    with suppress(DecodeError, UnicodeError):
        return pb.OperatorSetIdProto.FromString(content).domain
    return ""
