"""A chart's axes, titles and legend, laid out by pygal. Runs mostly share them, so each is laid out once."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring, tostring

import pygal  # type: ignore[import-untyped]
from pygal.style import Style  # type: ignore[import-untyped]

from bench.progress import printable

Spot = tuple[float, float]
Ticks = tuple[tuple[float, str], ...]

GREY = "#808890"
FONT_SIZE = 12
_LONGEST_LABEL = 24
_LONGEST_TICK = 40  # "audited (8/255, 1,000 of 5,000 images)" must stay whole


class Layout(NamedTuple):
    title: str
    subtitle: str
    x_title: str
    y_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    names: tuple[str, ...]
    """Those in the legend."""
    size: tuple[int, int]

    @property
    def corners(self) -> tuple[Spot, Spot]:
        return (min(self.x_ticks)[0], min(self.y_ticks)[0]), (max(self.x_ticks)[0], max(self.y_ticks)[0])


class Axes:
    """An empty chart to draw on."""

    def __init__(self, layout: Layout) -> None:
        text, self._pixels = _laid_out(layout)
        self._corners = layout.corners
        self.root = fromstring(text)
        self.canvas = having(self.root, "overlay", "g")[0]
        self.legends = having(self.root, "legend", "g")

    def place(self, spot: Spot) -> Spot:
        """Where on the canvas a point of the data lies."""
        (x0, y0), (x1, y1) = self._corners
        (left, bottom), (right, top) = self._pixels
        x, y = left + (spot[0] - x0) / (x1 - x0) * (right - left), bottom + (spot[1] - y0) / (y1 - y0) * (top - bottom)
        return round(x, 2), round(y, 2)


@lru_cache(maxsize=256)
def _laid_out(layout: Layout) -> tuple[str, Sequence[Spot]]:
    """The SVG, and where its `corners` lie."""
    width, height = layout.size
    (x0, y0), (x1, y1) = layout.corners
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "legend_font_size"), FONT_SIZE)
    chart = pygal.XY(
        width=width,
        height=height,
        title=f"{short(layout.title, width // 8)}\n{layout.subtitle}".strip(),
        x_title=layout.x_title,
        y_title=layout.y_title or None,
        x_labels=[{"value": value, "label": label} for value, label in layout.x_ticks],
        y_labels=[{"value": value, "label": short(label, _LONGEST_TICK)} for value, label in layout.y_ticks],
        xrange=(x0, x1),
        range=(y0, y1),
        style=Style(title_font_size=13, **sizes),
        show_legend=bool(layout.names),
        legend_at_bottom=True,
        legend_at_bottom_columns=2,
        truncate_legend=-1,
        truncate_label=-1,
        margin=6,
        margin_right=18,
        spacing=8,
        css=[],
        js=[],
    )
    for name in layout.names:
        chart.add(short(name, width // 18), [])
    chart.add(None, layout.corners, stroke=False)
    root = fromstring(chart.render())
    pixels = [(float(dot.attrib["cx"]), float(dot.attrib["cy"])) for dot in root.iterfind(".//{*}circle")]
    _restyle(root, layout)
    return tostring(root, encoding="unicode"), pixels


def _restyle(root: Element, layout: Layout) -> None:
    """Swap pygal's script and style sheet for attributes, which every SVG converter understands."""
    for parent in list(root.iter()):
        parent.tag = parent.tag.rpartition("}")[2]
        parent.attrib.pop("id", None)
        parent[:] = [
            child
            for child in parent
            if not child.tag.endswith(("defs", "desc", "title"))
            and child.get("class") not in ("background", "plot tooltip-overlay", "plot text-overlay")
            and not child.get("class", "").startswith("series")
        ]
    root.set("class", "chart")
    name = printable(layout.title) + f" ({layout.subtitle})" * bool(layout.subtitle)
    assign(root, role="img", aria_label=name, width=layout.size[0], height=layout.size[1])
    assign(root, fill="currentColor", font_size=FONT_SIZE, font_family="Helvetica, Arial, sans-serif")
    for axis in having(root, "axis", "g"):
        assign(axis, text_anchor="end" if "y" in axis.attrib["class"].split() else "middle")
        for guide in axis.iter("path"):
            assign(guide, stroke=GREY, stroke_opacity=0.25)
    for title in having(root, "title", "text"):
        assign(title, text_anchor="middle", font_weight="bold" if "plot_title" in title.attrib["class"] else "normal")


def short(text: str, most: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, since names that share a beginning differ at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def having(root: Element, name: str, tag: str) -> list[Element]:
    return [element for element in root.iter(tag) if name in element.get("class", "").split()]


def assign(element: Element, **attributes: Any) -> Element:
    element.attrib.update({name.replace("_", "-"): str(value) for name, value in attributes.items()})
    return element
