"""Tell which jobs may fetch weights, and keep two of them from fetching the same ones at once."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.support import progress
from runner.support.cache import content_key
from runner.support.files import locked

_HUB_NAME = re.compile(r"(?<![\w./-])\w[\w.-]*/\w[\w.-]*(?![\w./-])")
_NAMES_A_CACHE = re.compile(
    rb"HF_HOME|HF_\w*CACHE|HUGGINGFACE_HUB_CACHE|TRANSFORMERS_CACHE|TORCH_HOME|cache[_-]dir|local[_-]dir|/myworkspace"
)
_LARGEST_SCRIPT_BYTES = 1 << 20
_MAX_SEARCHED = 5_000


def may_fetch_weights(job: Job, spec: MadSpec, script: Path) -> bool:
    """Whether the model's variables, arguments or scripts name the workspace or a cache."""
    if _NAMES_A_CACHE.search(os.fsencode(" ".join((spec.all_args, *job.env, *job.env.values())))):
        return True
    for path in islice(script.parent.iterdir(), _MAX_SEARCHED):
        with suppress(OSError):
            is_script = path.suffix in (".sh", ".py", ".slurm") and path.is_file()
            if is_script and path.stat().st_size < _LARGEST_SCRIPT_BYTES and _NAMES_A_CACHE.search(path.read_bytes()):
                return True
    return False


class FirstFetch:
    """Lets jobs that may want the same weights take turns, until each has once run to its end."""

    def __init__(self, cache: Path, job: Job, spec: MadSpec) -> None:
        self._title = job.title
        self._done = cache.with_name("fetched") / content_key(job.model, spec.all_args)
        names = [name for name in _HUB_NAME.findall(spec.all_args) if not name.endswith((".yaml", ".yml", ".json"))]
        self._lock = self._done.with_name(f"{content_key(names[:1] or os.path.dirname(spec.scripts))}.turn")

    def wait_for_turn(self, held: ExitStack) -> None:
        if self._done.exists():
            return
        waiting = f"{self._title} waits for a job that may be fetching the same weights"
        with ExitStack() as stack:
            stack.enter_context(locked(self._lock, on_wait=lambda: progress.say(waiting)))
            if not self._done.exists():
                held.enter_context(stack.pop_all())

    def mark_done(self) -> None:
        with suppress(OSError):
            self._done.touch()
