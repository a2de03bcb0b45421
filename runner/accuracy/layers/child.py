"""The process that makes a probe, or examines an engine's results for one, in the folder that it starts in."""

from __future__ import annotations

from pathlib import Path

import msgspec

from runner.accuracy.layers.info import FINDINGS_FILE, LayerRequest
from runner.support.cached_child import serve


def _fill(request: LayerRequest, folder: Path) -> None:
    if request.examine:
        from runner.accuracy.layers.examining import examine

        (folder / FINDINGS_FILE).write_bytes(msgspec.json.encode(examine(request.examine)))
    elif request.probe:
        from runner.accuracy.layers.making import write_probe

        write_probe(request.probe, folder)


if __name__ == "__main__":
    serve(LayerRequest, _fill)
