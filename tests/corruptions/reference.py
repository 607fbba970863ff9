"""Runs imagecorruptions on the random numbers that we drew, in place of its own."""

from collections import deque
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import imagecorruptions
import numpy as np
from scipy import special, stats

from bench.corruptions import apply
from bench.corruptions.draws import Draws
from bench.corruptions.noise import IMPULSE_SHARES


def both_versions(image, name, severity, seed=0):
    """Our corrupted image, and the reference's from the same draws."""
    record = deque()

    class RecordedDraws(Draws):
        def fraction(self):
            record.append(super().fraction())
            return record[-1]

        def words(self, *shape):
            words = super().words(*shape)
            record.append(words.numpy().astype(int))
            return words

    with mock.patch.object(apply, "Draws", RecordedDraws):
        ours = apply.corrupt(image, name, severity, seed)
    replay = Replay(record, severity)
    with ExitStack() as patches:
        for function in ("normal", "poisson", "uniform", "randint", "seed", "default_rng"):
            patches.enter_context(mock.patch.object(np.random, function, getattr(replay, function)))
        # Compiled, the loop would use numba's own generator.
        module, loop = imagecorruptions.corruptions, "_shuffle_pixels_njit_glass_blur"
        patches.enter_context(mock.patch.object(module, loop, getattr(module, loop).py_func))
        options = {"seed": 0} if name == "glass_blur" else {}
        theirs = imagecorruptions.corrupt(image, severity, name, **options)
    assert not (record or replay.pending), "the reference left draws unused"
    return ours, theirs


def share_within_one_level(ours, theirs):
    return np.mean(abs(ours.astype(int) - theirs) <= 1)


def quantiles(words, bits=16):
    return ((words >> (16 - bits)) + 0.5) / 2**bits


class Replay:
    """Stands in for `np.random`: turns the recorded draws into each distribution, by SciPy rather than our tables."""

    def __init__(self, record, severity):
        self.record = record
        self.severity = severity
        self.pending = deque()

    def seed(self, seed):
        pass

    def normal(self, size, scale, loc=0):
        values = loc + scale * special.ndtri(quantiles(self.record.popleft()))
        if len(size) == 3:
            return values.transpose(1, 2, 0)
        # For snow we draw only the middle, which is all that the reference may read.
        spare = np.subtract(size, values.shape[1:])
        return np.pad(values[0], [(gap // 2, gap - gap // 2) for gap in spare], constant_values=np.nan)

    def poisson(self, rates):
        drawn = quantiles(self.record.popleft(), bits=14).transpose(1, 2, 0)
        counts = np.empty(rates.shape)
        for rate in np.unique(rates):
            counts[rates == rate] = stats.poisson.cdf(np.arange(200), rate).searchsorted(drawn[rates == rate])
        return counts

    def uniform(self, low, high, size=None):
        if size is None:
            return low + (high - low) * self.record.popleft()
        if not self.pending:
            self.pending.append(quantiles(self.record.popleft()).ravel())
        drawn, rest = np.split(self.pending.pop(), [np.prod(size)])
        if rest.size:
            self.pending.append(rest)
        return low + (high - low) * drawn.reshape(size)

    def randint(self, low, high=None, size=None):
        if high is None:  # frost's texture: the fork offers six, the original five
            return int(self.record.popleft() * 5)
        if size is None:
            return low + int(self.record.popleft() * (high - low))
        if not self.pending:  # a pass of glass blur, which starts at the bottom right
            span = high - low
            down, right = np.divmod(self.record.popleft().ravel()[::-1] * span**2 // 2**16, span)
            self.pending.extend(zip((right + low).tolist(), (down + low).tolist(), strict=True))
        return self.pending.popleft()

    def default_rng(self, seed):
        """Impulse noise asks which values to hit, then which to make white: for us, the lower half of those hit."""
        drawn = quantiles(self.record.popleft()).transpose(1, 2, 0)
        self.pending.extend([drawn, drawn / IMPULSE_SHARES[self.severity - 1]])
        return SimpleNamespace(random=lambda size: self.pending.popleft())
