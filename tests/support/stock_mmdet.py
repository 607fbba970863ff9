"""Small mmdet models from its own configs, built and run the way mmdet does it."""

import copy
from pathlib import Path

import numpy as np
import torch

from bench.detectors.checkpoint import read_checkpoint
from bench.detectors.mmdet.config_text import read_config_text
from bench.detectors.mmdet.operators import install_operators
from tests.support.toys import COLOURS

install_operators()

import mmdet  # noqa: E402
from mmcv.transforms import Compose  # noqa: E402
from mmdet.registry import MODELS  # noqa: E402
from mmengine import Config, init_default_scope  # noqa: E402
from mmengine.logging import HistoryBuffer  # noqa: E402

CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
_SLIM_RESNET = {
    "backbone": {"depth": 18, "base_channels": 8},
    "neck": {"in_channels": [8, 16, 32, 64], "out_channels": 32},
}
_SLIM_HEAD = {"bbox_head": {"num_classes": 3, "in_channels": 32, "feat_channels": 64, "stacked_convs": 1}}
_FAMILIES = {
    "gfl": ("gfl/gfl_r50_fpn_1x_coco.py", _SLIM_RESNET | _SLIM_HEAD),
    "retinanet": ("retinanet/retinanet_r50_fpn_1x_coco.py", _SLIM_RESNET | _SLIM_HEAD),
    # BGR input, and boxes that are scaled in eval mode only.
    "fcos": ("fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py", _SLIM_RESNET | _SLIM_HEAD),
    # A Pad step, and no normalisation.
    "yolox": ("yolox/yolox_nano_8xb8-300e_coco.py", {"bbox_head": {"num_classes": 3}}),
    "faster_rcnn": (
        "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
        _SLIM_RESNET
        | {
            "rpn_head": {"in_channels": 32, "feat_channels": 32},
            "roi_head": {
                "bbox_roi_extractor": {"out_channels": 32},
                "bbox_head": {"in_channels": 32, "fc_out_channels": 32, "num_classes": 3},
            },
            "train_cfg": {"rpn_proposal": {"max_per_img": 100}, "rcnn": {"sampler": {"num": 32}}},
            "test_cfg": {"rpn": {"max_per_img": 50}},
        },
    ),
}
FAMILIES = list(_FAMILIES)


def small_config(family):
    name, changes = _FAMILIES[family]
    stock = Config.fromfile(CONFIGS / name)
    config = Config({"model": stock.model, "test_dataloader": stock.test_dataloader})
    config.merge_from_dict({"model": copy.deepcopy(changes)})
    for step in config.test_dataloader.dataset.pipeline:
        if step.type == "Resize":
            step.scale = (160, 160) if family == "yolox" else (170, 100)
    return config


def build(config):
    """With every weight and statistic random, so that no branch is dead and no BatchNorm is the identity."""
    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(config.model))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values, low in [(module.weight, 0.8), (module.bias, 0), (module.running_var, 0.4)]:
                values.data.uniform_(low, low + 0.4)
            module.running_mean.uniform_(-0.2, 0.2)
    return model.eval()


def save(path, model, config, classes=COLOURS):
    """As mmengine's Runner saves, with the history that torch.load refuses by default."""
    meta = {"cfg": config.pretty_text, "dataset_meta": {"classes": classes}}
    history = {"log_scalars": {"train/loss": HistoryBuffer([0.5], [1])}}
    torch.save({"meta": meta, "state_dict": model.state_dict(), "message_hub": history}, path)
    return path


def load(path):
    content = read_checkpoint(path)
    config = Config(read_config_text(content["meta"]["cfg"], "config"))
    model = build(config)
    model.load_state_dict(content["state_dict"])
    return model, config


def prepared(model, config, rgb):
    """The image through mmdet's own test pipeline and data preprocessor."""
    init_default_scope("mmdet")
    steps = [step for step in config.test_dataloader.dataset.pipeline if step.type in ("Resize", "Pad")]
    loaded = {"img": np.ascontiguousarray(rgb[..., ::-1]), "img_shape": rgb.shape[:2], "ori_shape": rgb.shape[:2]}
    packed = Compose([*steps, {"type": "PackDetInputs"}])(loaded)
    return model.data_preprocessor({key: [value] for key, value in packed.items()})
