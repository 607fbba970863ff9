"""Turns an audit's detections into result.json's `audit` and `summary.audited`."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from bench.auditing import ensemble
from bench.auditing.checks import Evidence, run_checks
from bench.auditing.ensemble import AUDITED, MEMBERS, NOISE, ONE_STEP
from bench.cells import CLEAN, attacked
from bench.config import Config
from bench.data.dataset import Dataset
from bench.evaluation.estimates import Figure, by_name, count_images_with_objects, figure_of, summarised, with_interval
from bench.evaluation.journal import Journal
from bench.scoring import METRICS
from bench.scoring.replicates import pack
from bench.scoring.scorer import Scorer


def effort_key(image: str) -> str:
    """The journal's note of what the ensemble spent on the image, and which result it picked."""
    return f"audit of {image}"


def score_audit(journal: Journal, dataset: Dataset, settings: Config) -> tuple[Any, dict[str, Any] | None]:
    """Both are None until an audit has finished in this folder."""
    if not (note := journal.note("audit")):
        return None, None
    chosen = set(note["images"])
    dataset = replace(dataset, samples=tuple(sample for sample in dataset.samples if sample.name in chosen))
    images, eps = [sample.name for sample in dataset.samples], settings.attack.eps
    protocol_attacks, curve_cells = list(attacked(settings.attack.steps)), ensemble.curve_cells(eps)
    labels, with_objects = _labels(settings, note["transfers"]), count_images_with_objects(dataset)

    scorer, figures, per_class = Scorer(dataset, settings.replicates), {}, {}
    for cell in labels | dict.fromkeys(curve_cells.values()):
        scores = scorer.score(journal.detections(cell, images))
        figures[cell] = figure_of(scores)
        per_class[cell] = by_name(dataset.classes, scores.per_class)

    efforts = [journal.note(effort_key(image)) for image in images]
    picked = Counter(effort["picked"] for effort in efforts)
    attacks = {
        cell: {"label": label}
        | with_interval(figures[cell], with_objects)
        | {"packed_replicates": pack(figures[cell][1:])}
        for cell, label in labels.items()
    }
    for cell, member in MEMBERS.items():
        attacks[cell] |= {"gradients": member.steps, "picked": picked[cell]}
    for cell in [CLEAN, *protocol_attacks]:
        attacks[cell]["picked"] = picked[cell]

    # A change within a smaller radius is within eps too. The first of equals is named, so `audited` leads.
    narrower = {cell: radius for radius, cell in curve_cells.items() if radius < eps}
    rivals = list(dict.fromkeys([AUDITED, *labels, *narrower]))
    lowest = {metric: min(rivals, key=lambda cell: figures[cell][0, index]) for index, metric in enumerate(METRICS)}
    for cell in narrower.keys() & lowest.values():
        attacks[cell] = {"label": f"total loss within {narrower[cell]:g}/255"} | with_interval(
            figures[cell], with_objects
        )
    for cell in {AUDITED, *lowest.values()}:
        attacks[cell]["per_class"] = per_class[cell]
    audited: Figure = np.stack([figures[cell] for cell in rivals]).min(axis=0)

    curve, so_far = [], figures[CLEAN]
    for radius, cell in {0.0: CLEAN, **curve_cells}.items():
        so_far = np.minimum(so_far, audited if cell == AUDITED else figures[cell])
        curve.append({"eps": radius} | with_interval(so_far, with_objects))

    # With step_size eps/steps each PGD cell has its own trajectory, so any of them may lack a gradient.
    spoiled = len(chosen & {image for cell in protocol_attacks for image in journal.images_without_gradient(cell)})
    counts = with_objects, spoiled, sum(effort["random"] for effort in efforts)
    checks = run_checks(Evidence(figures, labels, protocol_attacks, [*note["transfers"]], curve_cells[255], *counts))
    return summarised(audited, with_objects), {
        "version": note["version"],
        "eps": eps,
        "images": len(images),
        "images_with_objects": with_objects,
        "gradients": float(np.mean([effort["gradients"] for effort in efforts])),
        "lowest": lowest,
        "attacks": attacks,
        "curve": curve,
        "checks": checks,
        "masked": any(check["verdict"] == "failed" for check in checks.values()),
    }


def _labels(settings: Config, transfers: dict[str, str]) -> dict[str, str]:
    attack = settings.attack
    return {
        CLEAN: "clean",
        NOISE: "random noise",
        ONE_STEP: "one step of eps",
        **{cell: f"{cell.upper()} at {attack.reach(steps):g}/255" for cell, steps in attacked(attack.steps).items()},
        **{cell: f"{'then ' * member.goes_on}{member.aim}, {member.steps} steps" for cell, member in MEMBERS.items()},
        **{cell: f"transferred from {name}" for cell, name in transfers.items()},
        AUDITED: "each image's worst",
    }
