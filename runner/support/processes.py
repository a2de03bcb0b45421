"""The one place that starts processes: from argument lists, under a deadline, and never outliving dlm."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

from runner.support import stopping
from runner.support.forking import Forked, ForkServer
from runner.support.secrets import masked
from runner.support.telemetry import OPT_OUT, telemetry_env

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_WATCH_FOR_DEATH = """
trap "" HUP INT TERM
last=
while read -r line; do
    [ "$line" = revoked ] && exit
    last=${line#=}
done
exec "$@" ${last:+"$last"}
"""
_KEPT_OUTPUT_BYTES = 4 << 20
# The supervisor's own deadline is for when dlm is suspended, so it comes just after dlm's.
_SUPERVISOR_LAG_S = 0.5
_UNKILLABLE_AFTER_S = 10.0
_WATCH_INTERVAL_S = 0.1
_HEARTBEAT_S = 1.0
_SHORTEST_PAUSE_S = 2.0
# Half of a pipe's room. With less waiting to be read, the writer was never blocked.
_BACKLOG_BYTES = 32 * 1024


class OutputEnd(IntEnum):
    """What became of the output after the command had exited. Supervisors report these numbers."""

    ALL_READ = 0
    WRITER_KILLED = 1
    """A process that was left behind, such as a server, still held the output."""
    FILTER_KILLED = 2
    """A process such as `tee` had not ended, so lines that the command wrote may never have come out."""


@dataclass(frozen=True)
class Ending:
    """How a process or container ended."""

    exit_code: int | None = None
    """None when a signal ended it."""
    signal_number: int | None = None
    timed_out: bool = False
    out_of_memory: bool = False
    seconds: float = 0.0
    peak_memory_bytes: int | None = None
    output: str = ""
    """The end of its output, unless `on_output` took that."""
    output_end: OutputEnd = OutputEnd.ALL_READ
    held_up_s: float = 0.0
    """How long dlm read nothing, as when it is suspended, while the process may have been waiting to write."""
    lost_supervisor: bool = False

    def as_supervised(self, cut_short: int, milliseconds: int, output_end: int) -> Ending:
        """Correct it by its supervisor's report. dlm itself may have been suspended, or reading a filter's backlog."""
        timed_out = self.timed_out and bool(cut_short)
        seconds = max(milliseconds, 1) / 1000
        return replace(self, timed_out=timed_out, seconds=seconds, output_end=OutputEnd(output_end))

    @property
    def died(self) -> bool:
        return self.timed_out or self.out_of_memory or self.signal_number is not None

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.died

    @property
    def signal_name(self) -> str:
        """Such as SIGSEGV, or "signal 40" for one that has no name."""
        names = {known.value: known.name for known in signal.Signals}
        return names.get(self.signal_number or 0, f"signal {self.signal_number}")

    def __str__(self) -> str:
        if self.timed_out:
            return "timed out"
        if self.out_of_memory:
            return "ran out of memory"
        if self.signal_number is not None:
            return f"was killed by {self.signal_name}"
        return f"exited with status {self.exit_code}"


def run_process(
    argv: Sequence[str | Path],
    *,
    timeout_s: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_output: Callable[[bytes], None] | None = None,
    cores: Sequence[int] = (),
    held_fds: Sequence[int] = (),
    should_end: Callable[[int], bool] | None = None,
    grace_s: float = 0.0,
    server: ForkServer | None = None,
) -> Ending:
    """Run a command to its end, with standard error merged into standard output. A timeout of 0 is none.

    `env` is the whole environment (default: dlm's), but for the opt-out from telemetry. `held_fds`, such as locks, stay
    open until the last process of the tree has gone. `should_end` is asked now and then, with the id of the tree's
    root. `grace_s` lengthens the time between TERM and KILL. A `server` starts a command of dlm's own Python sooner; it
    takes neither `held_fds` nor `grace_s`. Raises `Interrupted`.
    """
    stopping.check()
    if server and not server.wait_until_ready():
        server = None
    kept = bytearray()
    pauses: list[float] = []

    def keep(chunk: bytes) -> None:
        kept.extend(chunk)
        del kept[:-_KEPT_OUTPUT_BYTES]

    with stopping.deferred(), ExitStack() as stack:
        lease_reader, lease = _pipe(stack)
        report, report_writer = _pipe(stack)
        output, output_writer = _pipe(stack)
        environment = _environment_file(stack, _without_telemetry(os.environ if env is None else env))
        deadline_s = timeout_s + _SUPERVISOR_LAG_S if timeout_s else 0
        files = ",".join(map(str, (environment.fileno(), *held_fds)))
        settings = (lease_reader.fileno(), report_writer.fileno(), f"{deadline_s},{grace_s}", files)
        started, deadline = time.monotonic(), stopping.Deadline(timeout_s)
        with on_cores(cores):
            supervisor: Forked | subprocess.Popen[bytes] | None = None
            if server:
                ends = (output_writer, lease_reader, report_writer, environment)
                supervisor = server.fork(argv, cwd, deadline_s, [end.fileno() for end in ends])
            supervisor = supervisor or subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, *map(str, settings), *argv],
                stdin=subprocess.DEVNULL,
                stdout=output_writer,
                stderr=output_writer,
                cwd=cwd,
                pass_fds=(lease_reader.fileno(), report_writer.fileno(), environment.fileno(), *held_fds),
                start_new_session=True,
            )
        for child_end in (lease_reader, report_writer, output_writer):
            child_end.close()

        def let_go() -> None:
            lease.close()
            with suppress(OSError):  # a supervisor that someone has stopped would keep its job for ever
                os.killpg(supervisor.pid, signal.SIGCONT)

        try:
            ends_early = (lambda: should_end(supervisor.pid)) if should_end else None
            timed_out = follow(
                output.fileno(),
                on_output or keep,
                deadline,
                let_go,
                ends_early,
                on_held_up=pauses.append,
                grace_s=grace_s,
            )
        finally:
            lease.close()
            with suppress(subprocess.TimeoutExpired):
                supervisor.wait(grace_s + _UNKILLABLE_AFTER_S)
        stopping.check()
        os.set_blocking(report.fileno(), False)
        reported = (report.read() or b"").split()
    ending = Ending(
        timed_out=timed_out,
        seconds=time.monotonic() - started,
        output=masked(kept.decode(errors="replace")),
        held_up_s=sum(pauses),
    )
    if not reported:
        # One that is still there is waiting for a process that cannot be killed.
        return replace(ending, signal_number=signal.SIGKILL, lost_supervisor=supervisor.returncode is not None)
    code, peak_kib, *supervised = map(int, reported)
    return replace(
        ending.as_supervised(*supervised),
        exit_code=code if code >= 0 else None,
        signal_number=-code if code < 0 else None,
        peak_memory_bytes=peak_kib * 1024 or None,
    )


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Keep this thread, and the processes that it starts, on these cores. With none, change nothing."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def run_on_death(argv: Sequence[str]) -> Iterator[Callable[[str], None]]:
    """Have a command run if dlm is killed, or leaves this block by an exception.

    It yields a function that sets one more argument for the command: a line of text, or "" for none.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH_FOR_DEATH, "sh", *argv],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as watcher:

        def set_last_argument(text: str) -> None:
            assert watcher.stdin
            with suppress(BrokenPipeError):  # someone killed the watcher, which need not fail a job
                watcher.stdin.write(f"={text}\n".encode())

        yield set_last_argument
        watcher.communicate(b"revoked\n")


def follow(
    descriptor: int,
    on_output: Callable[[bytes], None],
    deadline: stopping.Deadline,
    end: Callable[[], None],
    should_end: Callable[[], bool] | None = None,
    read: Callable[[], bytes] | None = None,
    on_held_up: Callable[[float], None] = lambda _: None,
    grace_s: float = 0.0,
) -> bool:
    """Pass on a stream until it closes, and say whether the deadline passed first.

    `end` is called once: at the deadline, when dlm is stopping, or when `should_end` says so. `on_held_up` is told
    the seconds of each pause in reading during which the stream may have filled.
    """
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    poller.register(stopping.wake_fd(), select.POLLIN)
    timed_out = False
    giving_up: stopping.Deadline | None = None
    next_check = stopping.Deadline(_WATCH_INTERVAL_S)
    last_turn = time.monotonic()
    last_pause_s = 0.0
    while giving_up is None or not giving_up.passed:
        chunk = b""
        wait_s = (giving_up or deadline).remaining_s(_WATCH_INTERVAL_S if should_end else _HEARTBEAT_S)
        if descriptor in dict(poller.poll(wait_s * 1000)):
            chunk = read() if read else os.read(descriptor, 1 << 18)
            if not chunk:
                return timed_out or (giving_up is None and deadline.passed)
            on_output(chunk)
        # A pause that fell after this turn's read shows its backlog in the next turn.
        pause_s, last_turn = time.monotonic() - last_turn, time.monotonic()
        if len(chunk) >= _BACKLOG_BYTES and max(pause_s, last_pause_s) >= _HEARTBEAT_S + _SHORTEST_PAUSE_S:
            on_held_up(max(pause_s, last_pause_s))
            pause_s = 0.0
        last_pause_s = pause_s
        if giving_up is None:
            timed_out = deadline.passed
            ends = timed_out or stopping.received_signal() is not None
            if should_end and next_check.passed:
                ends = ends or should_end()
                next_check = stopping.Deadline(_WATCH_INTERVAL_S)
            if ends:
                poller.unregister(stopping.wake_fd())
                giving_up = stopping.Deadline(grace_s + _UNKILLABLE_AFTER_S)
                end()
    return timed_out


def _pipe(stack: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return stack.enter_context(os.fdopen(reader, "rb", 0)), stack.enter_context(os.fdopen(writer, "wb", 0))


def _without_telemetry(env: Mapping[str, str]) -> Mapping[str, str]:
    return env if env.get(OPT_OUT) else {**env, **telemetry_env()}


def _environment_file(stack: ExitStack, env: Mapping[str, str]) -> BinaryIO:
    """Put the child's environment in a file, since a job's `LD_PRELOAD` could break the supervisor's own start."""
    file = stack.enter_context(os.fdopen(os.memfd_create("environment"), "w+b"))
    file.write(b"\0".join(os.fsencode(f"{name}={value}") for name, value in env.items()))
    file.seek(0)
    return file
