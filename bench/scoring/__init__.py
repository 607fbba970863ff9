"""COCO AP, VOC AP and their intervals. Nothing here imports torch."""

METRICS = ("AP", "AP50", "AP75")
