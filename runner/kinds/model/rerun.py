"""The timed sample's outputs from after the timing, which show an engine that goes wrong on later calls."""

from __future__ import annotations

import dataclasses

from runner.kinds.model.outputs import MAX_OUTPUT_BYTES, Outputs, UnreadableOutputs
from runner.support.files import UnsafeFile, open_untrusted
from runner.worker import protocol

NOT_RERUN = "the timed sample was not checked again after the timing: too little of the job's timeout was left"

_BLOCK_BYTES = 1 << 20


def changed_outputs(outputs: Outputs, group: int) -> Outputs | None:
    """Return the outputs with the timed sample's last in place of its first, or None where no bit has changed.

    Raises `UnreadableOutputs`.
    """
    try:
        with (
            open_untrusted(outputs.out, protocol.output_file(group, 0), limit_bytes=MAX_OUTPUT_BYTES) as first,
            open_untrusted(outputs.out, protocol.rerun_file(group), limit_bytes=MAX_OUTPUT_BYTES) as last,
        ):
            while (block := first.read(_BLOCK_BYTES)) == last.read(_BLOCK_BYTES):
                if not block:
                    return None
    except (UnsafeFile, OSError) as error:
        raise UnreadableOutputs(f"the worker's outputs from after the timing cannot be read: {error}") from error
    return dataclasses.replace(outputs, file_name=_file_name)


def _file_name(group: int, sample: int) -> str:
    return protocol.output_file(group, sample) if sample else protocol.rerun_file(group)
