"""Notice a row whose launches did not all run the same thing, as after an edit between a kill and `--resume`."""

from __future__ import annotations

from collections.abc import Sequence

from runner.records import FILE_CHECKSUMS, Attempt

_CHECKSUM_SUFFIX = "_sha256"


def changed_files(attempts: Sequence[Attempt]) -> str:
    """Say which of the script, the model and their files changed, and when. It is empty where none did."""
    first_seen: dict[str, str] = {}
    for attempt in attempts:
        for what, checksum in _checksums(attempt).items():
            if checksum and first_seen.setdefault(what, checksum) != checksum:
                return f"the {what} changed before {_turn_text(attempt)}"
    return ""


def changed_image(attempts: Sequence[Attempt]) -> str:
    with_image = [attempt for attempt in attempts if attempt.image_digest]
    for attempt in with_image:
        if attempt.image_digest != with_image[0].image_digest:
            return f"the image changed before {_turn_text(attempt)}"
    return ""


def _checksums(attempt: Attempt) -> dict[str, str]:
    workload, files = attempt.verdict.workload, attempt.verdict.details.get(FILE_CHECKSUMS, {})
    own = {key.removesuffix(_CHECKSUM_SUFFIX): workload[key] for key in workload if key.endswith(_CHECKSUM_SUFFIX)}
    return own | {f"file {name}": checksum for name, checksum in files.items()}


def _turn_text(attempt: Attempt) -> str:
    return f"round {attempt.round}" + (f", try {attempt.number}" if attempt.number > 1 else "")
