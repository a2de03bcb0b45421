"""Fill a cache folder in a child process, so that a hang or a crash there costs one job and dlm stays small.

The parent writes a request into the folder and starts `python -m MODULE` there. The child calls `serve`, and leaves
either its files or the `SetupError` that stopped it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec

from runner.errors import SetupError
from runner.support import capacity, progress, stopping
from runner.support.cache import cache_root
from runner.support.files import empty_folder
from runner.support.forking import ForkServer, server_for
from runner.support.processes import Ending, run_process
from runner.support.secrets import masked
from runner.support.text import encodable

REQUEST_FILE = "request.json"
REFUSAL_FILE = "refusal.json"
PROGRESS_MARK = "progress: "

_MAX_LOG_BYTES = 4 << 20
# What nearly every child imports. It must not lead to ml_dtypes: see accuracy/opinion/importing.py.
_SHARED_MODULES = ("runner.accuracy.reference.child", "runner.accuracy.reference.cpu_reference")
_Request = TypeVar("_Request")


class Refusal(msgspec.Struct, frozen=True):
    """A `SetupError` on its way from the child to the parent."""

    cause: str
    remedy: str = ""


@dataclass(frozen=True)
class ChildResult:
    ending: Ending
    log: str
    """The end of what the child printed."""
    stalled: bool
    """Whether it was stopped because it reported no progress."""


def run_child(
    module: str,
    request: msgspec.Struct,
    folder: Path,
    activity: progress.Activity,
    *,
    timeout_s: float,
    stall_s: float = 0,
    inputs: Sequence[Path] = (),
) -> ChildResult:
    """Have `module` fill `folder`, and return how it ended. Raises the child's `SetupError`.

    `stall_s` limits the time between two calls of `report_progress`. A limit of 0 is none. `inputs` are the files
    by whose size its memory is estimated.
    """
    listener = _Listener(activity, stall_s)

    def run() -> Ending:
        (folder / REQUEST_FILE).write_bytes(msgspec.json.encode(request))
        listener.begin()
        return run_process(
            [sys.executable, "-m", module],
            timeout_s=timeout_s,
            env=_child_env(),
            cwd=folder,
            on_output=listener.read,
            should_end=lambda _: listener.check_stall(),
            server=start_server(),
        )

    ending = capacity.run_when_free(activity.title, run, inputs=inputs, reset=partial(empty_folder, folder))
    log = masked(listener.output.decode(errors="replace"))
    if (folder / REFUSAL_FILE).exists():
        refusal = msgspec.json.decode((folder / REFUSAL_FILE).read_bytes(), type=Refusal)
        raise SetupError(refusal.cause, refusal.remedy, log=log)
    return ChildResult(ending, log, listener.stalled)


def start_server() -> ForkServer | None:
    """Return the server that children are forked from. Call it early, and it imports while dlm does."""
    return server_for(_SHARED_MODULES, _child_env())


def serve(request_type: type[_Request], fill: Callable[[_Request, Path], None]) -> NoReturn:
    """Be the child: call `fill` with the request and the folder, and exit."""
    folder = Path.cwd()
    request = msgspec.json.decode((folder / REQUEST_FILE).read_bytes(), type=request_type)
    status = 0
    try:
        fill(request, folder)
    except SetupError as error:
        write_refusal(error, folder)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # tearing down a large onnxruntime session takes long, and serves nothing


def write_refusal(error: SetupError, folder: Path) -> None:
    """Leave an error for the parent. A path in it may hold bytes that are not UTF-8, which JSON cannot."""
    refusal = Refusal(encodable(error.cause), encodable(error.remedy))
    (folder / REFUSAL_FILE).write_bytes(msgspec.json.encode(refusal))


def report_progress(text: str) -> None:
    """Tell the parent, which shows the text, that the child has not stalled."""
    print(f"{PROGRESS_MARK}{text}", flush=True)


def _child_env() -> dict[str, str]:
    """Leave out the variables that tune the engine under test, since the cache's keys do not hold them."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    env.update(OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", DLM_CACHE=str(cache_root()))
    return env


class _Listener:
    def __init__(self, activity: progress.Activity, stall_s: float) -> None:
        self._activity = activity
        self._stall_s = stall_s
        self.begin()

    def begin(self) -> None:
        self._stall = stopping.Deadline(self._stall_s)
        self.stalled = False
        self.output = bytearray()

    def check_stall(self) -> bool:
        self.stalled = self.stalled or self._stall.passed
        return self.stalled

    def read(self, chunk: bytes) -> None:
        self.output += chunk
        del self.output[:-_MAX_LOG_BYTES]
        _, mark, latest = chunk.decode(errors="replace").rpartition(PROGRESS_MARK)
        if mark:
            self._stall = stopping.Deadline(self._stall_s)
            self._activity.update(latest.partition("\n")[0])
