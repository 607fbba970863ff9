"""Speeds up a frozen model's convolutions on a CPU: weights packed once for oneDNN, and Winograd's 3x3 algorithm.

A plain convolution already runs at the processor's peak, so only fewer multiplications make it faster. Winograd's
F(4x4, 3x3) (Lavin and Gray, arXiv 1509.09308) takes 36 for each tile of 16 outputs, in place of 144.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Below these, transforming the tiles and reading the fourfold weights cost more than is saved.
_FEWEST_CHANNELS = 128
_FEWEST_CELLS = 250
_TILES_AT_ONCE = 256  # they then stay in the cache from step to step
_POINTS = (0, 1, -1, 2, -0.5)  # and infinity. Results are within about 2e-6 of their spread.

_Kernel = Callable[[Tensor, Tensor | None], Tensor]


def speed_up_convolutions(model: nn.Module) -> None:
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")):
        return
    for layer in model.modules():
        plain = isinstance(layer, nn.Conv2d) and type(layer)._conv_forward is nn.Conv2d._conv_forward
        if plain and layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            vars(layer)["_conv_forward"] = _Convolution(layer.stride, layer.padding, layer.dilation)


class _Convolution:
    """Takes the place of a layer's `_conv_forward`, and leaves to torch whatever it cannot speed up."""

    def __init__(self, *geometry: Any) -> None:
        self.geometry = geometry
        self._kernels: dict[tuple[bool, bool], _Kernel] = {}
        self._made_from: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Convolution, self.geometry  # packed weights cannot be copied

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _can_take(inputs, weight, bias):
            return functional.conv2d(inputs, weight, bias, *self.geometry)
        # The sum shows changes made through `.data`, which torch does not count.
        state = (weight.data_ptr(), weight._version, weight.sum().item())
        if state != self._made_from:
            self._kernels, self._made_from = {}, state
        if inputs.requires_grad and torch.is_grad_enabled():
            outputs: Tensor = _WithInputGradient.apply(inputs, weight, bias, self)
            return outputs
        return self.convolve(inputs, weight, bias)

    def convolve(self, inputs: Tensor, weight: Tensor, bias: Tensor | None, backwards: bool = False) -> Tensor:
        tiled = (
            weight.shape[2:] == (3, 3)
            and self.geometry == ((1, 1),) * 3
            and min(weight.shape[:2]) >= _FEWEST_CHANNELS
            and inputs.shape[2] * inputs.shape[3] >= _FEWEST_CELLS
        )
        if (tiled, backwards) not in self._kernels:
            if backwards and _is_stem(weight, self.geometry):
                kernel = _stem_gradient(weight, inputs.shape)
            else:
                weight = _turned(weight) if backwards else weight
                kernel = _winograd(weight) if tiled else _packed(weight, inputs.shape, *self.geometry)
            self._kernels[tiled, backwards] = kernel
        return self._kernels[tiled, backwards](inputs, bias)


def _can_take(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        not (torch.compiler.is_compiling() or torch._C._is_tracing() or torch.is_autocast_enabled("cpu"))
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.is_contiguous(memory_format=torch.channels_last)
        and inputs.numel() > 0
        and isinstance(weight, nn.Parameter)  # not one that the layer computes for each pass
        and not (weight.requires_grad or weight.is_inference() or (bias is not None and bias.requires_grad))
    )


class _WithInputGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, layer: _Convolution) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.layer = layer
        return layer.convolve(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), geometry = context.saved_tensors, context.layer.geometry
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        keeps_size = geometry[0] == (1, 1) and gradient.shape[2:] == inputs.shape[2:]
        known = keeps_size or _is_stem(weight, geometry)
        if known and _can_take(gradient, weight, None) and not torch.is_grad_enabled():
            found = context.layer.convolve(gradient, weight, None, backwards=True)
            return found[..., : inputs.shape[2], : inputs.shape[3]], None, None, None
        backward = torch.ops.aten.convolution_backward
        found = backward(gradient, inputs, weight, None, *geometry, False, [0], 1, [True, False, False])
        return found[0], None, None, None


def _turned(weight: Tensor) -> Tensor:
    """Where a layer keeps the size, the same convolution with these filters gives its input's gradient."""
    return weight.transpose(0, 1).flip(2, 3)


def _is_stem(weight: Tensor, geometry: Any) -> bool:
    side = weight.shape[2]
    return side in (3, 7) and weight.shape[1:] == (3, side, side) and geometry == ((2, 2), (side // 2,) * 2, (1, 1))


def _stem_gradient(weight: Tensor, shape: Sequence[int]) -> _Kernel:
    """Three colours leave most of a vector register idle, so each 2x2 block of pixels is taken as twelve channels."""
    blocks = functional.pixel_unshuffle(functional.pad(weight, (1, 0, 1, 0)), 2)
    convolve = _packed(_turned(blocks), shape, padding=(blocks.shape[2] // 2,) * 2)
    return lambda gradient, _: functional.pixel_shuffle(convolve(gradient, None), 2)[..., 2:, 2:]


def _packed(
    weight: Tensor, shape: Sequence[int], stride: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1)
) -> _Kernel:
    """torch would lay the weights out anew for each pass. `shape` is only a hint of the input's."""
    settings = (padding, stride, dilation, shape[1] // weight.shape[1])
    weight = weight.contiguous(memory_format=torch.channels_last)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, shape)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return lambda inputs, bias: convolve(inputs, packed, bias, *settings, "none", [], "")


def _winograd(weight: Tensor) -> _Kernel:
    spread = (_transforms()[1] @ weight.flatten(0, 1).flatten(1).T).view(-1, weight.shape[1], 1, 1)
    # With AVX-512, the 36 matrix products can be twice as fast as one grouped convolution. With AVX2, oneDNN's weight
    # layout depends on the number of tiles, so it would reorder the weights on nearly every call.
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        multiply = _packed(spread, (1, 36 * weight.shape[1], _TILES_AT_ONCE, 1))
    else:
        multiply = partial(_multiply_tiles, spread.view(36, *weight.shape[:2]).mT.contiguous())
    return partial(_by_tiles, multiply, len(weight))


def _multiply_tiles(matrices: Tensor, tiles: Tensor, _: Tensor | None) -> Tensor:
    """The grouped 1x1 convolution of channels-last `tiles` with `matrices`, of shape 36 x channels x filters."""
    rows = tiles.permute(0, 2, 3, 1).reshape(-1, *matrices.shape[:2])
    products = rows.new_empty(len(rows), len(matrices), matrices.shape[2])
    torch.bmm(rows.transpose(0, 1), matrices, out=products.transpose(0, 1))
    return products.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)


def _by_tiles(multiply: _Kernel, filters: int, inputs: Tensor, bias: Tensor | None) -> Tensor:
    count, channels, height, width = inputs.shape
    into, _, back = _transforms()
    padded = functional.pad(inputs.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, -1)
    rows, columns = tiles.shape[1:3]
    outputs = torch.empty(count, filters, height, width, dtype=inputs.dtype, memory_format=torch.channels_last)
    images, band = max(1, _TILES_AT_ONCE // (rows * columns)), max(1, _TILES_AT_ONCE // columns)
    for own_tiles, own_outputs in zip(tiles.split(images), outputs.permute(0, 2, 3, 1).split(images), strict=True):
        for part, place in zip(own_tiles.split(band, 1), own_outputs.split(4 * band, 1), strict=True):
            spread = _each(into, part.reshape(-1, 36, channels)).view(1, -1, 1, 36 * channels)
            products = multiply(spread.permute(0, 3, 1, 2), None).permute(0, 2, 3, 1)
            found = _each(back, products.reshape(-1, 36, filters)).view(*part.shape[:3], 4, 4, filters)
            found = found.transpose(2, 3).reshape(len(part), -1, 4 * columns, filters)
            torch.add(found[:, : place.shape[1], :width], 0 if bias is None else bias, out=place)
    return outputs


def _each(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


@cache
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For a flattened 6x6 tile, a 3x3 filter, and their product: Toom-Cook multiplication, transposed."""

    def evaluation(terms: int) -> Tensor:
        powers = [[point**power for power in range(terms)] for point in _POINTS]
        return torch.tensor([*powers, [0] * (terms - 1) + [1]], dtype=torch.float64)

    into, filters, back = (each.contiguous() for each in (evaluation(6).inverse().T, evaluation(3), evaluation(4).T))
    return into.kron(into).float(), filters.kron(filters).float(), back.kron(back).float()
