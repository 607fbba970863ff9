"""The coverage of intervals, and the cases that have none."""

from dataclasses import replace

import numpy as np
import pytest

from bench.config import load_config
from bench.evaluation.summary import score_cells
from bench.scoring.intervals import interval
from bench.scoring.replicates import paired_interval
from tests.reports.simulated import simulated_dataset, simulated_detections
from tests.scoring.cases import sample

TRIAL_COUNT = 4000
ESTIMATORS = {
    "single": interval,
    "paired": lambda estimate, replicates: paired_interval(estimate, np.zeros_like(replicates), replicates),
}
VARIED = np.linspace(40, 60, 200)


@pytest.mark.parametrize("replicate_count", [40, 200])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_interval_on_exact_resampling_distribution_has_nominal_coverage(estimator, replicate_count):
    random = np.random.default_rng(0)
    estimates = random.normal(50, 1, TRIAL_COUNT)
    bounds = np.array([ESTIMATORS[estimator](each, random.normal(each, 1, replicate_count)) for each in estimates])
    # The standard error is 0.0035. The allowance for bias adds about 0.01.
    assert 0.945 <= ((bounds[:, 0] <= 50) & (bounds[:, 1] >= 50)).mean() <= 0.97


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_interval_with_199_replicates_is_the_5th_and_195th_order_statistics(estimator):
    assert ESTIMATORS[estimator](100, np.arange(1.0, 200)) == pytest.approx((5, 195))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "replicates",
    [
        pytest.param([], id="empty"),
        pytest.param([np.nan] * 200, id="none finite"),
        pytest.param(VARIED[:38], id="38 replicates"),
        pytest.param([*VARIED[:38], np.nan, np.inf], id="38 of 40 finite"),
        pytest.param([*VARIED[:180], *[np.nan] * 20], id="a tenth not finite"),
        pytest.param([50] * 200, id="constant"),
        pytest.param(50 + 1e-14 * np.arange(200), id="constant but for rounding"),
        pytest.param([50] * 198 + [0, 100], id="constant between the percentiles"),
    ],
)
def test_interval_on_unusable_replicates_is_none(estimator, replicates):
    assert ESTIMATORS[estimator](50, np.array(replicates, float)) is None


@pytest.mark.parametrize(("image_count", "empty_count"), [(1, 0), (2, 0), (2, 40), (9, 40), (10, 0), (10, 40)])
def test_score_cells_below_10_images_with_objects_gives_no_interval(image_count, empty_count):
    data = simulated_dataset(2, images=image_count)
    data = replace(data, samples=(*data.samples, *(sample(100 + index, [], []) for index in range(empty_count))))
    cells, summary, _ = score_cells(data, [("clean", simulated_detections(data, "clean", 0))], load_config())
    for figure in (cells["clean"], summary["clean"]):
        assert figure["AP"] > 0
        assert [bounds is None for bounds in figure["interval"].values()] == [image_count < 10] * 3
