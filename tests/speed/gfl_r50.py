"""GFL-R50 from mmdet's own config, untrained, but with about as many candidates for NMS as a trained model has."""

import logging
import math

import torch

from bench.data.images import read_image
from bench.detectors.mmdet.presets import imagenet_weights
from tests.support import stock_mmdet

CANDIDATES = 2000  # over the score threshold, on the image given; mmdet keeps up to 1,000 on each of five levels


def write_gfl_r50(path, dataset, *, pretrained, scale=(1333, 800)):
    """It has COCO's 80 outputs, the first of which take the dataset's names."""
    config = stock_mmdet.Config.fromfile(stock_mmdet.CONFIGS / "gfl/gfl_r50_fpn_1x_coco.py")
    config.model.backbone.init_cfg = None
    config.test_dataloader.dataset.pipeline[1].scale = scale
    model = stock_mmdet.build(config)
    logging.disable(logging.INFO)
    model.init_weights()
    logging.disable(logging.NOTSET)
    if pretrained:
        model.backbone.load_state_dict(imagenet_weights(50))
    with torch.no_grad():
        logits, _ = model(stock_mmdet.prepared(model, config, read_image(dataset.samples[0]))["inputs"])
        last = torch.cat([level.flatten() for level in logits]).topk(CANDIDATES).values[-1]
        threshold = config.model.test_cfg.score_thr
        model.bbox_head.gfl_cls.bias += math.log(threshold / (1 - threshold)) - last
    config.model.backbone.init_cfg = {"type": None}  # test_robustness.py sets this key, and needs it to be there
    spare = [f"spare {index}" for index in range(len(dataset.classes), 80)]
    return stock_mmdet.save(path, model, config, (*dataset.classes, *spare))
