"""Turns each cell's detections into result.json's `cells` and `summary`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bench.cells import CLEAN, CORRUPTED, attacked
from bench.config import Config
from bench.data.dataset import Boxes, Dataset
from bench.evaluation.estimates import Figure, by_name, count_images_with_objects, figure_of, summarised, with_interval
from bench.scoring import METRICS
from bench.scoring.mistakes import Tally, images_that_lost_most
from bench.scoring.replicates import pack
from bench.scoring.scorer import Scorer, Scores
from bench.scoring.sizes import SIZES

WorstImages = dict[str, list[int]]
"""For each cell, the samples that lost most against `clean`, worst first."""

_WORST_IMAGES_KEPT = 8


def score_cells(
    dataset: Dataset, detections: Iterable[tuple[str, Sequence[Boxes]]], settings: Config
) -> tuple[dict[str, Any], dict[str, Any], WorstImages]:
    """The `cells` and the `summary`. Cells are taken one at a time, `clean` first, so only one is ever in memory."""
    scorer, images_with_objects = Scorer(dataset, settings.replicates), count_images_with_objects(dataset)
    means = {"clean": [CLEAN], "adv": list(attacked(settings.attack.steps)), "mPC": list(CORRUPTED)}
    class_sums = {name: np.zeros((len(dataset.classes), settings.replicates, len(METRICS))) for name in means}
    cells, figures, worst = {}, {}, {}
    clean_tally: Tally | None = None
    for cell, boxes in detections:
        scores = scorer.score(boxes)
        figures[cell] = figure_of(scores)
        cells[cell] = with_interval(figures[cell], images_with_objects) | _details(scores, dataset)
        class_sums[next(name for name in means if cell in means[name])] += scores.class_replicates
        if cell == CLEAN and (threshold := scores.verdicts.best_threshold()) is not None:
            clean_tally = scores.verdicts.tally(threshold)
        if clean_tally is not None:
            tally = scores.verdicts.tally(clean_tally.threshold)
            cells[cell]["errors"] = {"threshold": tally.threshold} | tally.totals()
            worst[cell] = images_that_lost_most(clean_tally, tally, _WORST_IMAGES_KEPT)
        del boxes, scores  # before the next cell is read

    whole = {name: _mean(figures, members) for name, members in means.items()}
    summary = {name: summarised(figure, images_with_objects) for name, figure in whole.items()}
    for name, figure in summary.items():
        if figure is not None:
            by_class = zip(dataset.classes, class_sums[name] / len(means[name]), strict=True)
            figure["packed_class_replicates"] = {key: pack(each) for key, each in by_class if np.isfinite(each).any()}
    clean, corrupted = whole["clean"], whole["mPC"]
    with np.errstate(divide="ignore", invalid="ignore"):  # with a clean score of 0, rPC is null
        relative = None if clean is None or corrupted is None else 100 * corrupted / clean
    summary |= {"rPC": summarised(relative, images_with_objects, math.inf), "audited": None}
    return cells, summary, worst


def _details(scores: Scores, dataset: Dataset) -> dict[str, Any]:
    return {
        "per_class": by_name(dataset.classes, scores.per_class),
        "by_size": by_name(list(SIZES), scores.by_size),
        "packed_replicates": pack(scores.replicates),
    }


def _mean(figures: Mapping[str, Figure], cells: Iterable[str]) -> Figure | None:
    """None unless every one of the cells is there."""
    if not all(cell in figures for cell in cells):
        return None
    mean: Figure = np.mean([figures[cell] for cell in cells], axis=0)
    return mean
