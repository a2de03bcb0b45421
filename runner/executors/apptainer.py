"""The executor for Apptainer, which needs no daemon. A container is a process tree below dlm, as a local job is."""

from __future__ import annotations

import csv
import io
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from runner.errors import SetupError
from runner.executors.container_options import HOME, INIT_SCRIPT, REPORT, ContainerOptions
from runner.executors.interface import Executor
from runner.executors.launch import Launch, Limit, with_shell_signal
from runner.executors.local import run_locally
from runner.specs.images import is_only_for_apptainer
from runner.specs.job import ContainerSpec, Mount
from runner.support import apptainer, secrets
from runner.support.cache import file_sha256
from runner.support.files import UnsafeFile, read_untrusted, remove_tree
from runner.support.processes import Ending, run_on_death

_CONTROL = "/dlm/control"
# The first process ends all others with `kill -1`, which must never reach the host's. It keeps the job's deadline.
# Its lease is a pipe that stays silent, since dlm's supervisor ends the container from outside.
_START = f"""
[ $$ = 1 ] || {{ echo "FATAL: this site's Apptainer gives a container no process namespace"; exit 255; }}
while [ "$1" != -- ]; do
    [ -e "$1" ] || {{ echo "FATAL: Apptainer did not give the container $1"; exit 255; }}
    shift
done
shift
export DLM_JOB_PATH="$PATH" PATH="$PATH:/usr/bin:/bin"
: >{_CONTROL}/started
exec "$@" <>{_CONTROL}/lease 2>{_CONTROL}/report
"""
# Gives the job its own PATH back, and its HOME, which Apptainer refuses as a variable.
_RESTORE = 'PATH=$DLM_JOB_PATH HOME=${1:-$HOME}; unset DLM_JOB_PATH; shift; exec "$@"'
_ALWAYS_THERE = ("/proc/uptime", "/dev/urandom", "/tmp")
_REMOVE_LATER = ("/bin/sh", "-c", 'sleep 2; chmod -R u+rwx "$0"; rm -rf "$0"')
_KEPT_OUTPUT_BYTES = 8192
_START_WITHIN_S = 60


class ApptainerExecutor(Executor):
    def open(self) -> None:
        apptainer.find_program()

    def close(self) -> None:
        """Each container has ended with its job."""

    def run(self, launch: Launch, on_output: Callable[[bytes], None], on_dropped: Callable[[Limit], None]) -> Ending:
        if launch.image_digest not in ("", f"sha256:{file_sha256(Path(launch.image))}"):
            raise SetupError(f"the image {launch.image} has changed since the run began", "Run the job again.")
        start_of_output = bytearray()

        def pass_on(chunk: bytes) -> None:
            start_of_output.extend(chunk[: _KEPT_OUTPUT_BYTES - len(start_of_output)])
            on_output(chunk)

        with _scratch() as scratch:
            control, deadline_s = scratch / "control", math.ceil(launch.timeout_s)
            devices = [inside for _, inside in ContainerOptions(launch).devices]
            init = ("/bin/sh", "-c", INIT_SCRIPT.read_text(), "dlm", str(deadline_s), "-", "exit", "0")
            restore = ("/bin/sh", "-c", _RESTORE, "dlm", launch.env.get("HOME", ""))
            command = ("/bin/sh", "-c", _START, "dlm", *_ALWAYS_THERE, *devices, "--", *init, *restore, *launch.argv)
            private = ["--no-init", "--workdir", str(scratch), *_bind(Mount(str(control), _CONTROL, writable=True))]
            _make_mount_points(launch, scratch)
            argv = (*_options(launch), *private, *_writable_layer(launch, scratch), launch.image, *command)
            env = apptainer.environment(_variables(launch))
            backstop_s = deadline_s and deadline_s + _START_WITHIN_S
            outside = replace(launch, argv=argv, workdir=str(scratch), env=env, timeout_s=backstop_s)
            ending = run_locally(outside, pass_on)
            report = None
            with suppress(UnsafeFile):
                report = REPORT.search(read_untrusted(control, "report", limit_bytes=1 << 20) or b"")
            has_started = (control / "started").exists()

        if ending.out_of_memory or (ending.timed_out and has_started):
            return ending
        if report:
            status, _, *supervised = map(int, report.groups())
            ending = replace(ending, exit_code=status, signal_number=None, timed_out=bool(deadline_s))
            ending = ending.as_supervised(*supervised)
            is_late = 0 < launch.timeout_s < ending.seconds  # `sleep` may know only whole seconds
            return with_shell_signal(replace(ending, timed_out=ending.timed_out or is_late))
        if has_started:
            raise SetupError("the container was ended from outside", "Run the job again; --retries does so by itself.")
        said = secrets.masked(apptainer.complaint(start_of_output.decode(errors="replace")))
        remedy = "Check the image, mounts and devices; `dlm doctor` checks Apptainer itself."
        raise SetupError(f"Apptainer could not start the container: {said or ending}", remedy)

    @staticmethod
    def command_line(launch: Launch) -> list[str]:
        variables = [f"APPTAINERENV_{name}={value}" for name, value in _variables(launch).items()]
        image = launch.image if is_only_for_apptainer(launch.image) else f"docker://{launch.image}"
        return ["env", *variables, *_options(launch), image, *launch.argv]

    @staticmethod
    def notes(options: ContainerSpec) -> list[str]:
        is_caller = options.user in (None, str(os.getuid()), f"{os.getuid()}:{os.getgid()}")
        settings = {
            "network": options.network not in (None, "host", "none"),
            "user": not (is_caller or (os.getuid() == 0 and _asks_for_root(options))),
            "shm_size": options.shm_bytes,
            "ipc": options.ipc not in (None, "host", "private"),
            "cap_add": options.cap_add,
            "security_opt": options.security_opt,
            "ulimits": options.ulimits,
        }
        unapplied = [key for key, is_set in settings.items() if is_set]
        return [f"not applied under Apptainer: {', '.join(unapplied)}"] if unapplied else []


def _options(launch: Launch) -> list[str]:
    container, options = ContainerOptions(launch), launch.options
    words = [*apptainer.exec_command(), "--pwd", launch.workdir]
    # Root's home is the image's own, with whatever was installed there.
    words += ["--home", "/root", "--no-mount", "home"] if _asks_for_root(options) else ["--home", HOME]
    words += _bind(Mount("/dev/shm", "/dev/shm", writable=True)) if options.ipc == "host" else ["--ipc"]
    if options.network == "none":
        words += ["--net", "--network", "none"]
    if launch.nvidia_uuids:
        words.remove("--no-nv")
        words.append("--nv")
    words += _bind(Mount("/dev/full", "/dev/full", writable=True))
    for path, inside in container.devices:
        words += _bind(Mount(os.path.realpath(path), inside, writable=True))
    for mount in sorted(container.mounts, key=lambda mount: mount.target.count("/")):
        words += _bind(mount)
    return words


def _asks_for_root(options: ContainerSpec) -> bool:
    return options.user in ("root", "0", "0:0")


def _bind(mount: Mount) -> list[str]:
    """Spell a mount as a line of CSV, the one form in which a path may hold a comma or a colon."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}", *([] if mount.writable else ["ro"])]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return ["--mount", line.getvalue()]


def _variables(launch: Launch) -> dict[str, str]:
    variables = {name: value for name, value in ContainerOptions(launch).env.items() if name != "HOME"}
    if launch.nvidia_uuids:  # --nv gives every NVIDIA device
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(launch.nvidia_uuids)
    return variables


def _writable_layer(launch: Launch, scratch: Path) -> list[str]:
    """A script for root expects to write anywhere in its image. A setuid Apptainer takes no folder for that."""
    if not _asks_for_root(launch.options):
        return []
    if apptainer.runs_setuid():
        return ["--writable-tmpfs"]
    (scratch / "overlay").mkdir()
    return ["--overlay", str(scratch / "overlay")]


def _make_mount_points(launch: Launch, scratch: Path) -> None:
    """Apptainer makes them in the image, but not in the folders that it lays over it."""
    for mount in ContainerOptions(launch).mounts:
        target = Path(os.path.normpath(mount.target))
        for inside, name in ((HOME, "home"), ("/tmp", "tmp"), ("/var/tmp", "var_tmp")):
            if target.is_relative_to(inside):
                point = scratch / name / target.relative_to(inside)
                (point.parent if os.path.isfile(mount.source) else point).mkdir(parents=True, exist_ok=True)
                point.touch()


@contextmanager
def _scratch() -> Iterator[Path]:
    """Holds the container's /tmp and home, which Apptainer would otherwise keep in 64 MiB of memory."""
    folder = Path(tempfile.mkdtemp(prefix="dlm-apptainer-"))
    with ExitStack() as stack:
        removal = ExitStack()
        removal.enter_context(run_on_death([*_REMOVE_LATER, str(folder)]))
        stack.callback(removal.close)  # called off also after an exception, since the next line has done its work
        stack.callback(_remove, folder)
        (folder / "control").mkdir()
        os.mkfifo(folder / "control" / "lease")
        yield folder


def _remove(folder: Path) -> None:
    with suppress(OSError, RecursionError):
        remove_tree(folder)
