"""The GFL loss that training uses, against mmdet's own."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from bench.detectors.mmdet.presets import build_preset
from bench.presets import PRESETS
from bench.training import Batch
from tests.support import stock_mmdet
from tests.support.toys import COLOURS

# isort: split
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from bench.detectors.mmdet.gfl_loss import gfl_losses, has_plain_gfl_loss


@pytest.fixture(scope="module", params=["gflv1-slim", "gflv2-slim"])
def detector(request):
    torch.manual_seed(0)
    built = build_preset(PRESETS[request.param], COLOURS, (128, 128), pretrained=False)
    for weight in built.model.bbox_head.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return built


def random_truth(height, width, count, grid):
    """On a coarse grid, many anchors are equally near, and many boxes claim the same ones."""
    corners = (torch.rand(count, 2, 2) * torch.tensor([width, height]) / grid).floor().sort(1).values * grid
    boxes = corners.flatten(1) + torch.tensor([0, 0, grid, grid])
    boxes = torch.cat([boxes, boxes[: count // 3]])
    return bench.Targets(boxes, torch.randint(len(COLOURS), (len(boxes),)))


@pytest.mark.parametrize("seed", range(15))
def test_terms_and_gradients_are_mmdets(detector, seed):
    torch.manual_seed(seed)
    head, sizes = detector.model.bbox_head, (32 * torch.randint(1, 7, (1 + seed % 4, 2))).tolist()
    counts = torch.randint(9 if seed else 1, (len(sizes),)).tolist()
    targets = [random_truth(*size, count, [0.01, 1, 8][seed % 3]) for size, count in zip(sizes, counts, strict=True)]
    facts = [{"img_shape": size, "pad_shape": size} for size in sizes]
    height, width = map(max, zip(*sizes, strict=True))
    pyramid = [torch.randn(len(sizes), 64, -(-height // s), -(-width // s)).requires_grad_() for s in detector.strides]
    samples = [
        DetDataSample(metainfo=own, gt_instances=InstanceData(bboxes=boxes, labels=labels))
        for own, (boxes, labels) in zip(facts, targets, strict=True)
    ]
    assert has_plain_gfl_loss(head)
    ours, theirs = gfl_losses(head, pyramid, facts, targets, pooled=True), head.loss(pyramid, samples)
    assert list(ours) == list(theirs)
    for name, levels in theirs.items():
        assert ours[name].item() == pytest.approx(sum(levels).item(), rel=1e-5)
        found, expected = (
            torch.cat([each.flatten() for each in torch.autograd.grad(term, pyramid, retain_graph=True)])
            for term in (ours[name], sum(levels))
        )
        assert (found - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize(
    "change",
    [
        {"bbox_head.loss_bbox.type": "DIoULoss"},
        {"bbox_head.loss_cls.reduction": "sum"},
        {"train_cfg.allowed_border": 0},
        {"train_cfg.pos_weight": 2},
        {"train_cfg.assigner.alpha": 0.8},
    ],
)
def test_any_other_loss_is_left_to_mmdet(change):
    config = stock_mmdet.small_config("gfl")
    config.merge_from_dict({f"model.{key}": value for key, value in change.items()})
    assert not has_plain_gfl_loss(stock_mmdet.build(config).bbox_head)


def test_a_pass_never_waits_for_the_device(detector):
    """On a GPU, each of these would wait for a result, or for a copy from the host."""
    waits = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, given=(), named=None):
            indices = given[1] if operator.__name__.startswith(("index.", "index_put", "_index_put")) else ()
            by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
            waiting = ("nonzero", "_local_scalar_dense", "lift_fresh", "masked_select", "equal", "repeat_interleave.T")
            if by_mask or operator.__name__.startswith(waiting):
                waits.append(operator)
            return operator(*given, **named or {})

    sizes = [(90, 120), (128, 70)]
    batch = Batch(torch.rand(2, 3, 128, 120) * 255, sizes, [random_truth(*size, 4, 1) for size in sizes])
    detector(batch)  # the first pass at a size makes its anchors
    with Watcher():
        detector(batch).loss.backward()
        detector.image_losses(batch)
    assert not waits
