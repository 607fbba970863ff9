"""A small dataset of coloured squares, and a detector that finds them in milliseconds."""

import json

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import bench

COLOURS = ("red", "green", "blue")
CELL = 16


def write_squares(folder, images=4, seed=0, classes=COLOURS):
    """A COCO folder. Each square fills one cell of a grid, in the channel of its class."""
    random = np.random.default_rng(seed)
    (folder / "val2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    listed, annotations = [], []
    for index in range(images):
        rows, columns = random.integers(3, 6, 2).tolist()
        pixels = random.integers(90, 130, (rows * CELL, columns * CELL, 3), dtype=np.uint8)
        for place in random.choice(rows * columns, 3, replace=False).tolist():
            y, x, label = place // columns * CELL, place % columns * CELL, int(random.integers(3))
            pixels[y : y + CELL, x : x + CELL, label] += np.uint8(random.integers(8, 60))
            annotations.append({"id": len(annotations) + 1, "image_id": 100 + index, "category_id": 2 * label + 1})
            annotations[-1] |= {"bbox": [x, y, CELL, CELL], "area": CELL**2, "iscrowd": 0}
        Image.fromarray(pixels).save(folder / "val2017" / f"{index}.png")
        listed.append({"id": 100 + index, "file_name": f"{index}.png", "width": columns * CELL, "height": rows * CELL})
    categories = [{"id": 2 * label + 1, "name": name} for label, name in enumerate(classes)]
    content = {"info": {}, "images": listed, "annotations": annotations, "categories": categories}
    (folder / "annotations" / "instances_val2017.json").write_text(json.dumps(content))
    return folder


def edit_annotations(folder, change):
    path = folder / "annotations" / "instances_val2017.json"
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


class SquareFinder(bench.Detector):
    """Works at twice the image's size, so that a box in the wrong frame shows."""

    def __init__(self, classes=COLOURS, gain=0.2):
        super().__init__()
        self.classes = classes
        self.gain = nn.Parameter(torch.tensor(gain))

    def resize(self, images):
        return images.repeat_interleave(2, 2).repeat_interleave(2, 3)

    def logits(self, pixels):
        means = functional.avg_pool2d(pixels + 3 * (pixels / 2).sin(), 2 * CELL)
        return self.gain * (1.5 * (means - means.mean(1, keepdim=True)) - 8)

    def detect(self, pixels):
        found = []
        for scores in self.logits(pixels).sigmoid():
            labels, rows, columns = (scores > 0.05).nonzero(as_tuple=True)
            boxes = torch.stack([columns, rows, columns + 1, rows + 1], 1) * 2.0 * CELL
            found.append(bench.Detections(boxes, scores[labels, rows, columns], labels))
        return found

    def losses(self, pixels, targets):
        logits = self.logits(pixels)
        truth = torch.zeros_like(logits)
        for index, (boxes, labels) in enumerate(targets):
            columns, rows = (boxes[:, :2] / (2 * CELL)).long().T
            truth[index, labels, rows, columns] = 1
        loss = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return {"loss_objects": (loss * truth).sum(), "loss_background": (loss * (1 - truth)).sum()}


class LookupDetector(bench.Detector):
    """Returns fixed boxes for the stored pixels of each (path, boxes, labels), and nothing for any other image."""

    def __init__(self, classes, images):
        super().__init__()
        self.classes = tuple(classes)
        self.unused = nn.Parameter(torch.zeros(1))
        self.objects = {}
        for path, boxes, labels in images:
            with Image.open(path) as image:
                self.objects[image.convert("RGB").tobytes()] = boxes, labels

    def resize(self, images):
        return images

    def detect(self, pixels):
        detections = []
        for image in pixels:
            boxes, labels = self.objects.get(image.permute(1, 2, 0).byte().cpu().numpy().tobytes(), ([], []))
            boxes = torch.tensor(np.asarray(boxes), dtype=torch.float32).reshape(-1, 4)
            detections.append(bench.Detections(boxes, torch.full((len(boxes),), 0.9), torch.tensor(labels).long()))
        return detections

    def losses(self, pixels, targets):
        return {"loss_cls": pixels.mean()}
