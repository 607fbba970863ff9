"""The models that training builds, and the files that it writes."""

import pytest
import torch
from torch.nn import functional

import bench
from bench.detectors.mmdet.presets import build_preset
from bench.presets import PRESETS
from tests.support import stock_mmdet
from tests.support.toys import COLOURS

SCRATCH = {"allow_overlap": True, "train": {"pretrained": False}}


def test_gflv2_scores_are_the_class_score_times_the_distributions_quality():
    torch.manual_seed(0)
    head = build_preset(PRESETS["gflv2-slim"], COLOURS, (128, 128), pretrained=False).model.bbox_head
    for weight in head.parameters():
        weight.data.normal_(std=0.3)
    x = torch.randn(2, 64, 5, 7)
    logits, sides = head.forward_single(x, head.scales[0])

    for convolution in head.cls_convs:
        x = convolution(x)
    statistics = []
    for side in sides.split(17, dim=1):
        top = side.softmax(1).sort(1, descending=True).values[:, :4]
        statistics += [top, top.mean(1, keepdim=True)]
    weights = head.state_dict()
    hidden = functional.conv2d(
        torch.cat(statistics, 1), weights["reg_conf.0.weight"], weights["reg_conf.0.bias"]
    ).relu()
    quality = functional.conv2d(hidden, weights["reg_conf.2.weight"], weights["reg_conf.2.bias"]).sigmoid()
    assert logits.shape[1] == len(COLOURS) + 1 and weights["reg_conf.0.weight"].shape == (64, 20, 1, 1)
    assert torch.allclose(logits.sigmoid(), head.gfl_cls(x).sigmoid() * quality, atol=1e-5)


def test_gflv2_never_detects_its_spare_class():
    detector = build_preset(PRESETS["gflv2-slim"], COLOURS, (128, 128), pretrained=False)
    detector.model.bbox_head.gfl_cls.bias.data = torch.tensor([-9.0, 1, -9, 9])
    assert detector.detect(torch.zeros(1, 3, 128, 128))[0].labels.unique().tolist() == [1]


@pytest.mark.parametrize(
    ("name", "stock"),
    [("gflv1-r50", "gfl/gfl_r50_fpn_1x_coco.py"), ("faster-rcnn-r50", "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")],
)
def test_full_models_are_mmdets_own(name, stock):
    ours = build_preset(PRESETS[name], [str(n) for n in range(80)], (1333, 800), pretrained=False)
    expected = stock_mmdet.Config.fromfile(stock_mmdet.CONFIGS / stock).to_dict()["model"]
    del expected["backbone"]["init_cfg"]
    assert stock_mmdet.Config.fromstring(ours.to_checkpoint()["meta"]["cfg"], ".py").to_dict()["model"] == expected


@pytest.mark.parametrize("model", ["gflv1-slim", "faster-rcnn-slim"])
def test_a_plain_result_loads_in_stock_mmdet(squares, tmp_path, model):
    from mmdet.apis import init_detector

    path = bench.train("std", squares, model=model, epochs=1, config=SCRATCH, out=tmp_path / "run")
    stock = init_detector(str(path.with_name("mmdet_config.py")), str(path), device="cpu")
    saved = torch.load(path, weights_only=True)
    assert stock.state_dict().keys() == saved["state_dict"].keys()
    assert all(torch.equal(tensor, saved["state_dict"][key]) for key, tensor in stock.state_dict().items())
    assert stock.dataset_meta["classes"] == tuple(sorted(COLOURS))

    image = torch.randint(256, (70, 90, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    detector = bench.load_detector(path)
    ours = detector.model.extract_feat(detector.pipeline(detector.resize(image.permute(2, 0, 1)[None]).float())[0])
    theirs = stock.extract_feat(stock_mmdet.prepared(stock, stock.cfg, image.numpy())["inputs"])
    assert all(torch.allclose(a, b, atol=1e-4 * b.abs().max().item()) for a, b in zip(ours, theirs, strict=True))
