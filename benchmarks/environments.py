"""What it costs to make the environment of an `ort-X.Y.Z` release, against uv alone."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import TRIVIAL, in_turns, line, measured, write_suite
from runner.support.pip_settings import pip_settings
from runner.support.uv_install import uv_install
from tests.rigs.command import DLM

VERSION = "1.20.1"


def environment() -> Iterator[str]:
    """Each turn has new folders, and none is removed before the end, since that would keep the disk busy."""
    write_suite(1, TRIVIAL)
    own_seconds = []

    def new_folder() -> Path:
        return Path(tempfile.mkdtemp(dir=".")).absolute()

    # uv alone would not find the mirror and the certificates that pip is given.
    translated = uv_install([], pip_settings(), new_folder())
    uv, for_uv = (translated.command[0], "--no-config", "--no-python-downloads"), translated.env
    options = [word for word in translated.command if word in ("--no-index", "--system-certs")]

    def with_dlm() -> float:
        command = (DLM, "build", "--release", f"ort-{VERSION}", "--format", "json")
        usage = measured(*command, env={"DLM_CACHE": str(new_folder())})
        own_seconds.append(json.loads(usage.output)["releases"][0]["seconds"])
        return usage.seconds

    def with_uv(cache: Path) -> float:
        folder, env = new_folder(), {**for_uv, "UV_CACHE_DIR": str(cache)}
        create = measured(*uv, "venv", "--python", sys.executable, folder, env=env)
        install = measured(*uv, "pip", "install", *options, "--python", folder, f"onnxruntime=={VERSION}", env=env)
        return create.seconds + install.seconds

    ratio, detail = in_turns(with_dlm, lambda: with_uv(new_folder()), turns=7)
    detail += f"; {statistics.median(own_seconds):.3g} s without dlm's start"
    yield line(f"dlm build ort-{VERSION} / uv, empty caches", ratio, "at most 1.5", ratio <= 1.5, detail)

    kept = new_folder()
    ratio, detail = in_turns(with_dlm, lambda: with_uv(kept), turns=3)
    yield f"  {ratio:.2f} against uv with its downloads kept, which dlm does not keep: {detail}"
