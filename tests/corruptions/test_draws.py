"""The distributions of our own random numbers, and of the noise made from them."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats

from bench import corrupt
from bench.corruptions import SEVERITIES, pcg
from bench.corruptions.draws import Draws

SIGNIFICANCE = 1e-4
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def make_draws(key=b"key"):
    return Draws(lambda: key, torch.device("cpu"))


def flat(level):
    return np.full((200, 300, 3), level, np.uint8)


def test_the_stream_never_changes():
    draws = make_draws()
    assert draws.words(5).tolist() == [18179, 58858, 56122, 58479, 40154]
    assert draws.fraction() == 0.9117915745517687


def test_the_key_never_changes():
    assert corrupt(flat(128), "gaussian_noise", 3, seed=7)[0, :2].tolist() == [[162, 90, 74], [159, 114, 69]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_the_generator_for_gpus_gives_numpys_bits_and_leaves_its_state(device):
    table = 1 << pcg.TABLE_DOUBLINGS
    for seed, counts in [(0, (1, table, 2 * table + 3, 2)), *((seed, (3, 500)) for seed in range(1, 100))]:
        ours, numpys = np.random.PCG64(seed), np.random.PCG64(seed)
        for count in counts:
            bits = pcg.raw_outputs(ours, count, torch.device(device)).cpu().numpy().view(np.uint64)
            assert np.array_equal(bits, numpys.random_raw(count))
        assert ours.random_raw() == numpys.random_raw()


def test_the_generator_for_gpus_carries_between_limbs():
    limbs = (0, 1, 2**31 - 1, 2**31, 2**32 - 1)
    numbers = [sum(limb << 32 * place for place, limb in enumerate(four)) for four in product(limbs, repeat=4)]
    for first_step, state in zip(numbers, reversed(numbers), strict=True):
        increment = (first_step - (pcg.MULTIPLIER - 1) * state) % 2**128
        ours, numpys = np.random.PCG64(0), np.random.PCG64(0)
        ours.state = numpys.state = ours.state | {"state": {"state": state, "inc": increment}}
        bits = pcg.raw_outputs(ours, 64, torch.device("cpu")).numpy().view(np.uint64)
        assert np.array_equal(bits, numpys.random_raw(64))


def test_words_are_uniform_and_independent():
    words = make_draws().words(2**21).int().numpy()
    assert (words.min(), words.max()) == (0, 65535)
    assert stats.chisquare(np.bincount(words)).pvalue > SIGNIFICANCE
    for lag in (1, 2, 3, 4):
        assert stats.pearsonr(words[:-lag], words[lag:]).pvalue > SIGNIFICANCE


def test_uniform_values():
    assert stats.kstest(make_draws().uniform(3, 200_000), stats.uniform(-3, 6).cdf).pvalue > SIGNIFICANCE


def test_normal_values():
    values = make_draws().normal(1_000_000).double().numpy()
    assert stats.kstest(values, stats.norm.cdf).pvalue > SIGNIFICANCE
    assert values.std() == pytest.approx(1, abs=0.003)
    assert stats.kurtosis(values) == pytest.approx(0, abs=0.02)


def test_first_fractions_of_similar_keys_are_uniform():
    fractions = [make_draws(str(seed).encode()).fraction() for seed in range(2000)]
    assert stats.kstest(fractions, stats.uniform.cdf).pvalue > SIGNIFICANCE


def largest_gap(levels, expected_at_most):
    """The Kolmogorov distance of grey levels from a distribution; by chance, below 0.005 for a `flat` image."""
    return abs(np.bincount(levels.ravel(), minlength=256).cumsum() / levels.size - expected_at_most)[:255].max()


@pytest.mark.parametrize(("severity", "sigma"), list(zip(SEVERITIES, (0.08, 0.12, 0.18, 0.26, 0.38), strict=True)))
def test_gaussian_noise(severity, sigma):
    expected = stats.norm.cdf(np.arange(256) + 1, 100, 255 * sigma)
    assert largest_gap(corrupt(flat(100), "gaussian_noise", severity), expected) < 0.005


@pytest.mark.parametrize("level", [0, 2, 100, 255])
@pytest.mark.parametrize(("severity", "photons"), list(zip(SEVERITIES, (60, 25, 12, 5, 3), strict=True)))
def test_shot_noise(severity, photons, level):
    counts = np.arange(photons)
    levels = (counts / photons * 255).astype(int)
    expected = np.bincount(levels, stats.poisson.pmf(counts, level / 255 * photons), minlength=256).cumsum()
    assert largest_gap(corrupt(flat(level), "shot_noise", severity), expected) < 0.005


@pytest.mark.parametrize(("severity", "share"), list(zip(SEVERITIES, (0.03, 0.06, 0.09, 0.17, 0.27), strict=True)))
def test_impulse_noise(severity, share):
    levels, counts = np.unique(corrupt(flat(100), "impulse_noise", severity), return_counts=True)
    assert levels.tolist() == [0, 100, 255]
    assert stats.chisquare(counts, np.array([share / 2, 1 - share, share / 2]) * counts.sum()).pvalue > SIGNIFICANCE


def test_noise_is_independent_across_seeds_severities_images_and_channels():
    other_image = flat(128)
    other_image[0, 0, 0] = 0
    cases = [(flat(128), 1, 0), (flat(128), 1, 1), (flat(128), 2, 0), (other_image, 1, 0)]
    cases.append((flat(128).reshape(300, 200, 3), 1, 0))
    noises = [corrupt(image, "gaussian_noise", severity, seed).reshape(-1, 3).T for image, severity, seed in cases]
    correlations = np.corrcoef(np.concatenate(noises))
    assert abs(correlations - np.eye(len(correlations))).max() < 0.02
