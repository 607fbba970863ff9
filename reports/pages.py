"""Renders the templates. Every page holds its own styles and scripts, so it also works by itself."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.reports.figures import counted, points
from bench.reports.tables import plain
from bench.scoring import METRICS
from bench.scoring.replicates import FEWEST_TO_JUDGE


def render(template: str, **values: Any) -> str:
    page = _environment().get_template(f"templates/{template}.html.jinja").render(**values)
    return page.encode(errors="replace").decode()  # a name may hold a lone surrogate, which no file can


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("bench.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(points=points, plain=plain)
    environment.globals.update(METRICS=METRICS, FEWEST_TO_JUDGE=FEWEST_TO_JUDGE, counted=counted)
    return environment
