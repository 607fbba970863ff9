"""A table of figures, and the same as CSV, Markdown and LaTeX, in which names stay text."""

import html
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import wrap
from typing import Any, NamedTuple

import pandas as pd

from bench.progress import printable
from bench.reports.figures import points
from bench.scoring import METRICS

_WIDEST_ROOMY = 8  # columns
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # or the \\ before a row would take them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Score(NamedTuple):
    """A figure that prints with its interval, and with its spread between seeds."""

    value: float
    interval: Sequence[float] | None
    spread: float | None = None


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    frame: pd.DataFrame
    """The index names the rows. A value is a float, an int, a `Score` or text."""
    lost: pd.DataFrame | None = None
    """For a heat map: the share of its clean score that each figure has lost."""
    asides: int = 0
    """How many of the last columns are remarks on the row."""

    @cached_property
    def rows(self) -> list[list[Any]]:
        """Each row's name and values."""
        values = self.frame.to_numpy(dtype=object).tolist()
        return [[name, *row] for name, row in zip(self.frame.index.tolist(), values, strict=True)]

    def exports(self, stem: str, context: str) -> dict[str, str]:
        """File name -> content. `context` ends the caption."""
        caption = f"{self.title}. {self.note} {context}"
        return {
            f"{stem}.csv": to_csv(_unfolded(self.frame).reset_index()),
            f"{stem}.md": self._markdown(caption),
            f"{stem}.tex": self._latex(caption),
        }

    def _rows(self, escape: Callable[[str], str], show: Callable[[Score], str]) -> list[list[str]]:
        def text(value: Any) -> str:
            if isinstance(value, str):
                return escape(value)
            return show(value) if isinstance(value, Score) else plain(value)

        rows = [[self.frame.index.name, *self.frame.columns], *self.rows]
        return [[text(value) for value in row] for row in rows]

    def _markdown(self, caption: str) -> str:
        def show(score: Score) -> str:
            spread = "" if score.spread is None else f" ± {points(score.spread)}"
            interval = f" ({' to '.join(map(points, score.interval))})" if score.interval else ""
            return points(score.value) + spread + interval

        heading, *rows = self._rows(_markdown, show)
        sides = [":--", *["--:"] * (len(heading) - 1 - self.asides), *[":--"] * self.asides]
        lines = [f"| {' | '.join(row)} |" for row in [heading, sides, *rows]]
        return "\n".join([*lines, "", _markdown(caption), ""])

    def _latex(self, caption: str) -> str:
        """Intervals and asides go on a second line, or a leaderboard would be twice as wide as the page."""

        def show(score: Score) -> str:
            spread = "" if score.spread is None else rf"{{\scriptscriptstyle\pm{points(score.spread)}}}"
            interval = "$[{}, {}]$".format(*map(points, score.interval)) if score.interval else ""
            return _stacked(f"${points(score.value)}{spread}$", interval, "r")

        heading, *rows = self._rows(_latex, show)
        width = len(heading) - self.asides
        room = 28 if width > _WIDEST_ROOMY else 90
        lines = [[heading[0], *(_stacked(*each.partition(" ")[::2], "r") for each in heading[1:width])]]
        lines += [[_stacked(row[0], "; ".join(filter(None, row[width:])), "l", room), *row[1:width]] for row in rows]
        first, *body = (" & ".join(line) + r" \\" for line in lines)
        body = [line + r" \addlinespace[3pt]" * (r"\tiny" in line) for line in body]
        size = r"\scriptsize\setlength{\tabcolsep}{2pt}" if width > _WIDEST_ROOMY else r"\small"
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs}",
                r"\begin{table}",
                rf"\caption{{{_latex(caption)}}}",
                rf"\smallskip\centering{size}",
                rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
                *(r"\toprule", first, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
        )


def scores_of(figure: Mapping[str, Any]) -> list[Score | float]:
    """A stored figure as a row, in the order of `METRICS`."""
    intervals = figure.get("interval", {})
    return [math.nan if figure[metric] is None else Score(figure[metric], intervals.get(metric)) for metric in METRICS]


def plain(value: Any) -> str:
    return str(value) if isinstance(value, int | str) else points(value)


def to_csv(frame: pd.DataFrame) -> str:
    """Unrounded. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def defused(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    texts = {str(name): column.map(defused) for name, column in frame.select_dtypes(exclude="number").items()}
    return frame.assign(**texts).to_csv(index=False, lineterminator="\r\n")


def _unfolded(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column of `Score`s as columns of numbers."""
    if frame.select_dtypes(exclude="number").empty:
        return frame
    columns: dict[str, Any] = {}
    for name, column in frame.items():
        scores = [value if isinstance(value, Score) else Score(value, None) for value in column]
        columns[str(name)] = [score.value for score in scores]
        if any(isinstance(value, Score) for value in column):
            for end, word in enumerate(("low", "high")):
                columns[f"{name} {word}"] = [score.interval[end] if score.interval else None for score in scores]
        if any(score.spread is not None for score in scores):
            columns[f"{name} sd"] = [score.spread for score in scores]
    return pd.DataFrame(columns, index=frame.index)


def _markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text)), quote=False)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def _stacked(main: str, small: str, side: str, room: int = 16) -> str:
    """`small` goes below, in lines of about `room` characters."""
    lines = [small]
    if len(small) > room:
        remarks = small.split("; ")
        lines = [line for each in remarks for line in wrap(each, room, break_long_words=False, break_on_hyphens=False)]
    below = "".join(rf"\\{{\tiny {line}}}" for line in lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{main}{below}\end{{tabular}}" if small else main
