"""Prints a result's headline figures."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table

from bench import results
from bench.evaluation.folder import REPORT_FILE_NAME
from bench.progress import printable
from bench.reports.figures import MASKED, TRAINING_OVERLAP, UNFINISHED_TRAINING, caveats, headline, marks, points, span
from bench.results import Result

_INVALIDATING_FLAGS = (MASKED, TRAINING_OVERLAP, UNFINISHED_TRAINING)


def print_result(result: Result, named: bool = False, quiet: bool = False) -> None:
    """With `quiet`, stdout gets only the tables, and stderr a warning for each flag that invalidates their scores."""
    console = Console(markup=False, emoji=False, highlight=False)
    table = Table(printable(result.name) if named else "", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("AP", "95% interval", "AP50", "AP75"):
        table.add_column(heading, justify="right")
    for label, figure in headline(result).items():
        table.add_row(label, points(figure["AP"]), span(figure, "AP"), points(figure["AP50"]), points(figure["AP75"]))
    if table.rows:
        console.print(table)
    if result.audit:
        checks = Table("Check", "Verdict", "", box=box.SIMPLE_HEAD, pad_edge=False)
        for check in result.audit["checks"].values():
            checks.add_row(check["claim"], check["verdict"].replace("failed", "FAILED"), printable(check["finding"]))
        console.print(checks)
    if quiet:
        for flag, explanation in marks(result).items():
            if flag in _INVALIDATING_FLAGS:
                print(printable(f"bench: warning: {result.name}: {explanation}"), file=sys.stderr)
        return
    for line in [*caveats(result), f"Wrote {result.folder / results.FILE_NAME} and {result.folder / REPORT_FILE_NAME}"]:
        console.print(printable(line), soft_wrap=True)
