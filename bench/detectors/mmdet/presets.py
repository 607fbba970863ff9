"""Builds a new GFL or Faster R-CNN from mmdet's own config, with an ImageNet backbone."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.detectors.checkpoint import read_checkpoint
from bench.detectors.folding import use_channels_last
from bench.detectors.mmdet.building import build_detector
from bench.detectors.mmdet.config_text import read_config_file, stock_config
from bench.detectors.trainable import Trainable
from bench.errors import BenchError, cause
from bench.presets import Preset

_STOCK = {"gfl": "gfl/gfl_r50_fpn_1x_coco.py", "faster-rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"}


def build_preset(preset: Preset, classes: Sequence[str], input_size: tuple[int, int], pretrained: bool) -> Trainable:
    """Its first weights are drawn from the global generator."""
    imagenet = imagenet_weights(preset.depth) if pretrained else None
    config = read_config_file(stock_config(_STOCK["gfl" if preset.family.startswith("gfl") else preset.family]))
    _reshape(config["model"], preset, len(classes))
    (resize,) = (step for step in config["test_dataloader"]["dataset"]["pipeline"] if step["type"] == "Resize")
    resize["scale"] = input_size
    with warnings.catch_warnings(action="ignore"):  # mmdet's use of its own deprecated names is not the user's
        detector = build_detector(config, {"CLASSES": classes}, highest_threshold=1)

    before = logging.root.manager.disable
    logging.disable(logging.INFO)  # mmengine logs how each tensor was drawn
    try:
        detector.model.init_weights()
    finally:
        logging.disable(before)
    if imagenet is not None:
        detector.backbone.load_state_dict(imagenet)
    use_channels_last(detector)
    return detector


def _reshape(model: dict[str, Any], preset: Preset, classes: int) -> None:
    width = 64 if preset.slim else 256
    model["backbone"]["depth"] = preset.depth
    stages = [channels * (4 if preset.depth >= 50 else 1) for channels in (64, 128, 256, 512)]
    model["neck"].update(in_channels=stages, out_channels=width)
    if preset.family == "faster-rcnn":
        roi_head = model["roi_head"]
        model["rpn_head"].update(in_channels=width, feat_channels=width)
        roi_head["bbox_roi_extractor"]["out_channels"] = width
        roi_head["bbox_head"].update(in_channels=width, fc_out_channels=4 * width, num_classes=classes)
        if preset.slim:  # a small input has small objects, and room for few proposals
            model["rpn_head"]["anchor_generator"]["scales"] = [4]
            model["train_cfg"]["rpn_proposal"].update(nms_pre=500, max_per_img=300)
            model["train_cfg"]["rcnn"]["sampler"]["num"] = 128
            model["test_cfg"]["rpn"].update(nms_pre=300, max_per_img=150)
        return
    head = model["bbox_head"]
    head.update(in_channels=width, feat_channels=width, num_classes=classes)
    if preset.family == "gflv2":
        head["type"] = "GFLV2Head"
    if preset.slim:
        head.update(stacked_convs=2, norm_cfg={"type": "GN", "num_groups": 8})
        head["anchor_generator"]["octave_base_scale"] = 4


def imagenet_weights(depth: int) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    name = f"timm/resnet{depth}.tv_in1k"  # torchvision's weights, which mmdet's configs use
    try:
        path = Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:
        raise BenchError(
            f"Cannot get the ImageNet weights {name} from Hugging Face ({cause(error)}). "
            "To train without them, set train.pretrained to false in a --config file."
        ) from None
    return {key: tensor for key, tensor in read_checkpoint(path).items() if not key.startswith("fc.")}
