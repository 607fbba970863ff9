"""Made-up truth and detections in the proportions of COCO val, at any size, for the benchmarks."""

import json

import numpy as np

from bench.data.dataset import Boxes
from bench.evaluation.journal import open_journal
from tests.scoring.cases import dataset, sample

CLASSES = [f"class {index:02}" for index in range(80)]
FRAME = np.array([640, 480])
DETECTIONS = 100

# The first class is in about half of the images and has a third of the boxes, as `person` has.
_SHARES = np.append(1, 0.22 / np.arange(2, len(CLASSES) + 1) ** 0.6)
_SHARES /= _SHARES.sum()


def _boxes(random, count):
    sides = np.minimum(random.lognormal(3.8, 1.05, (count, 1)) * random.lognormal(0, 0.35, (count, 2)), FRAME)
    corners = random.random((count, 2)) * (FRAME - sides)
    return np.hstack([corners, corners + sides])


def made_up_dataset(images, seed):
    """7 boxes an image on average, of a few classes in each. One in a hundred is a crowd."""
    random, samples = np.random.default_rng(seed), []
    for index, count in enumerate(random.geometric(1 / 7.3, images)):
        present = random.choice(len(CLASSES), 1 + count // 2, p=_SHARES)
        boxes = _boxes(random, count).round(2)
        samples.append(sample(index, boxes, random.choice(present, count), random.random(count) < 0.01))
    return dataset(samples, classes=CLASSES)


def made_up_detections(data, seed, damage=0.0):
    """100 an image, best first: one for most true boxes, then looser duplicates, other classes' and strays."""
    random, shape = np.random.default_rng(seed), (len(data.samples), DETECTIONS)
    counts = np.array([[len(each.labels)] for each in data.samples])
    slots = np.arange(DETECTIONS)
    targets = counts.cumsum()[:, None] - counts + slots % counts
    true = np.concatenate([each.boxes for each in data.samples])[targets]
    labels = np.concatenate([each.labels for each in data.samples])[targets]
    first = slots < counts
    looseness = np.where(first, 0.05, 0.2) * random.lognormal(damage / 2, 0.5, shape)
    boxes = true + random.normal(size=(*shape, 4)) * np.tile(true[..., 2:] - true[..., :2], 2) * looseness[..., None]
    boxes[..., 2:] = np.maximum(boxes[..., 2:], boxes[..., :2] + 1)
    stray = (slots >= 8 * counts) | (random.random(shape) < 0.1 + 0.1 * damage)
    boxes[stray] = _boxes(random, stray.sum())
    confused = random.random(shape) < np.where(stray, 0.7, np.where(first, 0.05, 0.3))
    labels[confused] = random.choice(len(CLASSES), confused.sum(), p=_SHARES)
    scores = 1 / (1 + np.exp(-random.normal(np.where(first & ~stray, -damage, -2.5), np.where(first, 1.3, 0.7))))
    columns = boxes.astype(np.float32), scores.astype(np.float32), labels
    return [
        Boxes(*(column[image, order] for column in columns)) for image, order in enumerate(np.argsort(-scores, axis=1))
    ]


def write_annotations(path, data):
    """As COCO's own file, most of which is outlines."""
    outline = [np.random.default_rng(0).uniform(0, 480, 56).round(2).tolist()]
    images = [{"id": s.id, "file_name": f"{s.name}.jpg", "width": 640, "height": 480} for s in data.samples]
    annotations = [
        {"segmentation": outline, "area": (x2 - x) * (y2 - y), "iscrowd": int(crowd), "image_id": each.id}
        | {"bbox": [x, y, round(x2 - x, 2), round(y2 - y, 2)], "category_id": data.category_ids[label]}
        for each in data.samples
        for (x, y, x2, y2), label, crowd in zip(each.boxes.tolist(), each.labels, each.ignored, strict=True)
    ]
    for index, annotation in enumerate(annotations, start=1):
        annotation["id"] = index
    categories = [{"id": key, "name": name} for key, name in zip(data.category_ids, data.classes, strict=True)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def write_journal(folder, data, cells):
    """An image at a time, as a run writes it. `cells` has each cell's detections."""
    folder.mkdir()
    with open_journal(folder) as journal:
        journal._database.execute("PRAGMA synchronous = OFF")  # the same file, without a wait for each image
        journal.write_notes(ids={"images": {s.name: s.id for s in data.samples}, "classes": data.category_ids})
        for index, each in enumerate(data.samples):
            journal.add(each.name, {cell: found[index] for cell, found in cells.items()}, ())
