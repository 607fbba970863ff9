import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.scoring.intervals import interval, resampling_weights
from tests.scoring.cases import dataset, sample

SPREAD = np.linspace(-9.9, 9.9, 199)  # its 5th and 195th values are the percentiles


def test_draws_follow_names_and_never_change():
    samples = [sample(index, [0, 0, 9, 9], [0]) for index in range(5)]
    weights = resampling_weights(dataset(samples), 20)
    assert weights[0].tolist() == [1, 0, 0, 3, 1]
    assert (weights.sum(axis=1) == 5).all()
    assert_array_equal(resampling_weights(dataset(samples[::-1]), 20), weights[:, ::-1])


def test_every_resample_holds_a_true_box():
    samples = [sample(0, [0, 0, 9, 9], [0]), sample(1, [0, 0, 9, 9], [0], [True]), sample(2, [], [])]
    assert resampling_weights(dataset(samples), 100)[:, 0].all()


@pytest.mark.parametrize(("bias", "expected"), [(0, (90.5, 109.5)), (2, (88.5, 109.5)), (-2, (90.5, 111.5))])
def test_bias_widens_the_interval_on_its_other_side(bias, expected):
    assert_allclose(interval(100, 100 + bias + SPREAD), expected)


@pytest.mark.parametrize("seed", range(20))
def test_the_interval_holds_the_estimate_and_is_not_negative(seed):
    random = np.random.default_rng(seed)
    estimate = random.choice([0, 0.1, 50])
    low, high = interval(estimate, random.lognormal(0, 4, 100))
    assert 0 <= low <= estimate <= high


@pytest.mark.filterwarnings("error")
def test_replicates_that_are_not_finite_are_passed_over():
    assert interval(50, np.append(50 + SPREAD, [np.nan, np.inf])) == interval(50, 50 + SPREAD)
