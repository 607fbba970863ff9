"""The CPU's faster convolutions against torch's own in double precision."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from bench.detectors.convolutions import speed_up_convolutions


def sped_up(*shape, **options):
    torch.manual_seed(0)
    layer = nn.Conv2d(*shape, **options).requires_grad_(False)
    oracle = copy.deepcopy(layer).double()
    speed_up_convolutions(layer.to(memory_format=torch.channels_last))
    if "_conv_forward" not in vars(layer) and not options.keys() & {"groups", "padding_mode"}:
        pytest.skip("needs an x86 processor with AVX2")
    return layer, oracle


def features(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() < 5e-5 * expected.std()


@pytest.mark.parametrize("bias", [True, False])
def test_tiles_cover_any_size_and_batch(bias):
    layer, oracle = sped_up(128, 136, 3, padding=1, bias=bias)
    sizes = [(1, 1, 300), (2, 260, 1), (1, 70, 66), (1, 2, 1100), (11, 17, 18), (1, 5, 5)]
    for count, height, width in [*sizes, *np.random.default_rng(0).integers((1, 14, 14), (4, 30, 30), (8, 3))]:
        inputs = features(count, 128, height, width)
        assert_close(layer(inputs), oracle(inputs.double()))


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_winograd_packs_weights_only_with_avx512(monkeypatch, capability):
    layer, oracle = sped_up(128, 136, 3, padding=1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    inputs = features(2, 128, 19, 21)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        outputs = layer(inputs)
    assert_close(outputs, oracle(inputs.double()))
    assert any("mkldnn" in event.name for event in profile.events()) == (capability == "AVX512")


def test_wide_layers_go_by_tiles():
    layer, _ = sped_up(128, 128, 3, padding=1)
    with FlopCounterMode(display=False) as counter:
        layer(features(1, 128, 16, 16))
    assert torch.ops.aten.bmm in counter.get_flop_counts()["Global"]


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": 3, "padding": 1, "stride": 2},
        {"kernel_size": 3, "padding": 2, "dilation": 2},
        {"kernel_size": 3},
        {"kernel_size": 1},
        {"kernel_size": (1, 5), "padding": (0, 2)},
        {"kernel_size": (1, 3), "padding": (0, 1), "stride": (2, 1)},
        {"kernel_size": 3, "padding": 1, "groups": 2},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"},
    ],
    ids=str,
)
def test_outputs_and_input_gradients_are_torchs(options):
    layer, oracle = sped_up(128, 136, **options)
    inputs = features(2, 128, 15, 18).requires_grad_()
    found, expected = layer(inputs).mul_(2), 2 * oracle(inputs.double())
    assert_close(found, expected)
    assert torch.equal(2 * layer(inputs.detach()), found), "an attack's pass rounds otherwise than a plain one"
    weights = torch.randn(found.shape)
    assert_close(*(torch.autograd.grad((outputs * weights).sum(), inputs)[0] for outputs in (found, expected)))
    if "_conv_forward" in vars(layer) and options.get("stride", 1) == 1 and found.shape[2:] == inputs.shape[2:]:
        assert any(backwards for _, backwards in layer._conv_forward._kernels)


@pytest.mark.parametrize("side", [3, 5, 7])
def test_the_gradient_reaches_the_pixels_through_a_first_layer(side):
    layer, oracle = sped_up(3, 16, side, stride=2, padding=side // 2)
    for size in [(32, 32), (17, 22), (20, 9)]:
        pixels = features(2, 3, *size).requires_grad_()
        assert_close(
            *(torch.autograd.grad(y.square().sum(), pixels)[0] for y in (layer(pixels), oracle(pixels.double())))
        )


@pytest.mark.parametrize("channels", [8, 128])
def test_a_layer_can_still_be_changed_copied_and_trained(channels):
    layer, oracle = sped_up(channels, channels, 3, padding=1)
    inputs = features(1, channels, 16, 16)
    for change in (lambda weight: weight.data[3].zero_(), lambda weight: weight.copy_(weight.flip(1))):
        layer(inputs)
        change(layer.weight)
        change(oracle.weight)
        assert_close(layer(inputs), oracle(inputs.double()))
    assert torch.equal(copy.deepcopy(layer)(inputs), layer(inputs))
    assert layer(inputs[:0]).shape == (0, channels, 16, 16)
    layer.requires_grad_()(inputs).square().sum().backward()
    oracle.requires_grad_()(inputs.double()).square().sum().backward()
    assert_close(layer.weight.grad, oracle.weight.grad)
