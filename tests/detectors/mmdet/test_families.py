"""The contract, for each family of mmdet 3's detectors."""

import re

import pytest
import torch

import bench
from bench.detectors.folding import probe_pixels
from tests.detectors.mmdet import families
from tests.detectors.mmdet.slimming import slim_config
from tests.detectors.mmdet.stock_run import StockRun, resized_scene
from tests.support.contract import assert_same_detections

# isort: split
from bench.detectors.mmdet.loss_tasks import get_declared_tasks, remove_stage_prefix

_VARIANTS = [
    "vfnet/vfnet_res2net101-mdconv-c3-c5_fpn_ms-2x_coco",
    "swin/retinanet_swin-t-p4-w7_fpn_1x_coco",
    "dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
]


def loaded(name, folder, steps=0, **changes):
    config = slim_config(f"{name}.py")
    config.merge_from_dict(changes)
    stock = StockRun(config, folder, steps)
    return stock, bench.load_detector(stock.save())


@pytest.mark.parametrize("name", [*map("/".join, families.FAMILIES.items()), *_VARIANTS])
def test_the_contract_holds(name, tmp_path):
    stock, detector = loaded(name, tmp_path)
    assert detector.why_no_loss is None
    assert len(stock.check(detector).scores) >= 10
    terms = detector.losses(resized_scene(detector), [stock.targets])
    assert set(map(remove_stage_prefix, terms)) <= get_declared_tasks(detector.model).keys()


@pytest.mark.parametrize("family", ["gfl", "mask_rcnn"])
def test_the_contract_holds_for_real_detections(family, tmp_path):
    stock, detector = loaded(f"{family}/{families.FAMILIES[family]}", tmp_path, families.STEPS)
    assert stock.objects_found(stock.check(detector)) == 3


def test_a_loss_that_needs_masks_leaves_the_corruptions(tmp_path, squares):
    stock, detector = loaded("yolact/yolact_r50_1xb8-55e_coco", tmp_path)
    stock.check(detector)
    assert "needs true masks" in detector.why_no_loss
    bench.run(tmp_path / "model.pth", squares, only="clean,pgd,fog-1", limit=1, out=tmp_path / "run")
    assert "needs true masks" in (tmp_path / "run" / "result.json").read_text()


def test_ddq_loads_with_the_second_names_that_training_gives_its_layers(tmp_path):
    stock, detector = loaded(f"ddq/{families.FAMILIES['ddq']}", tmp_path, steps=1)
    assert any(name.startswith("decoder.aux_reg_branches.") for name in stock.model.state_dict())
    assert_same_detections(detector.detect(resized_scene(detector))[0], stock.detections())


def test_a_missing_operator_is_named_on_loading(tmp_path):
    with pytest.raises(bench.BenchError, match="compiled operator 'deform_roi_pool_forward'"):
        loaded("dcn/faster-rcnn_r50_fpn_dpool_1x_coco", tmp_path)


def test_dynamic_rcnn_learns_nothing_from_the_images_it_is_attacked_on(tmp_path):
    every_second = {"model.train_cfg.rcnn.dynamic_rcnn.update_iter_interval": 2}
    stock, detector = loaded("dynamic_rcnn/dynamic-rcnn_r50_fpn_1x_coco", tmp_path, **every_second)
    losses = []
    for _ in range(4):
        torch.manual_seed(1)
        losses.append(sum(detector.losses(resized_scene(detector), [stock.targets]).values()).item())
    assert losses == pytest.approx([stock.loss()] * 4, rel=1e-4)


def test_pillows_resize_is_mmdets(tmp_path):
    pillow = {"test_dataloader.dataset.pipeline.1.backend": "pillow"}
    stock, detector = loaded("gfl/gfl_r50_fpn_1x_coco", tmp_path, **pillow)
    assert torch.equal(detector.pipeline(resized_scene(detector))[0], stock.inputs())


@pytest.mark.parametrize("size", [(127, 127), (60, 127), (128, 91)])
@pytest.mark.parametrize("mode", [("logical_or", 127), ("size_divisor", 32)])
def test_centred_padding_is_mmdets(size, mode):
    from mmdet.datasets.transforms import RandomCenterCropPad

    from bench.detectors.mmdet.pipeline import InputPipeline

    step = {"ratios": None, "border": None, "test_mode": True, "test_pad_mode": list(mode)}
    step |= {"mean": [10, 20, 30], "std": [1, 1, 1], "to_rgb": True}
    pixels = probe_pixels(128)[..., : size[0], : size[1]]
    own = RandomCenterCropPad(**step)({"img": pixels[0].flip(0).permute(1, 2, 0).numpy()})
    inputs, facts = InputPipeline([{"type": "RandomCenterCropPad", **step}], {"type": "DetDataPreprocessor"})(pixels)
    assert torch.equal(inputs[0].permute(1, 2, 0), torch.from_numpy(own["img"]))
    assert (facts["border"], facts["img_shape"]) == (tuple(own["border"]), own["img_shape"])


def test_the_table_in_the_docs_lists_these_families():
    listed = re.findall(r"\| \*\*(\w+)\*\* \| `(.+)` \| works", families.PAGE.read_text())
    assert dict(listed) == families.FAMILIES
