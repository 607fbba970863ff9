"""`bench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.progress import printable


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, result files, or folders of those.")],
    out: Annotated[Path, Option(help="The folder to write the site in.")] = Path("site"),
    gallery: Annotated[bool, Option("--gallery", help="Include thumbnails of the dataset's photos.")] = False,
    metric: Annotated[str, Option(help="AP, AP50 or AP75, for the runs' own pages.")] = "AP",
    baseline: Annotated[str | None, Option(help="A run's name: also export the others' gains over it.")] = None,
    credit: Annotated[str, Option(help="A line for the foot of every page, such as whose data this is.")] = "",
) -> None:
    """Build a static site: a leaderboard, a page per run, comparisons, and tables for a paper."""
    from bench.reports import site

    index = site.report(runs, out, gallery=gallery, metric=metric, baseline=baseline, credit=credit)
    print(printable(f"Wrote {index}"))
