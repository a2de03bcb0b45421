"""Carry out a model's `additional_docker_run_options`, which madengine hands to a shell and dlm does not."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from runner.errors import UsageError
from runner.specs.job import Job, Mount
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.document import Node

_FIELD = "additional_docker_run_options"
_SHAPES = {key.name: key for key in COMMON_KEYS}
_KEY_OF_OPTION = {
    "--network": "network",
    "--net": "network",
    "--user": "user",
    "-u": "user",
    "--memory": "memory",
    "-m": "memory",
    "--shm-size": "shm_size",
    "--cpuset-cpus": "cpus",
    "--ipc": "ipc",
    "--cap-add": "cap_add",
    "--security-opt": "security_opt",
    "--device": "devices",
}
_LISTS = ("cap_add", "security_opt", "devices")
_OWN_OPTIONS = ("-e", "--env", "-v", "--volume", "--ulimit", "--group-add")
_ALREADY_SO = {("--group-add", "video"), ("--group-add", "render"), ("--device", "/dev/kfd")}
_WITHOUT_VALUE = ("--rm", "--init")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((pwd)\))|`(pwd)`")


def with_run_options(job: Job, text: str, project_folder: str) -> Job:
    """Apply the options to the job. Raises `UsageError`, which names the option, for one that dlm does not support."""
    env, changes = dict(job.env), dict[str, Any]()
    mounts, ulimits = list(job.container.mounts), dict(job.container.ulimits)
    for option, value in _options(text, project_folder):
        node = Node.from_option(f"{_FIELD} {option}", value)
        name, equals, rest = value.partition("=")
        if (option, value) in _ALREADY_SO:
            continue
        if option in ("-e", "--env"):
            if equals:
                env[name] = rest
            elif name in os.environ:
                env[name] = os.environ[name]
        elif option in ("-v", "--volume"):
            mounts.append(_volume(value, project_folder))
        elif option == "--ulimit":
            ulimits |= _SHAPES["ulimits"].shape.read(Node.from_data({name: rest}, node.origin))
        elif option == "--group-add" or (option == "--device" and value.startswith("/dev/dri")):
            raise _refused(f"{option} {value}", "dlm gives each job its own GPUs and their groups.")
        else:
            key = _SHAPES[_KEY_OF_OPTION[option]]
            field = key.field or key.name
            earlier = changes.get(field, getattr(job.container, field))
            changes[field] = earlier + key.shape.read(node) if field in _LISTS else key.shape.read(node)
    return replace(job, env=env, container=replace(job.container, mounts=tuple(mounts), ulimits=ulimits, **changes))


def _options(text: str, project_folder: str) -> Iterator[tuple[str, str]]:
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"{_FIELD} has a quote that is not closed") from error
    for word in words:
        option, equals, value = word.partition("=")
        if word in _WITHOUT_VALUE:
            continue
        if word[:2] in ("-e", "-v", "-u", "-m") and option != word[:2]:
            option, equals, value = word[:2], "=", word[2:]
        if option not in (*_KEY_OF_OPTION, *_OWN_OPTIONS):
            raise _refused(option, f"It carries out {', '.join(sorted((*_KEY_OF_OPTION, *_OWN_OPTIONS)))}.")
        if not equals:
            value = next(words, "")
        if not value:
            raise UsageError(f"{_FIELD}: {option} has no value")
        yield option, _expanded(value, project_folder)


def _expanded(value: str, project_folder: str) -> str:
    """Expand variables of the host and `$(pwd)`, which is all that can be done without running anything."""
    if re.search(r"\$[({]|`", _VARIABLE.sub("", value)):
        raise _refused(f"the shell code in '{value}'", "Only $NAME, ${NAME} and $(pwd) are expanded.")
    known = {**os.environ, "PWD": project_folder, "pwd": project_folder}
    return _VARIABLE.sub(lambda match: known.get(match[match.lastindex or 0], ""), value)


def _volume(value: str, project_folder: str) -> Mount:
    source, _, rest = value.partition(":")
    target, _, mode = rest.partition(":")
    if not source.startswith(("/", ".", "~")) or not target.startswith("/") or mode not in ("", "ro", "rw"):
        raise _refused(f"-v {value}", "Write HOST_PATH:PATH, with :ro or :rw; named volumes are not mounted.")
    return host_mount(source, target, project_folder, writable=mode != "ro")


def host_mount(source: str, target: str, project_folder: str, *, writable: bool) -> Mount:
    return Mount(os.path.normpath(os.path.join(project_folder, os.path.expanduser(source))), target, writable)


def _refused(what: str, remedy: str) -> UsageError:
    return UsageError(f"dlm does not support {what} in {_FIELD}", remedy)
