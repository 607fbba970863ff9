"""Draws lines, points, bands and whiskers, as plain SVG that suits both a page and a paper."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from markupsafe import Markup

from bench.progress import printable
from bench.reports.axes import FONT_SIZE, GREY, Axes, Layout, Spot, assign, short

# Okabe and Ito's colours, each with its own dashes for print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("none", "7 3", "2 3", "8 3 2 3", "12 4", "4 4")
MOST_LINES = len(_COLOURS)
_CROWD = 16  # with more dots than this, hollow ones have only a tooltip


@dataclass(frozen=True)
class Series:
    name: str | None
    spots: Sequence[Spot]
    """NaN in y leaves a gap."""
    line: bool = True
    dots: bool = True
    quiet: bool = False
    """Grey, with hollow dots."""
    labels: Sequence[str] = ()
    band: Sequence[Spot] = ()
    """The outline of an area to shade."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: Sequence[Series]
    whiskers: Sequence[tuple[Spot, Spot]] = ()
    x_ticks: Mapping[float, str] = field(default_factory=dict)
    y_ticks: Mapping[float, str] = field(default_factory=dict)
    size: tuple[int, int] = (340, 290)
    rule: tuple[float, str] | None = None
    """An upright line: its x, and the words beside it."""
    subtitle: str = ""
    """A line under the title. Unlike the title, it is never cut."""

    def svg(self) -> Markup:
        spots = [spot for series in self.series for spot in series.spots if not math.isnan(spot[1])]
        spots += [end for whisker in self.whiskers for end in whisker]
        spots += [corner for series in self.series for corner in series.band]
        x_ticks = tuple((self.x_ticks or round_ticks([x for x, _ in spots])).items())
        y_ticks = tuple((self.y_ticks or round_ticks([y for _, y in spots])).items())
        names = tuple(series.name for series in self.series if series.name)
        axes = Axes(Layout(self.title, self.subtitle, self.x_title, self.y_title, x_ticks, y_ticks, names, self.size))
        if self.rule:
            _draw_rule(axes, *self.rule, [y for y, _ in y_ticks])
        self._draw(axes)
        axes.root.set("xmlns", "http://www.w3.org/2000/svg")
        return Markup(tostring(axes.root, encoding="unicode"))

    def _draw(self, axes: Axes) -> None:
        legends = iter(axes.legends)
        if self.whiskers:
            _draw_path(axes, self.whiskers, stroke="currentColor", stroke_opacity=0.55)
        labelled: list[tuple[Element, str]] = []
        for index, series in enumerate(self.series):
            order = sum(not earlier.quiet for earlier in self.series[:index]) % len(_COLOURS)
            colour, dashes = (GREY, "none") if series.quiet else (_COLOURS[order], _DASHES[order])
            line = {
                "fill": "none",
                "stroke": colour,
                "stroke_width": 1 if series.quiet else 2,
                "stroke_dasharray": dashes,
            }
            dot = {"r": 4 if series.labels else 2.5, "stroke": colour, "stroke_width": 1.5, "fill": colour}
            dot["fill_opacity"] = 0 if series.quiet else 1
            stretches = [list(spots) for gap, spots in groupby(series.spots, lambda at: math.isnan(at[1])) if not gap]
            if series.band:
                _draw_path(axes, [series.band], fill=colour, fill_opacity=0.18)
            if series.line:
                _draw_path(axes, stretches, **line)
            if series.dots:
                centres = [axes.place(spot) for stretch in stretches for spot in stretch]
                circles = [assign(SubElement(axes.canvas, "circle"), cx=x, cy=y, **dot) for x, y in centres]
                labelled += zip(circles, series.labels, strict=False)
            if series.name:
                _draw_key(next(legends), line if series.line else None, dot if series.labels else None)
        _place_labels(axes.canvas, labelled, self.size[0] - 80)


def round_ticks(values: Sequence[float]) -> dict[float, str]:
    """A few round values that enclose all of `values`."""
    low, high = min(values), max(values)
    extent = high - low if high - low > 1e-6 * abs(high) else abs(high) or 1
    power = 10 ** math.floor(math.log10(extent / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= extent / 6)
    first = math.floor(low / step + 1e-9)
    ticks = np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1) * step
    return {float(tick): f"{tick:z.8g}" for tick in ticks}


def _draw_path(axes: Axes, stretches: Iterable[Sequence[Spot]], **style: Any) -> None:
    moves = ("M" + " ".join("{} {}".format(*axes.place(spot)) for spot in stretch) for stretch in stretches)
    assign(SubElement(axes.canvas, "path"), d="".join(moves), **style)


def _draw_rule(axes: Axes, x: float, words: str, heights: Sequence[float]) -> None:
    _draw_path(axes, [[(x, min(heights)), (x, max(heights))]], stroke="currentColor", stroke_opacity=0.6)
    if words:
        left, top = axes.place((x, max(heights)))
        assign(SubElement(axes.canvas, "text"), x=left + 5, y=top + FONT_SIZE + 1).text = words


def _draw_key(legend: Element, line: Mapping[str, Any] | None, dot: Mapping[str, Any] | None) -> None:
    """pygal's key is a square, which shows no dashes."""
    square, text = legend[:2]
    x, y = float(square.attrib["x"]), float(square.attrib["y"]) + FONT_SIZE / 2
    legend.remove(square)
    assign(text, x=x + 6)
    if line:
        assign(SubElement(legend, "path"), d=f"M{x - 20} {y} h22", **line)
    if dot:
        assign(SubElement(legend, "circle"), cx=x - 9, cy=y, **dot)


def _place_labels(canvas: Element, labelled: Sequence[tuple[Element, str]], width: float) -> None:
    """Each label takes the first free place where its own dot is clearly the nearest, or is left to the tooltip."""
    centres = [(float(circle.attrib["cx"]), float(circle.attrib["cy"])) for circle, _ in labelled]
    taken = [(x - 4, y - 4, x + 4, y + 4) for x, y in centres]
    for (circle, label), (x, y) in zip(labelled, centres, strict=True):
        SubElement(circle, "title").text = printable(label)
        if len(labelled) > _CROWD and circle.get("fill-opacity") == "0":
            continue
        text = short(label)
        length = 0.55 * FONT_SIZE * len(text)
        rivals = [centre for centre in centres if math.dist(centre, (x, y)) > 3]  # closer ones look like one dot
        beside = [(x + 7, y - FONT_SIZE / 2), (x - 7 - length, y - FONT_SIZE / 2)]
        corners = [(left, top) for left in (x + 5, x - 5 - length) for top in (y - 5 - FONT_SIZE, y + 5)]
        for left, top in corners + beside:
            right, bottom = left + length, top + FONT_SIZE
            clear = all(right <= box[0] or left >= box[2] or bottom <= box[1] or top >= box[3] for box in taken)
            own, *gaps = (
                math.hypot(max(left - dot_x, 0, dot_x - right), (top + bottom) / 2 - dot_y)
                for dot_x, dot_y in [(x, y), *rivals]
            )
            unmistakable = all(gap > own + 2 for gap in gaps)
            inside = left >= 0 and top >= -FONT_SIZE / 2 and right <= width + 24
            if clear and unmistakable and inside:
                taken.append((left, top, right, bottom))
                written = SubElement(canvas, "text")
                written.text = text
                assign(written, x=left if left > x else right, y=bottom - 2, text_anchor="start" if left > x else "end")
                break
