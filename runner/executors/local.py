"""Run a job as a process tree on this host."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.errors import SetupError
from runner.executors.interface import Executor
from runner.executors.launch import Launch, Limit, with_shell_signal
from runner.specs.job import ContainerSpec
from runner.support.processes import Ending, run_process


class LocalExecutor(Executor):
    def open(self) -> None:
        """The host is always ready."""

    def close(self) -> None:
        """Each job's processes have ended with it."""

    def run(self, launch: Launch, on_output: Callable[[bytes], None], on_dropped: Callable[[Limit], None]) -> Ending:
        return run_locally(launch, on_output)

    @staticmethod
    def command_line(launch: Launch) -> list[str]:
        variables = [f"{name}={value}" for name, value in launch.env.items()]
        return ["env", "-C", launch.workdir, *variables, *launch.argv]

    @staticmethod
    def notes(options: ContainerSpec) -> list[str]:
        if unapplied := unapplied_options(options):
            return [f"not applied without a container: {', '.join(unapplied)}"]
        return []


def run_locally(launch: Launch, on_output: Callable[[bytes], None]) -> Ending:
    limit = launch.options.memory_bytes
    went_over = False

    def is_over_limit(root: int) -> bool:
        nonlocal went_over
        went_over = limit is not None and _is_tree_larger(root, limit)
        return went_over

    kills_before = _kernel_oom_kills()
    ending = run_process(
        launch.argv,
        timeout_s=launch.timeout_s,
        env=launch.env,
        cwd=Path(launch.workdir),
        on_output=on_output,
        cores=launch.cores,
        held_fds=launch.lease_fds,
        grace_s=launch.grace_s,
        should_end=is_over_limit if limit else None,
    )
    ending = with_shell_signal(ending)
    killed_by_kernel = ending.signal_number == signal.SIGKILL and _kernel_oom_kills() > kills_before
    if ending.lost_supervisor and not (went_over or killed_by_kernel):
        cause = "the process by which dlm supervises the job was killed, so the job was ended"
        raise SetupError(cause, "Run the job again; --retries does so by itself.")
    return replace(ending, out_of_memory=went_over or (killed_by_kernel and not ending.timed_out))


def unapplied_options(options: ContainerSpec) -> list[str]:
    """List the job's settings that only a container can apply."""
    settings = {
        "network": options.network not in (None, "host"),
        "user": options.user,
        "mounts": options.mounts,
        "shm_size": options.shm_bytes,
        "ulimits": options.ulimits,
    }
    return [key for key, is_set in settings.items() if is_set]


def _is_tree_larger(root: int, limit_bytes: int) -> bool:
    import psutil

    def total(size_of: Callable[[psutil.Process], int]) -> int:
        size = 0
        for process in processes:
            with suppress(psutil.Error):
                size += size_of(process)
        return size

    try:
        supervisors = psutil.Process(root).children()
        processes = [process for supervisor in supervisors for process in supervisor.children(recursive=True)]
    except psutil.Error:
        return False
    # Resident size is cheap to read, but counts the pages that forked workers share once for each.
    return (
        total(lambda process: process.memory_info().rss) > limit_bytes
        and total(lambda process: process.memory_full_info().pss) > limit_bytes
    )


def _kernel_oom_kills() -> int:
    """How many processes of dlm's control group the kernel has killed for memory."""
    for file in _memory_counter_files():
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def _memory_counter_files() -> list[Path]:
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    files = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers == "memory":  # cgroup v1
            files.append(Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control"))
        elif not controllers:  # cgroup v2
            files.append(Path(f"/sys/fs/cgroup/{group}/memory.events"))
    return files
