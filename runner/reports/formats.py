"""The formats of reports. A new one is a module, and a line in `FORMATS`."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True)
class Format:
    module_name: str
    """It has `render_run(run, comparisons) -> str`."""
    extensions: tuple[str, ...] = ()
    """The file names for which `-o` picks it."""
    shows_analysis: bool = False
    """Whether the module also has `render_comparisons(comparisons)` and `render_history(series)`."""
    takes_strict: bool = False
    """Whether its `render_run` has the keyword `strict`, because a program takes the file for the verdict."""

    @property
    def module(self) -> ModuleType:
        """The module, which is imported only when its format is asked for."""
        return importlib.import_module(self.module_name)


PERF_CSV = "perf-csv"
FORMATS = {
    "table": Format("runner.reports.table", (".txt",), shows_analysis=True),
    "json": Format("runner.reports.json", (".json",), shows_analysis=True),
    "csv": Format("runner.reports.csv", (".csv",), shows_analysis=True),
    "markdown": Format("runner.reports.markdown", (".md", ".markdown"), shows_analysis=True),
    "junit": Format("runner.reports.junit", (".xml",), takes_strict=True),
    "html": Format("runner.reports.html", (".html", ".htm"), shows_analysis=True),
    PERF_CSV: Format("runner.kinds.mad.perf_csv.report"),
}
RUN_FORMATS = tuple(FORMATS)
ANALYSIS_FORMATS = tuple(name for name, one in FORMATS.items() if one.shows_analysis)
BY_EXTENSION = {extension: name for name, one in FORMATS.items() for extension in one.extensions}
