"""A process that imports numpy and an engine once, and forks a supervised child for each order that it gets.

Those imports take longer than the work on a small model. The server only waits between orders, and ends with dlm.
`forking.py` is its client. No job runs here: a job's memory and times must be those of a process of its own.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from typing import Any, NoReturn

from runner.support import supervisor

READY = b"ready"
_MAX_ORDER_BYTES = 1 << 20


def serve(descriptor: int, modules: list[str]) -> NoReturn:
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    if len(os.listdir("/proc/self/task")) > 1:  # a fork would lose the other threads, and keep their locks
        os._exit(1)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    connection = socket.socket(fileno=descriptor)
    connection.send(READY)
    while True:
        order, descriptors, _, _ = socket.recv_fds(connection, _MAX_ORDER_BYTES, 5)
        if not order:
            os._exit(0)
        if os.fork() == 0:
            try:
                connection.close()
                _supervise(json.loads(order), *descriptors)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        for passed in descriptors:
            os.close(passed)


def _supervise(order: dict[str, Any], status: int, output: int, lease: int, report: int, environment: int) -> None:
    os.setsid()
    os.write(status, b"%d" % os.getpid())
    for standard in (1, 2):
        os.dup2(output, standard)
    os.close(output)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(order["cwd"])
    os.sched_setaffinity(0, order["cores"])
    supervisor.main(lease, report, order["deadline_s"], environment, order["argv"], become=_run_python)


def _run_python(argv: list[str], environment: dict[bytes, bytes]) -> NoReturn:
    """Do as `python -m MODULE` or `python SCRIPT ...` would."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)
    os.environb.clear()
    os.environb.update(environment)
    status = 0
    try:
        if argv[1] == "-m":
            sys.argv = argv[2:]
            sys.modules.pop(argv[2], None)
            runpy.run_module(argv[2], run_name="__main__", alter_sys=True)
        else:
            sys.argv = argv[1:]
            sys.path.insert(0, os.path.dirname(os.path.realpath(argv[1])))
            runpy.run_path(argv[1], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            status = ending.code or 0
        else:
            print(ending.code, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)
