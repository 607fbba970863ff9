"""Writes the golden files in format_1/. It runs against commit 05bcfd0 only, and is kept to show what they are.

python write_format_1.py OUTPUT_DIRECTORY
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import yaml

import bench
from bench.evaluation.journal import Journal
from bench.training import loop
from tests.support import stock_mmdet, toys

TRAINING_SETTINGS = {"train": {"batch_size": 2, "warmup_steps": 0}}
# Every key has a value other than its default, except `format`.
EVERY_SETTING = """
format: 1
data: voc
split: test
standard_data: {coco: coco, voc: voc}
model: {classes: [red, green, blue], architecture: ssdlite320_mobilenet_v3_large, input: [128, 96]}
class_map: {red: green, blue: null}
seed: 7
attack: {eps: 4/255, steps: [1, 3], step_size: eps/steps, start: random, loss: [loss_cls]}
corruptions: {channel_order: bgr}
score_threshold: 0.01
replicates: 50
device: cpu
batch_size: 3
compile: true
precision: bfloat16
train:
  split: train
  model: gflv1-slim
  pretrained: false
  input: [128, 96]
  recipe: minitrain
  epochs: 2
  teacher_epochs: 3
  batch_size: 2
  optimiser: sgd
  rate: 0.002
  sgd_rate_at_16: 0.02
  adamw_rate_at_16: 0.002
  adamw_teacher_rate_at_16: 0.001
  warmup_steps: 1
  decay: steps
  momentum: 0.8
  weight_decay: 0.001
  clip: 10
  precision: float32
  corrupted_augmentation: true
  method:
    {attack_step: 1/255, alpha: 0.4, beta: 0.5, lambda: 2, gamma_fg: 2, gamma_bg: 3, mask_scale: 9, cosine_weight: 2,
     radius: 2/255, radius_growth: 0.5, attack_steps: 2, replays: 2}
recipes:
  voc: {epochs: 5, optimiser: adamw}
  coco: {epochs: 6, rate: 0.003}
  minitrain: {epochs: 7, decay: cosine}
  demo: {epochs: 1, clip: 5}
"""
FACTORY_SOURCE = """import torch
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
"""


class InterruptionError(Exception):
    pass


def interrupt_after(owner, method_name, call_count):
    original, calls = getattr(owner, method_name), []

    def call_or_interrupt(*arguments, **options):
        if len(calls) == call_count:
            raise InterruptionError
        calls.append(None)
        return original(*arguments, **options)

    return patch.object(owner, method_name, call_or_interrupt)


def write_voc(directory):
    source = toys.write_squares(Path("source"), images=11, seed=1)
    content = json.loads((source / "annotations/instances_val2017.json").read_text())
    for name in ("Annotations", "ImageSets/Main"):
        (directory / name).mkdir(parents=True)
    shutil.move(source / "val2017", directory / "JPEGImages")
    shutil.rmtree(source)
    for index, image in enumerate(content["images"]):
        objects = "".join(
            f"<object><name>{toys.COLOURS[annotation['category_id'] // 2]}</name><bndbox><xmin>{x + 1}</xmin>"
            f"<ymin>{y + 1}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
            for annotation in content["annotations"]
            if annotation["image_id"] == image["id"]
            for x, y, width, height in [annotation["bbox"]]
        )
        size = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
        (directory / f"Annotations/{index}.xml").write_text(f"<annotation>{size}{objects}</annotation>\n")
    for split, indices in [("train", range(8)), ("test", range(8, 11))]:
        (directory / f"ImageSets/Main/{split}.txt").write_text("".join(f"{index}\n" for index in indices))


def write_teacher():
    config = stock_mmdet.small_config("gfl")
    config.model.backbone.update(
        frozen_stages=-1, num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 1, 2)
    )
    config.model.neck.update(in_channels=[8, 16, 32], out_channels=16, start_level=0)
    config.model.bbox_head.update(in_channels=16, feat_channels=16, norm_cfg={"type": "GN", "num_groups": 2})
    config.model.bbox_head.anchor_generator.update(octave_base_scale=4, strides=[4, 8, 16, 32, 64])
    config.model.test_cfg.max_per_img = 6
    initial = stock_mmdet.save(Path("initial.pth"), stock_mmdet.build(config), config)
    settings = {"train": {"batch_size": 4, "rate": 0.005, "warmup_steps": 10}}
    bench.train("std", "voc", teacher=initial, epochs=120, config=settings, out="teacher")
    initial.unlink()


def write_training():
    options = {"teacher": "teacher/model.pth", "epochs": 1, "config": TRAINING_SETTINGS}
    bench.train("udfa-advprop", "voc", out="student", **options)
    with (
        suppress(InterruptionError),
        patch.multiple(loop, _SECONDS_BETWEEN_SAVES=0, _SHARE_OF_TIME_SAVING=float("inf")),
        interrupt_after(loop.Trainer, "update", 2),
    ):
        bench.train("udfa-advprop", "voc", out="student_unfinished", **options)


def write_runs():
    options = {"config": {"replicates": 40}}
    Path("factory.py").write_text(FACTORY_SOURCE)
    for name, arguments in [
        ("run", {"checkpoint": "teacher/model.pth", "data": "voc"}),
        ("factory_run", {"checkpoint": "factory.py:create_detector", "data": "coco", "only": "clean,fog"}),
    ]:
        bench.run(**arguments, **options, out=name)
        with suppress(InterruptionError), interrupt_after(Journal, "add", 2):
            bench.run(**arguments, **options, out=f"{name}_unfinished")
    bench.export("run", "fog-3", out="run/exported-fog-3.json")
    bench.audit("teacher/model.pth", "voc", transfer_from="student/model.pth", **options, out="audit")
    bench.score("voc", "run/exported-fog-3.json", **options, out="score")


def main():
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    os.chdir(output_directory)
    write_voc(Path("voc"))
    toys.write_squares(Path("coco"), images=3)
    write_teacher()
    write_training()
    write_runs()
    Path("benchmark.yaml").write_text(EVERY_SETTING.lstrip())
    defaults = Path(bench.__file__).with_name("benchmark.yaml")
    assert yaml.safe_load(EVERY_SETTING).keys() == yaml.safe_load(defaults.read_text()).keys()
    shutil.copy(defaults, "default_benchmark.yaml")
    for pattern in (".lock", "report.html", "mmdet_config.py", "*.pyc"):
        for path in Path().rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    main()
