"""Outputs from after the timing and from under load, which show an engine that goes wrong on later calls."""

from __future__ import annotations

import dataclasses

from runner.kinds.model.outputs import MAX_OUTPUT_BYTES, Outputs, UnreadableOutputs
from runner.support.files import UnsafeFile, open_untrusted
from runner.worker import protocol

NOT_RERUN = "the timed sample was not checked again after the timing: too little of the job's timeout was left"

_BLOCK_BYTES = 1 << 20


def changed_outputs(outputs: Outputs, group: int, sample: int, later_file: str) -> Outputs | None:
    """Return the outputs with a sample's later ones in place of its first, or None where no bit has changed.

    Raises `UnreadableOutputs`.
    """
    try:
        with (
            open_untrusted(outputs.out, protocol.output_file(group, sample), limit_bytes=MAX_OUTPUT_BYTES) as first,
            open_untrusted(outputs.out, later_file, limit_bytes=MAX_OUTPUT_BYTES) as last,
        ):
            while (block := first.read(_BLOCK_BYTES)) == last.read(_BLOCK_BYTES):
                if not block:
                    return None
    except (UnsafeFile, OSError) as error:
        raise UnreadableOutputs(f"the worker's outputs from after the timing cannot be read: {error}") from error

    def file_name(of_group: int, of_sample: int) -> str:
        return later_file if of_sample == sample else protocol.output_file(of_group, of_sample)

    return dataclasses.replace(outputs, file_name=file_name)
