"""Pull, push and the other long requests of the engine: with progress, a log and a deadline."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import runner
from runner.errors import SetupError
from runner.releases import engine_client
from runner.releases.instrumenting import as_written
from runner.support import progress, stopping
from runner.support.processes import Ending, run_process
from runner.support.secrets import masked

HOME = Path(runner.__file__).parent.parent
"""The folder to make a request in: there, no other package named `runner` comes first."""

_KEPT_LINES = 20_000
_LONGEST_LINE_BYTES = 16 * 1024
_STEP = re.compile(r"Step (\d+/\d+) : (.*)|#\d+ \[[^\]]*?(\d+/\d+)\] (.*)")
_BOOKKEEPING = re.compile(r" ---> (?!Using cache)|Removing intermediate container ")
_REGISTRY_REMEDIES = {
    r"unauthorized|denied|authentication|no basic auth": "Check the name, and log in with `docker login`.",
    r"toomanyrequests|rate limit": "Log in with `docker login`, or use a mirror.",
    r"manifest unknown|not found|invalid reference": "Check the name and the tag.",
    r"x509|certificate": "Put the registry's certificate under /etc/docker/certs.d.",
    r"no space left": "Free some space; `dlm clean --images` removes dlm's images.",
    r"": "Check that the engine can reach the registry; it has proxy settings of its own.",
}


@dataclass(frozen=True)
class TransferResult:
    ending: Ending
    log: str
    step: str
    """The step of a build that was under way."""

    @property
    def reason(self) -> str:
        if self.ending.timed_out:
            return "it ran out of time"
        said = re.findall(rf"^{engine_client.FAILURE}(.*)$", self.log, re.MULTILINE)
        return said[-1] if said else f"the request {self.ending}"


class _Listener:
    def __init__(self, activity: progress.Activity) -> None:
        self.lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.step = self._position = ""
        self._activity = activity
        self._pending = b""

    def feed(self, chunk: bytes) -> None:
        *whole, pending = (self._pending + chunk).split(b"\n")
        self._pending = pending[-_LONGEST_LINE_BYTES:]
        for line in whole:
            self._take(masked(as_written(line.rstrip().rpartition(b"\r")[2].decode(errors="replace"))))

    def _take(self, line: str) -> None:
        line = progress.printable(line)[:_LONGEST_LINE_BYTES]
        if step := _STEP.match(line):
            self._position, self.step = f"step {step[1] or step[3]}: ", step[2] or step[4]
        if line.strip() and not _BOOKKEEPING.match(line):
            self._activity.update(
                self._position + (self.step if step else line.removeprefix(engine_client.PROGRESS))[:100]
            )
            if not line.startswith(engine_client.PROGRESS):
                self.lines.append(line)


def request(*arguments: str) -> list[str]:
    """Make the command for one request of `engine_client`."""
    return [sys.executable, "-m", engine_client.__name__, *arguments]


def carry_out(
    title: str, command: Sequence[str], deadline: stopping.Deadline, env: Mapping[str, str] | None = None
) -> TransferResult:
    with progress.activity(title) as activity:
        listener = _Listener(activity)
        ending = run_process(
            command,
            timeout_s=deadline.timeout_s,
            env={**os.environ, **(env or {})},
            cwd=HOME,
            on_output=listener.feed,
        )
        listener.feed(b"\n")
    return TransferResult(ending, "\n".join([*listener.lines, ""]), listener.step)


def pull(image: str, deadline: stopping.Deadline) -> None:
    _transfer("pull", image, deadline)


def push(image: str, deadline: stopping.Deadline) -> None:
    _transfer("push", image, deadline)


def _transfer(verb: str, image: str, deadline: stopping.Deadline) -> None:
    outcome = carry_out(f"{verb}ing {image}", request(verb, image), deadline)
    if not outcome.ending.succeeded:
        remedy = next(text for sign, text in _REGISTRY_REMEDIES.items() if re.search(sign, outcome.reason, re.I))
        raise SetupError(f"cannot {verb} {image}: {outcome.reason}", remedy, log=outcome.log)
