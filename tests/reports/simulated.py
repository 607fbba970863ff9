"""Results of imaginary detectors, scored by the real scorer, with any number of classes."""

import zlib
from dataclasses import replace

import numpy as np

from bench.cells import CORRUPTED, all_cells
from bench.config import load_config
from bench.data.classes import match_classes
from bench.data.dataset import Boxes
from bench.evaluation.estimates import by_name, count_images_with_objects, figure_of, summarised, with_interval
from bench.evaluation.records import dataset_record, protocol_record
from bench.evaluation.summary import score_cells
from bench.results import Result
from bench.scoring import METRICS
from bench.scoring.replicates import pack
from bench.scoring.scorer import Scorer
from tests.scoring.cases import dataset, sample

SETTINGS = load_config()
CELLS = all_cells(SETTINGS.attack.steps)


def simulated_dataset(classes, images=30, boxes=6):
    """Later classes are rarer."""
    random = np.random.default_rng(0)
    names = sorted([f"class {index:02}" for index in range(classes)] if isinstance(classes, int) else classes)
    shares = 1 / np.arange(1, len(names) + 1)
    samples = []
    for index in range(images):
        corners, sides = random.uniform(0, 400, (boxes, 2)), random.lognormal(4, 0.7, (boxes, 1))
        labels = random.choice(len(names), boxes, p=shares / shares.sum())
        samples.append(sample(index, np.hstack([corners, corners + sides]), labels))
    return replace(dataset(samples, classes=names), name="simulated", split="val")


def simulated_detections(data, cell, seed, skill=1.0, toughness=1.0, strays=8):
    """A detector's luck with a box is the same in every cell, so its cells are correlated, as real ones are."""
    name, severity = CORRUPTED.get(cell, (cell, 0))
    damage = severity * (0.1 + zlib.crc32(name.encode()) % 100 / 150)
    damage = (damage + (1.5 * int(cell[4:]) if cell.startswith("pgd") else 0)) / toughness
    random, detections = np.random.default_rng(seed), []
    for each in data.samples:
        count = len(each.labels)
        sides = np.tile(each.boxes[:, 2:] - each.boxes[:, :2], 2)
        near = each.boxes + random.normal(size=(count, 4)) * sides * 0.06 * (1 + damage / 4) / skill
        labels = np.where(
            random.random(count) < 0.03 + 0.04 * damage, (each.labels + 1) % len(data.classes), each.labels
        )
        corners = random.uniform(0, 400, (strays, 2))
        logits = np.append(random.normal(1 - 0.6 * damage, 1, count), random.normal(-2, 1, strays))
        labels = np.append(labels, random.integers(0, len(data.classes), strays))
        detections.append(
            Boxes(np.vstack([near, np.hstack([corners, corners + 60])]), 1 / (1 + np.exp(-logits)), labels)
        )
    return detections


def trained(method, seed, corrupted_augmentation=False):
    epochs = np.linspace(0.06, 12, 200)
    terms = {"detection": 0.6 + 2 * np.exp(-epochs / 3), "feature": 0.2 + 0.5 * np.exp(-epochs / 5)}
    losses = {name: values.tolist() for name, values in ({"total": sum(terms.values())} | terms).items()}
    rate = 0.01 * np.minimum(epochs, 1) * 0.1 ** ((epochs > 8) * 1 + (epochs > 11))
    return {
        "method": method,
        "model": "gfl-slim",
        "seed": seed,
        "recipe_sha256": method,
        "corrupted_augmentation": corrupted_augmentation,
        "teacher_sha256": None,
        "settings": {"optimizer": {"rate": 0.01}},
        "data": {"name": "simulated", "split": "train", "images": 100},
        "curve": {"epoch": epochs.tolist(), "rate": rate.tolist(), "losses": losses},
    }


def simulated_result(folder, name, data, seed, cells=CELLS, training=None, **detector):
    detections = ((cell, simulated_detections(data, cell, seed, **detector)) for cell in cells)
    scored, summary, _ = score_cells(data, detections, SETTINGS)
    checkpoint = {"name": name, "sha256": f"{seed:064x}", "architecture": "GFL", "input": "320x256"}
    result = Result(
        name,
        checkpoint | ({"training": training} if training else {}),
        dataset_record(data, match_classes(data.classes, data, {}), data) | {"images_sha256": "0" * 64},
        protocol_record(data, SETTINGS),
        {"python": "3.11"},
        scored,
        summary,
        folder,
    )
    folder.mkdir(parents=True)
    result.save()
    return result


def audited(result, data, seed, left, images=None, masked=False, version=1, words="", **detector):
    """Adds an audit, whose longest attack is PGD-4 at a toughness of `left`. `words` end each of its texts."""
    chosen = data.limited(images, SETTINGS.seed)
    scorer, count = Scorer(chosen, SETTINGS.replicates), len(chosen.samples)
    with_objects = count_images_with_objects(chosen)
    rows = [index for index, each in enumerate(data.samples) if each.name in {one.name for one in chosen.samples}]

    def score(cell, **changes):
        found = simulated_detections(data, cell, seed, **detector | changes)
        return scorer.score([found[index] for index in rows])

    scores = {cell: score(cell) for cell in CELLS[:4]}
    scores |= dict.fromkeys(["audit-total", "audited"], score("pgd-4", toughness=left))
    figures = {cell: figure_of(each) for cell, each in scores.items()}
    attacks = {
        cell: with_interval(figure, with_objects) | {"label": cell + words, "packed_replicates": pack(figure[1:])}
        for cell, figure in figures.items()
    }
    attacks["audit-total"] |= {"gradients": 18, "picked": count}
    named = {metric: min(reversed(attacks), key=lambda cell: attacks[cell][metric]) for metric in METRICS}
    for cell in {"audited", *named.values()}:
        attacks[cell]["per_class"] = by_name(data.classes, scores[cell].per_class)
    lowest = np.min(list(figures.values()), axis=0)
    shares = {0: 1, 1: 0.8, 2: 0.5, 4: 0.2, 8: 0}
    curve = {eps: lowest + share * (figures["clean"] - lowest) for eps, share in shares.items()}
    curve |= {eps: lowest * (8 / eps) ** 2 for eps in (16, 32, 64, 128, 255)}
    verdicts = {"steps": "passed", "noise": "unclear", "transfer": "not run", "huge": "failed" if masked else "passed"}
    audit = {
        "version": version,
        "eps": 8.0,
        "images": count,
        "images_with_objects": with_objects,
        "gradients": 41.2,
        "lowest": named,
        "attacks": attacks,
        "curve": [with_interval(figure, with_objects) | {"eps": float(eps)} for eps, figure in curve.items()],
        "checks": {
            key: {"claim": f"Claim on {key}{words}", "verdict": verdict, "finding": f"Finding on {key}{words}"}
            for key, verdict in verdicts.items()
        },
        "masked": masked,
    }
    result = replace(result, summary=result.summary | {"audited": summarised(lowest, with_objects)}, audit=audit)
    result.save()
    return result


def write_copies(folder, count, detectors=1):
    """Whole, audited runs with 80 classes and training curves, each of its own recipe. Returns their folders."""
    data, originals = simulated_dataset(80, images=20, boxes=80), []
    for index in range(count):
        name, home = f"run {index}", folder / str(index)
        if index < detectors:
            detector = {"skill": 0.7 + index / 8, "toughness": 3 - 2 * index / detectors}
            result = simulated_result(home, name, data, index, **detector)
            originals.append(audited(result, data, index, 0.5 + index / detectors / 2, **detector))
        home.mkdir(exist_ok=True)
        original = originals[index % detectors]
        checkpoint = original.checkpoint | {"training": trained(f"method {index}", 0)}
        replace(original, name=name, checkpoint=checkpoint, folder=home).save()
    return [folder / str(index) for index in range(count)]


def write_field(folder, data):
    """Runs with everything that a leaderboard marks, by name."""
    runs = {
        "plain": {"skill": 1.3, "toughness": 0.6},
        "plain twin": {"skill": 1.3, "toughness": 0.6},
        "udfa-seed0": {"toughness": 2.5, "training": trained("udfa", 0)},
        "udfa-seed1": {"toughness": 2.4, "training": trained("udfa", 1)},
        "augmented": {"skill": 0.7, "toughness": 1.6, "training": trained("augment", 0, True)},
        "unfinished": {"cells": ["clean", "pgd-1", *(f"fog-{severity}" for severity in range(1, 6)), "snow-2"]},
    }
    return {
        name: simulated_result(folder / str(seed), name, data, seed, **options)
        for seed, (name, options) in enumerate(runs.items())
    }
