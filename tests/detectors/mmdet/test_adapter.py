"""The adapter against stock mmdet, in what the contract leaves out."""

import copy

import cv2
import numpy as np
import pytest
import torch

import bench
from bench.detectors.mmdet.resizing import resize_like_opencv
from bench.detectors.trainable import Batch
from tests.support import stock_mmdet

IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 13, 3), dtype=np.uint8), (211, 143))
TARGETS = bench.Targets(torch.tensor([[10.0, 12, 70, 80], [60, 20, 130, 95]]), torch.tensor([2, 0]))


@pytest.fixture(scope="module", params=stock_mmdet.FAMILIES)
def pair(request, tmp_path_factory):
    config = stock_mmdet.small_config(request.param)
    stock = stock_mmdet.build(config)
    detector = bench.load_detector(stock_mmdet.save(tmp_path_factory.mktemp("model") / "m.pth", stock, config))
    pixels = detector.resize(torch.from_numpy(IMAGE).permute(2, 0, 1)[None]).float()
    return stock, config, detector, pixels


def test_input_is_mmdets(pair):
    stock, config, detector, pixels = pair
    expected = stock_mmdet.prepared(stock, config, IMAGE)
    inputs, facts = detector.pipeline(pixels)
    assert torch.equal(inputs, expected["inputs"])
    for key in ("img_shape", "pad_shape", "batch_input_shape"):
        assert facts[key] == expected["data_samples"][0].metainfo[key]


def test_loss_and_gradient_are_those_of_mmdets_training(pair):
    stock, config, detector, pixels = pair
    stock = copy.deepcopy(stock)
    stock.train()
    for module in stock.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    data = stock_mmdet.prepared(stock, config, IMAGE)
    sample = data["data_samples"][0]
    sample.gt_instances.bboxes, sample.gt_instances.labels = TARGETS
    sample.ignored_instances.bboxes = torch.zeros(0, 4)
    torch.manual_seed(1)
    expected, _ = stock.parse_losses(stock.loss(data["inputs"].requires_grad_(), [sample]))
    (wanted,) = torch.autograd.grad(expected, data["inputs"])
    wanted = wanted[..., : pixels.shape[2], : pixels.shape[3]] / getattr(stock.data_preprocessor, "std", 1)
    wanted = wanted if config.model.data_preprocessor.get("bgr_to_rgb") else wanted.flip(1)

    for losses in (detector.losses, lambda *given: detector.losses_and_detections(*given)[0]):
        torch.manual_seed(1)
        attacked = pixels.clone().requires_grad_()
        loss = sum(losses(attacked, [TARGETS]).values())
        (gradient,) = torch.autograd.grad(loss, attacked)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
        assert (gradient - wanted).norm() < 0.01 * wanted.norm()


def test_an_attack_repeats_and_leaves_the_generator_alone(pair):
    _, _, detector, pixels = pair
    generator = torch.get_rng_state()
    attacked = bench.pgd(detector, pixels, [TARGETS])
    assert (attacked - pixels).abs().max() == 8
    assert torch.equal(torch.get_rng_state(), generator)
    torch.rand(3)
    assert torch.equal(bench.pgd(detector, pixels, [TARGETS]), attacked)


def test_pure_red_reaches_the_channel_that_the_model_expects(pair):
    _, config, detector, _ = pair
    red = torch.zeros(1, 3, 64, 64).index_fill(1, torch.tensor(0), 255)
    brightest = detector.pipeline(red)[0][0, :, 0, 0].argmax()
    assert brightest == (0 if config.model.data_preprocessor.get("bgr_to_rgb") else 2)


@pytest.mark.parametrize("pair", ["gfl", "fcos"], indirect=True)  # bench's own loss, and one of mmdet's
def test_the_loss_never_waits_for_other_ranks(pair, monkeypatch):
    _, _, detector, pixels = pair
    batch, reduced = Batch(pixels, [tuple(pixels.shape[2:])], [TARGETS]), []
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor, **_: reduced.append(tensor))
    detector.losses(pixels, [TARGETS])
    detector.losses_and_detections(pixels, [TARGETS])
    detector.image_losses(batch)
    assert reduced == []
    detector(batch)
    assert reduced, "a training pass should average its normalizers over the ranks"


def test_resizing_is_opencvs_byte_for_byte():
    random = np.random.default_rng(0)
    sizes = [(64, 96, 32, 48), (375, 500, 240, 320), (40, 33, 40, 70), *random.integers(32, 400, (40, 4)).tolist()]
    for height, width, new_height, new_width in sizes:
        image = random.integers(0, 256, (height, width, 3), dtype=np.uint8)
        ours = resize_like_opencv(torch.from_numpy(image).permute(2, 0, 1)[None], new_height, new_width)
        assert np.array_equal(ours[0].permute(1, 2, 0), cv2.resize(image, (new_width, new_height)))


def test_the_focal_loss_for_gpus_is_the_one_mmdet_uses_on_cpus():
    from mmdet.models.losses.focal_loss import FocalLoss, sigmoid_focal_loss

    torch.manual_seed(0)
    logits, labels, weights = torch.randn(20, 3), torch.randint(4, (20,)), torch.rand(20)
    assert torch.allclose(sigmoid_focal_loss(logits, labels, weights), FocalLoss()(logits, labels, weights))


def test_an_overflow_of_float16_is_an_error_and_not_an_empty_image(gfl_checkpoint):
    detector = bench.load_detector(gfl_checkpoint)
    detector.model.backbone.conv1.weight.mul_(1e6)
    with torch.autocast("cpu", torch.float16), pytest.raises(bench.BenchError, match="overflow float16"):
        detector.detect(torch.zeros(1, 3, 32, 32))
