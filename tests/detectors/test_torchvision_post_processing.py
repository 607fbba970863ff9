"""Detection caps, non-finite outputs and loss tasks of the torchvision adapter."""

import re

import pytest
import torch
from torchvision import models

import bench
from bench.detectors.torchvision.adapter import TorchvisionDetector
from tests.detectors import scene
from tests.support.contract import assert_same_detections

FASTER_RCNN, FCOS, SSDLITE = "fasterrcnn_mobilenet_v3_large_fpn", "fcos_resnet50_fpn", "ssdlite320_mobilenet_v3_large"
CLASSES = ("background", "red", "green", "blue")
TARGETS = bench.Targets(scene.BOXES, scene.LABELS + 1)
PIXELS = torch.from_numpy(scene.IMAGE).permute(2, 0, 1)[None].float()


def create_model(name, cap=100):
    if name == FASTER_RCNN:
        options = dict.fromkeys(["rpn_pre_nms_top_n_test", "rpn_post_nms_top_n_test", "box_detections_per_img"], cap)
        options["box_batch_size_per_image"] = 16
    else:
        options = {"topk_candidates": cap, "detections_per_img": cap, "score_thresh": 0}
    options |= {} if name == SSDLITE else {"min_size": scene.HEIGHT, "max_size": scene.WIDTH}
    torch.manual_seed(0)
    model = models.get_model(name, weights_backbone=None, num_classes=len(CLASSES), **options).eval()
    scene.freeze_statistics(model.backbone, lambda: model([PIXELS[0] / 255, 1 - PIXELS[0] / 255]))
    return model


@pytest.mark.parametrize("name", [FASTER_RCNN, FCOS])
def test_raise_detection_cap_above_the_defaults_matches_torchvision_with_those_caps(name):
    detector = TorchvisionDetector(create_model(name, cap=5), CLASSES).eval()
    detector.raise_detection_cap(2)
    assert len(detector.detect(PIXELS)[0].scores) == detector.detection_cap == 5

    detector.raise_detection_cap(40)

    (expected,) = create_model(name, cap=40)([PIXELS[0] / 255])
    assert len(expected["scores"]) == detector.detection_cap == 40
    assert_same_detections(detector.detect(PIXELS)[0], bench.Detections(**expected))


@pytest.mark.parametrize("name", [FASTER_RCNN, FCOS, SSDLITE])
def test_detect_nan_in_one_image_marks_only_that_image(name):
    detector = TorchvisionDetector(create_model(name, cap=10), CLASSES).eval()
    pixels = detector.resize(PIXELS)
    batch = torch.cat([pixels, pixels.index_fill(2, torch.tensor(40), torch.nan)])
    for first, second in (detector.detect(batch), detector.losses_and_detections(batch, [TARGETS] * 2)[1]):
        assert_same_detections(first, detector.detect(pixels)[0])
        assert second.scores.isnan().tolist() == [True]


def test_load_detector_legacy_file_with_negative_running_variance_gives_a_nan_detection(tmp_path):
    weights, detectors = create_model(SSDLITE).state_dict(), []
    for variance in (1, -1):
        weights["backbone.features.0.0.1.running_var"][0] = variance
        torch.save({"model": weights, "classes": CLASSES}, tmp_path / "m.pth", _use_new_zipfile_serialization=False)
        detectors.append(bench.load_detector(tmp_path / "m.pth"))
    assert [detector.details["folded_batch_norms"] > 0 for detector in detectors] == [True, False]
    assert [bool(detector.detect(PIXELS)[0].scores.isnan().any()) for detector in detectors] == [False, True]


@pytest.mark.parametrize("name", [FASTER_RCNN, FCOS])
def test_get_loss_task_each_term_matches_the_output_layers_that_it_trains(name):
    detector = TorchvisionDetector(create_model(name), CLASSES).eval()
    output_layer = re.compile(r"\.(cls_logits|cls_score|bbox_ctrness|bbox_pred|bbox_reg)\.bias")
    biases = {key: value for key, value in detector.named_parameters() if output_layer.search(key)}
    for term, loss in detector.losses(PIXELS, [TARGETS]).items():
        gradients = torch.autograd.grad(loss, biases.values(), retain_graph=True, materialize_grads=True)
        (trained,) = (key for key, gradient in zip(biases, gradients, strict=True) if gradient.any())
        expected = "localization" if trained.endswith(("bbox_pred.bias", "bbox_reg.bias")) else "classification"
        assert detector.get_loss_task(term) == expected, term
