"""`bench.report`: a static site from result files."""

from collections.abc import Sequence
from pathlib import Path

from bench.errors import BenchError, suggest
from bench.evaluation.gallery import read_gallery
from bench.progress import Reporter
from bench.reports.comparing import gain_files, render_compare_page, run_script
from bench.reports.frame import tidy
from bench.reports.leaderboard import Board, render_leaderboard
from bench.reports.ranking import comparable_groups, what_differs
from bench.reports.run_page import run_files
from bench.reports.runs import Run, Sources, load_runs
from bench.reports.tables import to_csv
from bench.reports.writing import write_site
from bench.scoring import METRICS


def report(
    runs: Sources,
    out: str | Path,
    *,
    gallery: bool = False,
    metric: str = "AP",
    baseline: str | None = None,
    credit: str = "",
) -> Path:
    """Write a leaderboard, a page per run, a page that compares two, and exports. Returns the site's index.html.

    Each of `runs` is a `Result`, a run's folder, a result file, or a folder of those. `gallery` includes thumbnails
    of the dataset's photos. `metric` is that of the runs' pages. `baseline` names a run to export gains against.
    `credit` is a line for the foot of every page, such as whose data this is. Files of the site that have been edited
    are kept, and named on standard error. An unfinished run, or a `baseline` with no comparable run, is a BenchError.
    """
    if metric not in METRICS:
        raise BenchError(f"There is no metric '{metric}'. {suggest(metric.upper(), METRICS)}")
    loaded = {run.label: run for run in load_runs(runs)}
    if baseline is not None and baseline not in loaded:
        raise BenchError(f"No run is named '{baseline}'. {suggest(baseline, loaded)}")
    base = None if baseline is None else loaded[baseline]
    groups = comparable_groups(loaded.values())
    notes = [] if base is None else _check_baseline(base, groups)
    boards = [Board(number, group, groups[0][0]) for number, group in enumerate(groups, 1)]

    files = {
        "index.html": render_leaderboard(boards, metric, credit),
        "compare.html": render_compare_page(boards, metric, base, credit),
        "exports/scores.csv": to_csv(tidy(loaded.values(), per_class=False)),
    }
    for board in boards:
        files |= {f"exports/{name}": text for name, text in board.files().items()}
        for run in board.runs:
            own = run_files(run, metric, read_gallery(run.result) if gallery else None, credit)
            own["scores.js"] = run_script(run, board)
            if base is not None and base in board.runs and base is not run:
                gains = gain_files(base, run, metric)
                notes += [] if gains else [f"No gains for '{run.label}': it shares no figure with '{base.label}'."]
                own |= gains
            files |= {f"runs/{run.slug}/{name}": text for name, text in own.items()}
    folder = Path(out).expanduser()
    for path in write_site(folder, files):
        notes.append(f"Kept {path}, which has been edited. To update it, delete it and build the site again.")
    reporter = Reporter(quiet=False)
    for note in notes:
        reporter.note(note)
    return folder / "index.html"


def _check_baseline(base: Run, groups: Sequence[Sequence[Run]]) -> list[str]:
    """A note for each run that is not comparable with `base`. Raises BenchError if no run is comparable."""
    others = [run for group in groups if base not in group for run in group]
    reasons = [f"'{run.label}' has {'; '.join(what_differs(base, run))}." for run in others]
    if [base] in groups:
        detail = " ".join(reasons) or "It is the only run."
        raise BenchError(f"No run is comparable with --baseline '{base.label}'. {detail}")
    return [f"No gains over '{base.label}': {reason}" for reason in reasons]
