"""Configs that ask for too much are refused before the memory is allocated, as an address-space limit shows."""

import resource
import sys
from pathlib import Path

import pytest
import torch

import bench
from bench.detectors.mmdet.config_text import read_config_file
from bench.detectors.mmdet.limits import SizeBudget, refuse_long_loops
from tests.support import stock_mmdet


@pytest.fixture
def memory_cap():
    if sys.platform != "linux":
        pytest.skip("needs Linux's limit on address space")
    before = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.bbox_head.num_classes = 10**9", "far larger than the checkpoint"),
        ("model.neck.out_channels = 10**6", "far larger than the checkpoint"),
        ("model.bbox_head.update(stacked_convs=250, feat_channels=1024)", "far larger than the checkpoint"),
        ("model.backbone = dict(type='SwinTransformer', window_size=300)", "far larger than the checkpoint"),
        ("model.bbox_head.stacked_convs = 10**9", "stacked_convs=1000000000, and the limit is 256"),
        ("model.neck.update(num_outs=10**9, add_extra_convs=False)", "num_outs=1000000000"),
        ("test_dataloader.dataset.pipeline[1].scale = (10**6, 10**6)", "8192 pixels a side"),
        ("model.data_preprocessor.pad_size_divisor = 10**6", "8192 pixels a side"),
        ("test_dataloader.dataset.pipeline[2] = dict(type='Pad', size_divisor=10**6)", "8192 pixels a side"),
        ("x = 'ab'" + "; x = x + x" * 60, "over 2,000,000 values"),
        ("#" * 2_000_000, "too long for a config"),
    ],
    ids=lambda text: text[:40],
)
def test_too_much_is_refused(gfl_checkpoint, tmp_path, memory_cap, line, message):
    content = torch.load(gfl_checkpoint, weights_only=False)
    content["meta"]["cfg"] += f"\n{line}\n"
    torch.save(content, tmp_path / "m.pth")
    with pytest.raises(bench.BenchError, match=message):
        bench.load_detector(tmp_path / "m.pth")


def test_a_view_does_not_raise_the_budget():
    with (
        pytest.raises(bench.BenchError, match="checkpoint's 1 numbers"),
        SizeBudget({"a": torch.ones(1).expand(10**9)}),
    ):
        torch.empty(10**9)


@pytest.mark.parametrize(
    "name",
    ["dino/dino-5scale_swin-l_8xb2-12e_coco.py", "hrnet/htc_hrnetv2p-w40_28e_coco.py"],
    ids=["widest", "deepest"],
)
def test_the_largest_stock_models_are_within_the_limits(name):
    from mmdet.registry import MODELS
    from mmengine import ConfigDict, init_default_scope

    init_default_scope("mmdet")
    settings = read_config_file(stock_mmdet.CONFIGS / name)["model"]
    refuse_long_loops(settings)
    with SizeBudget({"weights": torch.empty(220_000_000, dtype=torch.uint8)}):
        model = MODELS.build(ConfigDict(settings))
    assert 60e6 < sum(weight.numel() for weight in model.parameters()) < 220e6
