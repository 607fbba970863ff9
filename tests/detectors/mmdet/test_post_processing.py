"""Detection caps, non-finite outputs, loss tasks and compilation, for each kind of mmdet head."""

import copy
import re

import pytest
import torch

import bench
from tests.detectors.mmdet.families import FAMILIES
from tests.detectors.mmdet.slimming import slim_config
from tests.detectors.mmdet.stock_run import StockRun, resized_scene
from tests.support.contract import assert_same_detections

# isort: split
from mmcv.ops import deform_conv2d
from mmcv.utils.ext_loader import check_ops_exist
from mmengine.model import revert_sync_batchnorm

from bench.detectors.mmdet.operators import operator_source

TARGETS = bench.Targets(torch.tensor([[10.0, 12, 70, 80]]), torch.tensor([2]))


@pytest.fixture(scope="module")
def create_model(tmp_path_factory):
    def create(family, changes=None):
        config = slim_config(f"{family}/{FAMILIES[family]}.py")
        config.merge_from_dict({"model": changes or {}})
        stock = StockRun(config, tmp_path_factory.mktemp(family))
        return stock, bench.load_detector(stock.save())

    return create


@pytest.mark.parametrize(
    ("family", "caps", "expected_count"),
    [
        ("retinanet", lambda cap: {"nms_pre": cap, "max_per_img": cap}, 40),
        ("fcos", lambda cap: {"nms_pre": cap, "max_per_img": cap}, 40),
        ("centernet", lambda cap: {"topk": cap}, 40),
        ("faster_rcnn", lambda cap: {"rpn": {"nms_pre": cap, "max_per_img": cap}, "rcnn": {"max_per_img": cap}}, 40),
        ("detr", lambda cap: {"max_per_img": min(cap, 30)}, 30),  # it has 30 queries
    ],
)
def test_raise_detection_cap_above_the_config_matches_mmdet_with_those_caps(create_model, family, caps, expected_count):
    _, detector = create_model(family, {"test_cfg": caps(5)})
    stock, _ = create_model(family, {"test_cfg": caps(40)})
    pixels, details = resized_scene(detector), copy.deepcopy(detector.details)
    detector.raise_detection_cap(2)
    assert len(detector.detect(pixels)[0].scores) == detector.detection_cap == 5

    detector.raise_detection_cap(40)

    (detections,) = detector.detect(pixels)
    assert len(detections.scores) == detector.detection_cap == expected_count
    assert_same_detections(detections, stock.detections())
    assert detector.details == details


@pytest.mark.parametrize("family", ["sparse_rcnn", "deformable_detr"])
def test_raise_detection_cap_above_all_query_scores_keeps_them_all(create_model, family):
    _, detector = create_model(family)
    detector.raise_detection_cap(1000)
    assert len(detector.detect(resized_scene(detector))[0].scores) == detector.detection_cap == 30 * 3


@pytest.mark.parametrize("family", ["gfl", "fcos", "faster_rcnn", "detr", "yolox", "reppoints"])
def test_detect_negative_running_variance_gives_a_nan_detection(create_model, family):
    stock, healthy = create_model(family)
    pixels = resized_scene(healthy)
    assert healthy.details["folded_batch_norms"] > 0
    next(buffer for name, buffer in stock.model.named_buffers() if name.endswith("running_var"))[0] = -1
    detector = bench.load_detector(stock.save())

    assert (detector.why_no_loss, detector.details["folded_batch_norms"]) == (None, 0)
    for (detections,) in (detector.detect(pixels), detector.losses_and_detections(pixels, [TARGETS])[1]):
        assert detections.scores.isnan().tolist() == [True]

    invalid = pixels.clone().index_fill(2, torch.tensor(40), torch.nan)
    first, second, third = healthy.detect(torch.cat([pixels, invalid, pixels]))
    assert second.scores.isnan().tolist() == [True]
    for detections in (first, third):
        assert_same_detections(detections, healthy.detect(pixels)[0])


def test_detect_nan_in_the_roi_head_only_gives_a_nan_detection(create_model):
    _, detector = create_model("faster_rcnn")
    detector.model.roi_head.bbox_head.fc_reg.bias[0] = torch.nan
    assert detector.detect(resized_scene(detector))[0].scores.isnan().tolist() == [True]


def test_deform_conv2d_nan_offset_gives_nan_at_that_position():
    offset = torch.zeros(1, 18, 2, 2)
    offset[0, 3, 0, 1] = torch.nan
    output = deform_conv2d(torch.ones(1, 1, 4, 4), offset, torch.ones(1, 1, 3, 3))
    torch.testing.assert_close(output[0, 0], torch.tensor([[9, torch.nan], [9, 9]]), equal_nan=True)


def test_run_negative_running_variance_raises_with_image_and_condition(create_model, squares, tmp_path):
    stock, _ = create_model("gfl")
    stock.model.backbone.layer2[0].bn1.running_var[0] = -1
    with pytest.raises(bench.BenchError, match="clean") as error:
        bench.run(stock.save(), squares, only="clean", out=tmp_path / "run", quiet=True)
    assert any(path.stem in str(error.value) for path in squares.rglob("*.png"))


@pytest.mark.parametrize(
    ("family", "score_layers", "box_layers"),
    [
        ("gfl", "gfl_cls", "gfl_reg"),
        ("fcos", "conv_cls|conv_centerness", "conv_reg"),
        ("ddod", "atss_cls|atss_iou", "atss_reg"),
        ("reppoints", "reppoints_cls_out", "reppoints_pts_refine_out|moment_transfer"),
        ("free_anchor", "retina_cls", "retina_reg"),
        ("cascade_rcnn", "rpn_cls|fc_cls", "rpn_reg|fc_reg"),
        ("detr", "fc_cls", "fc_reg"),
    ],
)
def test_get_loss_task_each_term_matches_the_output_layers_that_it_trains(
    create_model, family, score_layers, box_layers
):
    stock, detector = create_model(family)
    names, parameters = zip(*detector.requires_grad_().named_parameters(), strict=True)
    torch.manual_seed(0)
    for term, loss in detector.losses(resized_scene(detector), [stock.targets]).items():
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
        trained = " ".join(name for name, gradient in zip(names, gradients, strict=True) if gradient.any())
        trains_scores, trains_boxes = (bool(re.search(layers, trained)) for layers in (score_layers, box_layers))
        expected = None if trains_scores == trains_boxes else "classification" if trains_scores else "localization"
        assert detector.get_loss_task(term) == expected, term


@pytest.mark.parametrize(
    ("family", "device", "expected"),
    [("gfl", "cpu", False), ("gfl", "meta", True), ("guided_anchoring", "meta", False)],
)
def test_compile_detection_returns_whether_batches_are_compiled(create_model, family, device, expected):
    detector = create_model(family)[1].to(device)
    uncompiled = detector._layers
    assert detector.compile_detection() is expected
    assert (detector._layers is not uncompiled) is expected


def test_install_operators_without_find_loader_lets_mmengine_look_for_the_extension(monkeypatch):
    monkeypatch.delattr("pkgutil.find_loader", raising=False)
    assert check_ops_exist() is (operator_source() == "mmcv")
    assert not isinstance(revert_sync_batchnorm(torch.nn.SyncBatchNorm(1)), torch.nn.SyncBatchNorm)
