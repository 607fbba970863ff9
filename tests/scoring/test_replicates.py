import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.scoring.intervals import resampling_weights
from bench.scoring.replicates import pack, paired_interval, unpack
from bench.scoring.scorer import Scorer
from tests.scoring.cases import random_case, reference, resampled

SPREAD = np.linspace(-9.9, 9.9, 199)  # its 5th and 195th values are the percentiles


def test_packing_keeps_a_thousandth_of_a_point_and_the_gaps():
    replicates = np.vstack([[0, 100, np.nan], np.random.default_rng(0).uniform(0, 100, (500, 3))])
    assert_allclose(unpack(pack(replicates)), replicates, rtol=0, atol=0.001)


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_a_classs_replicates_are_its_scores_on_resampled_datasets(metric):
    data, detections = random_case(4, metric, ties=False)
    expected = [reference(*resampled(data, detections, weights)) for weights in resampling_weights(data, 5)]
    assert_allclose(Scorer(data, 5).score(detections).class_replicates, np.stack(expected, axis=1), rtol=0, atol=1e-4)


def test_fewer_replicates_are_the_first_of_more():
    data, _ = random_case(4, "coco", ties=False)
    assert (resampling_weights(data, 200)[:40] == resampling_weights(data, 40)).all()


@pytest.mark.parametrize(("bias", "expected"), [(0, (-6.5, 12.5)), (2, (-8.5, 14.5)), (-2, (-8.5, 14.5))])
def test_a_paired_interval_cancels_shared_noise_and_allows_for_bias(bias, expected):
    shared = np.random.default_rng(0).uniform(0, 80, 300)
    other = shared[:199] + 3 + bias + SPREAD
    assert_allclose(paired_interval(3, shared, other), expected)
    assert_allclose(paired_interval(-3, other, shared), -np.array(expected[::-1]))


def test_equal_replicates_never_show_a_difference():
    assert paired_interval(0.0004, SPREAD, SPREAD) is None
    assert paired_interval(1, np.array([np.nan]), np.array([1.0])) is None
