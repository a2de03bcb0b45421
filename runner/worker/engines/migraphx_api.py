"""MIGraphX's C API through ctypes. Every release has it, where the Python module fits only one Python."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any, TypeVar

from runner.worker.engines.native import captured_stderr, loaded_library, open_library
from runner.worker.failures import EngineFailure, kind_of
from runner.worker.migraphx_errors import errors_in
from runner.worker.protocol import FailureKind

_T = TypeVar("_T")

_LIBRARY = "libmigraphx_c.so.3"
# In the order of their codes. Before them comes `tuple`, and from ROCm 7.1 also `fp4x2`.
_TYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "uint32",
    "uint64",
    "float8_e4m3fnuz",
    "float8_e4m3fn",
    "float8_e5m2",
    "bfloat16",
    "float8_e5m2fnuz",
)
_REPEATED_WITHIN_S = 120.0


class CallFailed(Exception):
    """A call gave a status other than 0. Why, MIGraphX tells only standard error."""


@dataclass(frozen=True)
class MigraphxShape:
    type: str
    lengths: tuple[int, ...] | None
    """None where they are dynamic."""
    strides: tuple[int, ...] = ()
    bytes: int = 0


class Api:
    """The loaded C API.

    Functions go by their names without `migraphx_`. What one makes lives until its `owner` is closed.
    """

    def __init__(self) -> None:
        try:
            self._library = open_library(_LIBRARY)
        except OSError as error:
            raise EngineFailure(
                "error",
                f"this release has no MIGraphX ({error}). "
                "Use --engine ort, a ROCm release, or --release migraphx-ref, which needs no GPU.",
                has_remedy=True,
            ) from error
        # The codes moved by one under the same library name: 3 is a float before ROCm 7.1, and a half from then on.
        # https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/api/include/migraphx/migraphx.h#L74
        with ExitStack() as owner:
            probe = self.make(owner, "shape", "shape_create", c_int(3), *sizes([1]))
            self._first_code = 1 if self.get(c_size_t, "shape_bytes", probe) == 4 else 2

    @property
    def version(self) -> str:
        return loaded_version()

    def function(self, name: str) -> Callable[..., int]:
        try:
            function: Callable[..., int] = getattr(self._library, f"migraphx_{name}")
        except AttributeError:
            raise EngineFailure("unsupported", f"MIGraphX {self.version} has no {name}") from None
        return function

    def call(self, name: str, *arguments: object) -> None:
        if status := self.function(name)(*arguments):
            raise CallFailed(f"migraphx_{name} gave status {status}")

    def get(self, result_type: type[Any], name: str, *arguments: object) -> Any:
        result = result_type()
        self.call(name, byref(result), *arguments)
        return result.value

    def borrow(self, name: str, *arguments: object) -> c_void_p:
        return c_void_p(self.get(c_void_p, name, *arguments))

    def make(self, owner: ExitStack, kind: str, name: str = "", *arguments: object) -> c_void_p:
        handle = self.borrow(name or f"{kind}_create", *arguments)
        owner.callback(self.function(f"{kind}_destroy"), handle)
        return handle

    def make_shape(self, owner: ExitStack, shape: MigraphxShape) -> c_void_p:
        code, lengths = c_int(self._first_code + _TYPES.index(shape.type)), sizes(shape.lengths or (1,))
        if shape.strides:
            return self.make(owner, "shape", "shape_create_with_strides", code, *lengths, *sizes(shape.strides))
        return self.make(owner, "shape", "shape_create", code, *lengths)

    def read_shape(self, handle: c_void_p) -> MigraphxShape:
        index = self.get(c_int, "shape_type", handle) - self._first_code
        if not 0 <= index < len(_TYPES):
            raise EngineFailure("unsupported", "the program takes or gives a tuple, or a type that dlm cannot pass")
        if self.get(c_bool, "shape_dynamic", handle):
            return MigraphxShape(_TYPES[index], None)
        lengths, strides = (self._read_sizes(name, handle) for name in ("shape_lengths", "shape_strides"))
        return MigraphxShape(_TYPES[index], lengths, strides, self.get(c_size_t, "shape_bytes", handle))

    def parameter_shapes(self, program: c_void_p) -> dict[str, MigraphxShape]:
        with ExitStack() as owner:
            shapes = self.make(owner, "program_parameter_shapes", "program_get_parameter_shapes", program)
            names = (c_char_p * self.get(c_size_t, "program_parameter_shapes_size", shapes))()
            if len(names):
                self.call("program_parameter_shapes_names", names, shapes)
            return {
                name.decode(): self.read_shape(self.borrow("program_parameter_shapes_get", shapes, name))
                for name in names
            }

    def _read_sizes(self, name: str, handle: c_void_p) -> tuple[int, ...]:
        values, count = POINTER(c_size_t)(), c_size_t()
        self.call(name, byref(values), byref(count), handle)
        return tuple(values[: count.value])


def loaded_version() -> str:
    """Return MIGraphX's version, from the core library's name: `libmigraphx.so.2014000.0` is 2.14.0."""
    library = loaded_library("libmigraphx.so.")
    numbers = [int(number) for number in re.findall(r"\d+", library.name if library else "")]
    if numbers and numbers[0] >= 1_000_000:
        numbers = [numbers[0] // 1_000_000, numbers[0] // 1000 % 1000, numbers[0] % 1000]
    return ".".join(map(str, numbers)) or "unknown"


def sizes(numbers: Sequence[int]) -> tuple[ctypes.Array[c_size_t], c_size_t]:
    return (c_size_t * len(numbers))(*numbers), c_size_t(len(numbers))


def explained(kind: FailureKind, action: Callable[[], _T], repeat: Callable[[], object] | None = None) -> _T:
    """Do an action, and turn a failed call into an `EngineFailure` in MIGraphX's own words.

    Those are caught by repeating it. Catching them the first time would keep a crash's last words from the log.
    """
    started = time.monotonic()
    try:
        return action()
    except CallFailed as failure:
        is_quick = time.monotonic() - started < _REPEATED_WITHIN_S
        text = _error_text(repeat or action) if is_quick else ""
        if not text:
            raise EngineFailure(kind, f"{failure}; the log says why", is_in_log=True) from failure
        # An operator that a parser does not know may get as far as being run.
        raise EngineFailure(kind_of(text, "unsupported" if "not computable" in text else kind), text) from failure


def _error_text(action: Callable[[], object]) -> str:
    with captured_stderr() as captured, suppress(CallFailed):
        action()
    errors = errors_in(captured.getvalue())
    return errors[-1].message if errors else captured.getvalue().strip()
