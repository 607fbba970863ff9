"""NumPy's PCG64, computed on a GPU. On the host, one image's 75 corruptions would take 50 MB of draws to make and copy.

The generator steps its 128-bit state by `s -> a s + c`. So `n` steps on, the state is `s + g(n) d`, where `d` is the
first step's change and `g(n) = 1 + a + ... + a**(n - 1)`. With `g` in a table, all outputs can be made at once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
TABLE_DOUBLINGS = 18  # enough for any draw at 640x480, in 8 MB


class _Wide(NamedTuple):
    """128-bit numbers in wrapping int64: `lower + upper * 2**32 + high * 2**64`, of which `low` is the low 64 bits.

    `lower` and `upper` are signed 32-bit numbers, so that two of their products add up without overflow.
    """

    low: Tensor
    lower: Tensor
    upper: Tensor
    high: Tensor


def raw_outputs(generator: np.random.PCG64, count: int, device: torch.device) -> Tensor:
    """The bits of `generator.random_raw(count)`, as int64. Advances the generator as that would."""
    parts = []
    for start in range(0, count, 1 << TABLE_DOUBLINGS):
        steps = min(count - start, 1 << TABLE_DOUBLINGS)
        state, increment = (generator.state["state"][key] for key in ("state", "inc"))
        sums = _Wide(*(limb[:steps] for limb in _geometric_sums(device)))
        parts.append(_scramble(*_multiply_add(sums, (MULTIPLIER - 1) * state + increment, state)))
        generator.advance(steps)
    return parts[0] if len(parts) == 1 else torch.cat(parts)


@cache
def _geometric_sums(device: torch.device) -> _Wide:
    """`g(1)`, `g(2)` and so on, by doubling: `g(n + i) = a**n g(i) + g(n)`."""
    low = torch.ones(1, dtype=torch.int64, device=device)
    high, power, total = torch.zeros_like(low), MULTIPLIER, 1
    for _ in range(TABLE_DOUBLINGS):
        later_low, later_high = _multiply_add(_Wide(low, *_limbs(low, high)), power, total)
        low, high = torch.cat([low, later_low]), torch.cat([high, later_high])
        power, total = power * power % 2**128, (power + 1) * total % 2**128
    return _Wide(low, *_limbs(low, high))


def _multiply_add(wide: _Wide, factor: int, term: int) -> tuple[Tensor, Tensor]:
    """The low and high 64 bits of `wide * factor + term`."""
    low = _signed(factor)
    lower, upper, high = _limbs(low, _signed(factor >> 64))
    carry = (wide.lower * lower).add_(term & 0xFFFFFFFF).bitwise_right_shift_(32).add_(term >> 32 & 0xFFFFFFFF)
    carry.add_(wide.lower, alpha=upper).add_(wide.upper, alpha=lower).bitwise_right_shift_(32)
    carry.add_(wide.upper, alpha=upper).add_(wide.low, alpha=_signed(high)).add_(wide.high, alpha=low)
    return (wide.low * low).add_(_signed(term)), carry.add_(_signed(term >> 64))


def _limbs[Number: (int, Tensor)](low: Number, high: Number) -> tuple[Number, Number, Number]:
    """`_Wide`'s `lower`, `upper` and `high`, from the low and high 64 bits. A negative limb borrows from the next."""
    lower = ((low + 2**31) & 0xFFFFFFFF) - 2**31
    rest = (low >> 32 & 0xFFFFFFFF) - (lower >> 32)
    upper = ((rest + 2**31) & 0xFFFFFFFF) - 2**31
    return lower, upper, high + ((rest - upper) >> 32)


def _signed(number: int) -> int:
    """The low 64 bits, as an int64 holds them."""
    return (number + 2**63) % 2**64 - 2**63


def _scramble(low: Tensor, high: Tensor) -> Tensor:
    """A state's output: its halves XORed, then rotated right by its top six bits."""
    mixed = low.bitwise_xor_(high)
    turn = high.bitwise_right_shift_(58).bitwise_and_(63)
    # A right shift fills with the sign, so the bits that come round are XORed with it twice.
    come_round = (mixed >> 63).bitwise_xor_(mixed).bitwise_left_shift_(1).bitwise_left_shift_(turn ^ 63)
    return mixed.bitwise_right_shift_(turn).bitwise_xor_(come_round)
