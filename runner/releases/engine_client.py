"""The child process that makes one long request of the container engine.

The engine gives up a build, pull or push when its connection closes. Making the request in a process of its own gives
it a deadline and ends it with dlm, as for any other child. Run as `-m MODULE ACTION ARGUMENT...`.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from docker import APIClient
from docker.errors import APIError, DockerException
from docker.utils.socket import frames_iter

from runner.errors import DlmError, SetupError
from runner.support.container_owner import ContainerOwner
from runner.support.docker_client import connect
from runner.support.units import size_text

PROGRESS = "dlm-progress: "
FAILURE = "ERROR: "
ARGUMENTS_VARIABLE = "DLM_BUILD_ARGUMENTS"
DOCKERFILE_NAME = ".dlm.Dockerfile"

_PROGRESS_INTERVAL_S = 0.5
# When this process has gone, the container's input ends, and it kills whatever is still running.
_LEASE = "exec 3<&0; (read -r _ <&3; kill -9 -1) & exec </dev/null 3<&-;"


def main(action: str, *arguments: str) -> int:
    actions: dict[str, Callable[..., None]] = {
        "build": _build,
        "pull": _pull,
        "push": _push,
        "start": _start,
        "run": _run,
    }
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        api = connect().api
        api.timeout = None  # type: ignore[assignment]  # the parent holds the deadline
        actions[action](api, *arguments)
    except APIError as error:
        return _fail(str(error.explanation))
    except (DlmError, DockerException) as error:
        return _fail(str(error))
    except Exception as error:  # a broken connection comes in urllib3's types too
        return _fail(f"the container engine broke off: {error}")
    return 0


def _build(api: APIClient, archive: str, tag: str, cache: str) -> None:
    with open(archive, "rb") as context:
        messages = api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=DOCKERFILE_NAME,
            tag=tag,
            buildargs=json.loads(os.environ[ARGUMENTS_VARIABLE]),
            nocache=cache == "no-cache",
            network_mode="host",
            rm=True,
            forcerm=True,
            use_config_proxy=False,
            decode=True,
        )
    _relay(messages)


def _pull(api: APIClient, image: str) -> None:
    _relay(api.pull(image, stream=True, decode=True))


def _push(api: APIClient, image: str) -> None:
    _relay(api.push(image, stream=True, decode=True))


@contextmanager
def script_container(image: str, script: str) -> Iterator[str]:
    """Make a container for a shell script, and yield its name for the action `start`.

    The parent makes it, since a child that is ended meanwhile could not wait to remove it.
    """
    name = f"dlm-contents-{os.urandom(6).hex()}"
    config = {
        "Image": image,
        "Entrypoint": ["/bin/sh", "-c", f"{_LEASE} {script}"],
        "Cmd": [],
        "WorkingDir": "/",
        "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "Healthcheck": {"Test": ["NONE"]},
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "AttachStdout": True,
        "HostConfig": {"AutoRemove": True, "NetworkMode": "none", "LogConfig": {"Type": "none"}},
    }
    with closing(connect()) as client, ContainerOwner(client) as owner:
        try:
            owner.create(config, name)
        except APIError as error:
            raise SetupError(str(error.explanation)) from error
        except (DockerException, OSError) as error:
            raise SetupError(f"the container engine broke off: {error}") from error
        yield name


def _start(api: Any, name: str) -> None:
    """Print what a container prints."""
    connection = api.attach_socket(name, params={"stdin": 1, "stdout": 1, "stream": 1})
    api.start(name)
    for _, output in frames_iter(connection, tty=False):  # type: ignore[no-untyped-call]
        sys.stdout.buffer.write(output)


def _run(api: APIClient, image: str, script: str) -> None:
    """Both steps in one, as dlm 1.0 offered them."""
    with script_container(image, script) as name:
        _start(api, name)


def _relay(messages: Iterable[dict[str, Any]]) -> None:
    layers: dict[str, tuple[int, int]] = {}
    reported = 0.0
    for message in messages:
        if "error" in message or "errorDetail" in message:
            raise DlmError(message.get("error") or message["errorDetail"].get("message", ""))
        detail = message.get("progressDetail") or {}
        if "current" not in detail:
            status = f"{message.get('id', '')} {message['status']}\n".lstrip() if "status" in message else ""
            _print(message.get("stream", status))
            continue
        if message.get("status") != "Extracting":
            layers[message.get("id", "")] = (detail["current"], max(detail["current"], detail.get("total", 0)))
        if time.monotonic() - reported >= _PROGRESS_INTERVAL_S:
            reported = time.monotonic()
            done, total = (size_text(sum(sizes[side] for sizes in layers.values())) for side in (0, 1))
            _print(f"{PROGRESS}{message.get('status', '').lower()}, {done} of {total}\n")


def _print(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def _fail(reason: str) -> int:
    _print(f"\n{FAILURE}{' '.join(reason.split())}\n")
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
