"""Fill the templates."""

from __future__ import annotations

import re
from typing import Any

import jinja2

from runner import __version__
from runner.reports import baselines, changes, rows, summary, text, trends
from runner.specs.base import variant_text
from runner.support import units

_LONGEST_TEXT = 8000


def render_page(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=_Loader("runner.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
    )
    environment.globals.update(
        baselines=baselines,
        changes=changes,
        rows=rows,
        summary=summary,
        text=text,
        trends=trends,
        units=units,
        version=__version__,
        zip=zip,
    )
    environment.filters.update(short=_short, variant=variant_text)
    return environment.get_template(template).render(content) + "\n"


class _Loader(jinja2.PackageLoader):
    """Drops the templates' indentation, which would be a third of a large report."""

    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        source, *rest = super().get_source(environment, template)
        return (re.sub(r"(?m)^ +", "", source), *rest)


def _shown(value: object) -> object:
    """Escaping keeps text out of the markup. This keeps out what escaping lets through, such as control characters."""
    return text.shortened(text.plain(value), _LONGEST_TEXT) if type(value) is str else value


def _short(name: object, most: int = 120) -> str:
    return text.shortened(text.one_line(str(name)), most)
