import math
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from bench.reports.charts import Chart, Series


def labels_and_dots(spots):
    names = [f"run-{index}" for index in range(len(spots))]
    root = fromstring(Chart("", "x", "y", [Series(None, spots, line=False, labels=names)], size=(480, 360)).svg())
    labels = {text.text: text for text in root.iterfind(".//{*}text") if text.text in names}
    dots = {dot[0].text: (float(dot.get("cx")), float(dot.get("cy"))) for dot in root.iterfind(".//{*}circle")}
    return labels, dots


@pytest.mark.parametrize("seed", range(10))
def test_in_a_clump_no_label_sits_by_another_runs_dot(seed):
    clump = np.random.default_rng(seed).normal(5, 0.6, (10, 2)).tolist()
    labels, dots = labels_and_dots([(0, 0), (10, 10), *map(tuple, clump)])
    assert {"run-0", "run-1"} < labels.keys() and len(dots) == 12
    for name, text in labels.items():
        direction = 1 if text.get("text-anchor") == "start" else -1
        baseline = [(float(text.get("x")) + direction * along, float(text.get("y")) - 4) for along in range(28)]
        away = {other: min(math.dist(dot, spot) for spot in baseline) for other, dot in dots.items()}
        assert away[name] <= min(away.values()) + 4
