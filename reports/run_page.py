"""The page of one run: by itself as report.html, or in a site with its exports."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from markupsafe import Markup

from bench.evaluation.gallery import Gallery
from bench.reports import repeating
from bench.reports.audit_charts import curve_chart
from bench.reports.figures import METRIC_NAMES, audit_sample, caveats, data_title
from bench.reports.findings import findings
from bench.reports.pages import render
from bench.reports.run_charts import score_charts, training_charts
from bench.reports.run_tables import run_tables
from bench.reports.runs import Run
from bench.reports.tables import Table, plain
from bench.results import Result
from bench.scoring.replicates import FEWEST_TO_JUDGE

_SHADES = 10


def render_run_page(result: Result, gallery: Gallery | None = None) -> str:
    """One file that needs no other."""
    return render("run", **_content(Run(result), "AP"), gallery=gallery, in_site=False, credit="")


def run_files(run: Run, metric: str, gallery: Gallery | None, credit: str) -> dict[str, str]:
    """File name -> content, for the run's folder in a site."""
    content = _content(run, metric)
    files = {"index.html": render("run", **content, gallery=gallery, in_site=True, credit=credit)}
    for name, table in content["tables"].items():
        files |= table.exports(name, " ".join([f"{run.label}: {content['subtitle']}.", *content["caveats"]]))
    charts = content["curves"] | content["training"] | content["audit_curves"]
    return files | {f"{name}.svg": svg for name, svg in charts.items()}


def _content(run: Run, metric: str) -> dict[str, Any]:
    return {
        "run": run,
        "metric": metric,
        "subtitle": f"{data_title(run.result)}, {METRIC_NAMES[run.result.protocol['metric']]}",
        "caveats": caveats(run.result),
        "findings": findings(run, metric),
        "tables": run_tables(run, metric),
        "heat_rows": _heat_rows,
        "curves": {name: chart.svg() for name, chart in score_charts(run, metric).items()},
        "training": {name: chart.svg() for name, chart in training_charts(run).items()},
        "audit_curves": {"audit-curve": chart.svg()} if (chart := curve_chart(run, metric)) else {},
        "audit_sample": audit_sample(run.result),
        "command": repeating.command(run),
        "settings": repeating.settings(run),
        "facts": repeating.facts(run),
    }


def _heat_rows(table: Table) -> Iterator[tuple[str, bool, Markup]]:
    """Each row's name, whether it is noise, and its cells. These hold no user's text, and are too many for Jinja."""
    lost = np.zeros(table.frame.shape)
    if table.lost is not None:
        lost = np.nan_to_num(table.lost.reindex(columns=table.frame.columns).to_numpy(dtype=float))
    shades = (lost * _SHADES).clip(0, _SHADES - 1).astype(int).tolist()
    counted = table.frame.columns[0] == "boxes"
    for (name, *values), row in zip(table.rows, shades, strict=True):
        cells = "".join(f'<td class="h{shade}">{plain(value)}</td>' for value, shade in zip(values, row, strict=True))
        yield name, counted and values[0] < FEWEST_TO_JUDGE, Markup(cells)
