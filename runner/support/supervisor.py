"""The parent of a child process, which ends that child's whole tree when dlm lets go of a pipe or dies.

Run as `supervisor.py LEASE_FD REPORT_FD DEADLINE_S[,GRACE_S] ENVIRONMENT_FD[,HELD_FD...] COMMAND...`. It splits in two:
a guard, and below it the supervisor proper. If either is killed, the other ends the tree. Every local launch pays for
its start-up, so it imports next to nothing. `executors/container_init.sh` does the same work in a container.
"""

import ctypes
import fcntl
import os
import select
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    import _signal as signal  # `signal` adds only enums, whose import takes a quarter of a launch

# What became of the output once the command had exited.
_ALL_READ, _WRITER_KILLED, _FILTER_KILLED = range(3)

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 0.5
_WRITER_GRACE_S = 1.0
_FILTER_GRACE_S = 10.0
_POLL_S = 0.05
# Scripts take the low descriptors for themselves, as in `exec 3>&1`.
_FIRST_PASSED_FD = 100
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(
    lease: int,
    report: int,
    deadline_s: float,
    environment_fd: int,
    command: list[str],
    held: tuple[int, ...] = (),
    grace_s: float = 0.0,
    become: "Callable[[list[str], dict[bytes, bytes]], object] | None" = None,
) -> None:
    """Supervise a command. In the child, `become` may take the place of executing it."""
    # As their reaper, a process stays the ancestor of daemons that leave their parent or session.
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if supervisor := os.fork():
        _guard(supervisor)
        return
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    watch = _Watch(lease)
    with open(environment_fd, "rb") as file:
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    tether, _ = os.pipe()
    began = time.monotonic()
    child = os.fork()
    if child == 0:
        _exec_command(command, environment, tether, held, become or _execute)

    tree = _Tree(child)
    ends = began + (deadline_s or float("inf"))
    while tree.reap() and tree.outcome is None and time.monotonic() < ends and not watch.must_stop:
        watch.wait(min(ends - time.monotonic(), 60))
    seconds, cut_short = time.monotonic() - began, tree.outcome is None
    output = _ALL_READ if cut_short else _drain(tree, watch)
    tree.end(grace_s if cut_short else 0)
    assert tree.outcome is not None
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.write(report, b"%d %d %d %d %d" % (*tree.outcome, cut_short, seconds * 1000, output))
    os._exit(0)


def _guard(supervisor: int) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: _send([supervisor], received))
    os.waitpid(supervisor, 0)
    _Tree(supervisor).end()


def _execute(command: list[str], environment: dict[bytes, bytes]) -> None:
    os.execvpe(command[0], command, environment)


def _exec_command(
    command: list[str],
    environment: dict[bytes, bytes],
    tether: int,
    held: tuple[int, ...],
    become: "Callable[[list[str], dict[bytes, bytes]], object]",
) -> None:
    try:
        os.setpgid(0, 0)  # a script's `kill 0` must not reach the supervisor
        # If the guard and the supervisor are both killed, this pipe closes and the kernel kills the process group.
        # A daemon that has left the group still has the held locks. See "Managing signals" in fcntl(2).
        fcntl.fcntl(tether, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(tether, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)
        passed = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_PASSED_FD) for descriptor in (tether, *held)]
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor not in passed:
                os.closerange(descriptor, descriptor + 1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        become(command, environment)
    except OSError as error:
        os.write(2, os.fsencode(f"dlm: cannot start {command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


class _Watch:
    """Waits for a child to end, or for the word to stop."""

    def __init__(self, lease: int) -> None:
        self.must_stop = False
        self._lease = lease
        self._woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        self._poller = select.poll()
        self._poller.register(lease, select.POLLIN)
        self._poller.register(self._woken, select.POLLIN)

    def wait(self, seconds: float) -> None:
        ready = dict(self._poller.poll(max(0, seconds) * 1000))
        if self._lease in ready or (self._woken in ready and set(os.read(self._woken, 4096)) != {signal.SIGCHLD}):
            self.must_stop = True


class _Tree:
    """All the processes below this one."""

    def __init__(self, child: int) -> None:
        self._child = child
        self.outcome: tuple[int, int] | None = None
        """The child's exit code and peak memory in KiB, once it has ended."""

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._child:
                self.outcome = os.waitstatus_to_exitcode(status), usage.ru_maxrss

    def end(self, grace_s: float = 0.0) -> None:
        if self.reap():
            _send(_descendants(), signal.SIGTERM)
        grace_ends = time.monotonic() + (grace_s or _GRACE_S)
        while self.reap():
            if time.monotonic() >= grace_ends:
                _send(_descendants(), signal.SIGKILL)
            time.sleep(0.01)


def _drain(tree: _Tree, watch: _Watch) -> int:
    """Let the processes that still hold the output finish with it.

    A filter, such as `tee`, has a pipe for its input and ends when that closes. Any other process may hold that pipe
    open for ever, so it is ended first.
    """
    output, began, result = os.fstat(1), time.monotonic(), _ALL_READ
    while tree.reap():
        pipes = {pid: _pipes_of(pid) for pid in _descendants()}
        if not any(os.path.samestat(pipe, output) for held in pipes.values() for pipe in held.values()):
            break
        waited_s = time.monotonic() - began
        filters = [pid for pid, held in pipes.items() if "0" in held]
        if watch.must_stop:
            return _FILTER_KILLED if filters else _WRITER_KILLED
        if waited_s >= _FILTER_GRACE_S:  # one with nothing left to read is a server that was started in a pipeline
            return _FILTER_KILLED if any(map(_has_unread_input, filters)) else _WRITER_KILLED
        if waited_s >= _WRITER_GRACE_S and (others := [pid for pid, held in pipes.items() if held and "0" not in held]):
            if result == _ALL_READ:
                _send(others, signal.SIGTERM)
            elif waited_s >= _WRITER_GRACE_S + _GRACE_S:
                _send(others, signal.SIGKILL)
            result = _WRITER_KILLED
        watch.wait(_POLL_S)
    return result


def _has_unread_input(pid: int) -> bool:
    try:
        return bool(os.read(os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), 1))
    except OSError:
        return False


def _pipes_of(pid: int) -> dict[str, os.stat_result]:
    """Find the pipes that a process holds, by descriptor. One that is ending holds none."""
    pipes = {}
    try:
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            if int(descriptor) < _FIRST_PASSED_FD and (status := _status_of(f"/proc/{pid}/fd/{descriptor}")):
                pipes[descriptor] = status
    except OSError:
        return {}
    return {descriptor: status for descriptor, status in pipes.items() if stat.S_ISFIFO(status.st_mode)}


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue


if __name__ == "__main__":
    environment_fd, *held_fds = map(int, sys.argv[4].split(","))
    deadline, *grace = map(float, sys.argv[3].split(","))
    main(int(sys.argv[1]), int(sys.argv[2]), deadline, environment_fd, sys.argv[5:], tuple(held_fds), sum(grace))
    os._exit(0)
