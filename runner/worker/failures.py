"""How an engine says that it cannot go on."""

from __future__ import annotations

import re

from runner.worker.protocol import Failure, FailureKind, Phase

MAX_MESSAGE_CHARACTERS = 2000

_OUT_OF_MEMORY = re.compile(r"bad_alloc|out ?of ?memory|failed to allocate memory|memory not available", re.IGNORECASE)
_MACHINE_FAULT = re.compile(
    r"no (ROCm|CUDA)-capable device|hipErrorNoDevice|: No device\b|driver version is insufficient"
    r"|cannot open shared object file|No space left on device"
)


class EngineFailure(Exception):
    def __init__(
        self,
        kind: FailureKind,
        message: str,
        phase: Phase | None = None,
        *,
        is_in_log: bool = False,
        ends_job: bool = False,
        has_remedy: bool = False,
        context: str = "",
    ) -> None:
        """The keywords are those of `Failure`, but for `ends_job`, with which no other group is tried.

        The default `phase` is the one that the worker is in.
        """
        if context:
            message = f"{context}: {message}"
        text = " ".join(message.encode(errors="replace").decode().split())
        if len(text) > MAX_MESSAGE_CHARACTERS:
            text = f"{text[:MAX_MESSAGE_CHARACTERS]}..."
        super().__init__(text)
        self.kind = kind
        self.message = text
        self.phase = phase
        self.is_in_log = is_in_log
        self.has_remedy = has_remedy
        self.context = context
        self.ends_job = ends_job or kind == "error"

    def record(self, current_phase: Phase) -> Failure:
        return Failure(
            self.kind, self.phase or current_phase, self.message, self.is_in_log, self.has_remedy, self.context
        )


def kind_of(message: str, otherwise: FailureKind) -> FailureKind:
    """Tell from an engine's own words where memory or the machine is at fault, and not the model."""
    if _OUT_OF_MEMORY.search(message):
        return "oom"
    return "error" if _MACHINE_FAULT.search(message) else otherwise
