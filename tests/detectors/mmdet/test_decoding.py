"""Batched post-processing against mmdet's own, which goes image by image."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from bench.detectors.folding import probe_pixels
from tests.support import stock_mmdet

# isort: split
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import MODELS
from mmengine import ConfigDict

from bench.detectors.mmdet.candidates import from_best_cells
from bench.detectors.mmdet.decoding import PLAIN_HEADS, can_decode, decode

SIZES, SHAPE = [(12, 16), (6, 8), (3, 4)], (90, 125)
USUAL = {"nms_pre": 1000, "score_thr": 0.05, "nms": {"type": "nms", "iou_threshold": 0.6}, "max_per_img": 100}


def build_head(kind, settings, **changes):
    stock_mmdet.init_default_scope("mmdet")
    anchors = {"type": "AnchorGenerator", "ratios": [1], "scales": [4], "strides": [8, 16, 32]}
    head = {"type": kind.__name__, "num_classes": 5, "in_channels": 32, "feat_channels": 32, "stacked_convs": 1}
    head["loss_cls"] = {"type": "FocalLoss", "use_sigmoid": True}
    if "GF" not in kind.__name__:
        head["bbox_coder"] = {"type": "DeltaXYWHBBoxCoder", "target_means": [0, 0.1, 0, -0.2]}
        head["bbox_coder"]["target_stds"] = [0.1, 0.2, 0.3, 1]
    if kind.__name__ == "RetinaHead":
        anchors["ratios"] = [0.5, 1, 2]
    return MODELS.build(ConfigDict(head | {"anchor_generator": anchors, "test_cfg": settings} | changes))


def as_model(head):
    return type("Model", (SimpleNamespace,), {"predict": SingleStageDetector.predict})(bbox_head=head)


@pytest.mark.parametrize("kind", PLAIN_HEADS)
@torch.no_grad()
def test_detections_are_mmdets_in_mmdets_order(kind, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "sort", lambda values, **how: torch.sort(values, stable=True, **how))  # for ties
    random, total = np.random.default_rng(0), 0
    torch.manual_seed(0)
    for case in range(24):
        settings = USUAL | {
            "nms_pre": int(random.choice([7, 60, 1000])),
            "max_per_img": int(random.choice([3, 20, 100])),
            "min_bbox_size": int(random.choice([-1, 0, 30])),
            "nms": {"type": "nms", "iou_threshold": float(random.choice([0.05, 0.6]))},
        }
        converted = case % 3 == 2 and kind.__name__ != "GFLV2Head"  # which no mmdet 2 config becomes
        early = {"nms_pre_cells": settings["nms_pre"], "nms_pre": 10**9} if converted else {}
        head = build_head(kind, settings | early)
        assert can_decode(as_model(head))
        shapes = head([torch.zeros(3, 32, *size) for size in SIZES])
        outputs = [[3 * torch.randn_like(level) for level in levels] for levels in shapes]
        for level in outputs[0]:
            level -= torch.tensor([0, 8, 99])[:, None, None, None]  # many candidates, a few, and none
            if case % 3 == 1:
                level.copy_(level.round().clamp(max=0).where(level > -1, -99))  # ties, as on a plain background
        if early:
            head._predict_by_feat_single = from_best_cells(head, early["nms_pre_cells"])
        expected = head.predict_by_feat(*outputs, batch_img_metas=[{"img_shape": SHAPE}] * 3)
        for found, own in zip(decode(head, outputs, SHAPE), expected, strict=True):
            assert torch.equal(found.labels, own.labels)
            torch.testing.assert_close(found.scores, own.scores, rtol=0, atol=2e-7)
            torch.testing.assert_close(found.boxes, own.bboxes, rtol=0, atol=1e-3)
            total += len(own)
    assert total > 300


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"nms": {"type": "soft_nms", "iou_threshold": 0.5}}, {}),
        ({"nms": {"type": "nms", "iou_threshold": 0.5, "class_agnostic": True}}, {}),
        ({"nms": None}, {}),
        ({"nms_pre": -1}, {}),
        ({}, {"loss_cls": {"type": "CrossEntropyLoss", "use_sigmoid": False}}),
        ({}, {"bbox_coder": {"type": "DeltaXYWHBBoxCoder", "clip_border": False}}),
        ({}, {"bbox_coder": {"type": "LegacyDeltaXYWHBBoxCoder"}}),
    ],
)
def test_other_settings_are_left_to_mmdet(settings, changes):
    assert not can_decode(as_model(build_head(PLAIN_HEADS[-1], USUAL | settings, **changes)))


class Waits(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU: reads of values, and sizes that depend on them."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masks = func.__name__.startswith("index") and any(
            getattr(each, "dtype", None) == torch.bool for each in (args[1] if isinstance(args[1], list) else ())
        )
        self.count += masks or func.__name__.startswith(("nonzero", "_local_scalar", "equal", "masked_select"))
        return func(*args, **kwargs or {})


def test_waiting_does_not_grow_with_the_batch(gfl_checkpoint):
    detector = bench.load_detector(gfl_checkpoint, for_training=True)
    for count in (1, 4):
        with Waits() as waits:
            found = detector.detect(probe_pixels(96).repeat(count, 1, 1, 1))
        assert len(found[-1].scores)
        assert waits.count == 1  # and one copy to the host, which a CPU does not make
