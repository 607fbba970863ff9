import torch
from torch.nn import functional

import bench


class CellDetector(bench.Detector):
    classes = ("red", "green", "blue")

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(0.2))

    def detect(self, pixels):
        means = functional.avg_pool2d(pixels, 16)
        detections = []
        for scores in (self.gain * (means - means.mean(1, keepdim=True) - 5)).sigmoid():
            labels, rows, columns = (scores > 0.05).nonzero(as_tuple=True)
            boxes = torch.stack([columns, rows, columns + 1, rows + 1], 1) * 16.0
            detections.append(bench.Detections(boxes, scores[labels, rows, columns], labels))
        return detections


def create_detector():
    return CellDetector()
