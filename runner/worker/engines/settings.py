"""Note the settings that an engine does not use. That is no error, since one entry may run on several engines."""

from __future__ import annotations

from collections.abc import Iterable

from runner.worker.journal import Journal
from runner.worker.protocol import EngineSettings


def note_unused(settings: EngineSettings, names: Iterable[str], journal: Journal) -> None:
    defaults = EngineSettings()
    for name in names:
        if getattr(settings, name) != getattr(defaults, name):
            journal.note(f"`{name}` has no effect on {settings.name} here")
