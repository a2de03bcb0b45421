"""The parent of a child process, which ends that child's whole tree when dlm lets go of a pipe or dies.

Run as `supervisor.py LEASE_FD REPORT_FD DEADLINE_S ENVIRONMENT_FD COMMAND...`. Every local launch pays for its
start-up, so it imports next to nothing.
"""

import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 0.5


def main(lease: int, report: int, deadline_s: float, environment_fd: int, command: list[str]) -> None:
    # As their reaper, this process stays the ancestor of daemons that leave their parent or session.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with open(environment_fd, "rb") as file:
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    child = os.fork()
    if child == 0:
        _exec_command(command, environment)

    outcomes: dict[int, tuple[int, int]] = {}
    poller = select.poll()
    poller.register(lease, select.POLLIN)
    poller.register(woken, select.POLLIN)
    ends = time.monotonic() + (deadline_s or float("inf"))
    while _reap(child, outcomes) and child not in outcomes and time.monotonic() < ends:
        ready = dict(poller.poll(max(0, min(ends - time.monotonic(), 60)) * 1000))
        if lease in ready or (woken in ready and set(os.read(woken, 4096)) != {signal.SIGCHLD}):
            break
    _end_tree(child, outcomes)
    status, peak_kib = outcomes[child]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.write(report, b"%d %d" % (os.waitstatus_to_exitcode(status), peak_kib))


def _exec_command(command: list[str], environment: dict[bytes, bytes]) -> None:
    try:
        os.setpgid(0, 0)  # a script's `kill 0` must not reach the supervisor
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        os.write(2, os.fsencode(f"dlm: cannot start {command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _reap(child: int, outcomes: dict[int, tuple[int, int]]) -> bool:
    """Collect the children that have ended, and say whether any is left."""
    while True:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        if pid == child:
            outcomes[pid] = (status, usage.ru_maxrss)


def _end_tree(child: int, outcomes: dict[int, tuple[int, int]]) -> None:
    if _reap(child, outcomes):
        _signal_descendants(signal.SIGTERM)
    grace_ends = time.monotonic() + _GRACE_S
    while _reap(child, outcomes):
        if time.monotonic() >= grace_ends:
            _signal_descendants(signal.SIGKILL)
        time.sleep(0.01)


def _signal_descendants(number: int) -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    waiting = children.pop(os.getpid(), [])
    while waiting:
        pid = waiting.pop()
        waiting += children.pop(pid, [])
        try:
            os.kill(pid, number)
        except OSError:
            continue


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
    os._exit(0)
