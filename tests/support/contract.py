"""The checks that every adapter must pass, against what its own framework gave for one image."""

import pytest
import torch
from scipy.optimize import linear_sum_assignment

import bench

# Folded BatchNorm and other batch shapes change float32's last digits, and nothing more.
PIXEL_TOLERANCE = 0.02
SCORE_TOLERANCE = 1e-4
LOSS_TOLERANCE = 1e-4


def check_contract(detector, pixels, targets, own_detections, own_loss, uses_autocast=True):
    """`pixels` is one resized image, 1 x 3 x H x W, and `targets` its `bench.Targets`.

    `own_detections` are in the frame of `pixels`. `own_loss` is the whole loss, taken after `torch.manual_seed(1)`.
    """
    pixels = pixels.detach().float()
    targets = [targets] if isinstance(targets, bench.Targets) else list(targets)
    assert len(pixels) == len(targets) == 1
    assert len(own_detections.scores), "with no detections, there is nothing to compare"
    before = _snapshot(detector)

    clean = _detect(detector, pixels)[0]
    assert_same_detections(clean, own_detections)
    _check_loss(detector, pixels, targets, own_detections, float(own_loss))
    _check_attack(detector, pixels, targets, clean)
    _check_batching(detector, pixels, clean)
    _check_half_precision(detector, pixels, clean, uses_autocast)

    after = _snapshot(detector)
    assert before.keys() == after.keys()
    assert [name for name in before if not torch.equal(before[name], after[name])] == []
    assert all(weight.grad is None for weight in detector.parameters())


def assert_same_detections(found, expected):
    """In any order, since equal scores sort either way."""
    assert len(found.scores) == len(expected.scores), f"{len(found.scores)} detections, not {len(expected.scores)}"
    boxes, scores, labels = (ours.detach()[:, None] - own.detach() for ours, own in zip(found, expected, strict=True))
    gaps = torch.maximum(boxes.abs().amax(-1) / PIXEL_TOLERANCE, scores.abs() / SCORE_TOLERANCE)
    different = ~(gaps <= 1) | (labels != 0)
    unpaired = int(different[linear_sum_assignment(different.numpy())].sum())
    assert not unpaired, f"{unpaired} of {len(found.scores)} detections have no equal"


def _check_loss(detector, pixels, targets, own_detections, own_loss):
    for with_detections in (False, True):
        leaf = pixels.clone().requires_grad_()
        torch.manual_seed(1)
        if with_detections:
            terms, (found,) = detector.losses_and_detections(leaf, targets)
            assert_same_detections(found, own_detections)
        else:
            terms = detector.losses(leaf, targets)
        assert all(term.ndim == 0 for term in terms.values())
        loss = sum(terms.values())
        assert loss.item() == pytest.approx(own_loss, rel=LOSS_TOLERANCE), f"loss {loss.item()}, not {own_loss}"
        (gradient,) = torch.autograd.grad(loss, leaf)
        assert gradient.isfinite().all(), "the gradient is not finite"
        assert gradient.any(), "the gradient is zero"


def _check_attack(detector, pixels, targets, clean):
    attacked = bench.pgd(detector, pixels, targets, eps=8, steps=1, step_size=8)
    assert not torch.equal(attacked, pixels)
    assert ((pixels - 8 <= attacked) & (attacked <= pixels + 8)).all()
    unmoved = bench.pgd(detector, pixels, targets, eps=0, steps=1)
    assert torch.equal(unmoved, pixels)
    again = _detect(detector, unmoved)[0]
    assert all(torch.equal(*pair) for pair in zip(again, clean, strict=True)), "eps 0 differs from clean"


def _check_batching(detector, pixels, clean):
    other = 255 - pixels.flip(-1)
    together = _detect(detector, torch.cat([other, pixels]))
    assert len(together) == 2
    assert_same_detections(together[1], clean)


def _check_half_precision(detector, pixels, clean, uses_autocast):
    with torch.autocast("cpu", torch.bfloat16):
        boxes, scores, labels = _detect(detector, pixels)[0]
    assert boxes.dtype == scores.dtype == torch.float32
    assert torch.equal(scores, clean.scores) != uses_autocast
    for name, values in [("boxes", boxes[boxes != boxes.round()]), ("scores", scores[scores < 1])]:
        assert (values == values.bfloat16()).sum() <= len(values) / 2, f"the {name} were computed in half precision"
    near = (clean.boxes[:, None] - boxes).abs().amax(-1) < 0.03 * max(pixels.shape[2:])
    alike = near & (clean.labels[:, None] == labels)
    assert alike.any(1).float().mean() >= 0.5, "half precision finds other things"


def _detect(detector, pixels):
    with torch.no_grad():
        return detector.detect(pixels)


def _snapshot(detector):
    tensors = {name: each.detach().clone() for name, each in [*detector.named_parameters(), *detector.named_buffers()]}
    return tensors | {
        f"{name} in training mode": torch.tensor(each.training) for name, each in detector.named_modules()
    }
