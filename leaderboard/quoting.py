"""`python -m leaderboard.quoting`: rewrites the tables and the chart that the docs take from results/."""

import re
import sys
from pathlib import Path

from typer import Typer

from bench.cli import launch
from bench.errors import BenchError
from bench.files import write_atomically
from bench.reports.charts import Chart, Series
from bench.reports.runs import Run
from bench.results import Result
from leaderboard.claims import Runs, gain, require_comparable
from leaderboard.plan import RESULTS, ROOT, read_plan
from leaderboard.tables import TABLES, Rows, udfa_by_length

_PAGES = [ROOT / "README.md", ROOT / "docs" / "leaderboard.md", ROOT / "docs" / "claims.md"]
_CHART = ROOT / "docs" / "images" / "training-length.svg"
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

app = Typer(add_completion=False, pretty_exceptions_enable=False)


def planned_runs() -> Runs:
    """The docs speak of entries.yaml's runs alone, so a file that is only added to results/ outdates no page."""
    files = [RESULTS / f"{name}.json" for name in read_plan().recipes]
    runs = {file.stem: Run(Result.load(file)) for file in files if file.exists()}
    if "teacher" not in runs:
        raise BenchError(f"The tables need {RESULTS / 'teacher.json'}. `make results ENTRIES=teacher` makes it.")
    for run in runs.values():
        require_comparable(run, runs["teacher"])
    return runs


def up_to_date_pages(runs: Runs) -> dict[Path, str]:
    def filled(block: re.Match[str]) -> str:
        return block[1] + _markdown(TABLES[block[2]](runs)) + block[3]

    return {page: _BLOCK.sub(filled, page.read_text(encoding="utf-8")) for page in _PAGES}


def _markdown(rows: Rows) -> str:
    heading, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([heading, "|---" * (heading.count("|") - 1) + "|\n", *body])


def _length_chart(runs: Runs) -> Chart:
    teacher, series, whiskers = runs["teacher"], [], []
    for mean in ("clean", "adv"):
        gains = {epochs: gain(run, teacher, teacher.means[mean]) for epochs, run in udfa_by_length(runs).items()}
        series.append(Series(mean, [(0, 0), *((epochs, each.value) for epochs, each in gains.items())]))
        for epochs, each in gains.items():
            if each.interval:
                whiskers.append(((epochs, each.interval[0]), (epochs, each.interval[1])))
    return Chart("UDFA's gain over its teacher", "epochs", "AP", series, whiskers, size=(480, 320))


@app.command()
def quote() -> None:
    """Bring the docs' tables and chart up to date with results/."""
    runs = planned_runs()
    for page, text in up_to_date_pages(runs).items():
        write_atomically(page, text)
    write_atomically(_CHART, _length_chart(runs).svg() + "\n")


if __name__ == "__main__":
    launch(app, sys.argv[1:], "python -m leaderboard.quoting")
