import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.data.coco_results import read_detections
from bench.data.loading import load_dataset
from bench.scoring import matching, precision
from bench.scoring.intervals import resampling_weights
from bench.scoring.scorer import Scorer
from tests.scoring.cases import dataset, found, random_case, reference, resampled, run_cocoeval, sample
from tests.scoring.coco_like import made_up_dataset, made_up_detections

TOLERANCE = {"coco": 1e-6, "voc07": 1e-4, "voc": 1e-4}
BOX, FAR = [10, 10, 50, 50], [100, 100, 150, 150]

every_metric = pytest.mark.parametrize("metric", TOLERANCE)


@every_metric
@pytest.mark.parametrize("seed", range(30))
def test_equals_the_reference_tool(metric, seed):
    # eval_map sorts unstably, so it defines no order for equal scores.
    data, detections = random_case(seed, metric, ties=metric == "coco")
    scores, expected = Scorer(data, 0).score(detections), reference(data, detections)
    assert_allclose(scores.per_class, expected, rtol=0, atol=TOLERANCE[metric])
    assert_allclose(scores.mean, np.nanmean(expected, axis=0), rtol=0, atol=TOLERANCE[metric])


@every_metric
@pytest.mark.parametrize("seed", range(5))
def test_each_replicate_is_the_score_of_a_resampled_dataset(metric, seed):
    data, detections = random_case(seed, metric, ties=False)
    replicates = Scorer(data, 5).score(detections).replicates
    for replicate, weights in zip(replicates, resampling_weights(data, 5), strict=True):
        expected = np.nanmean(reference(*resampled(data, detections, weights)), axis=0)
        assert_allclose(replicate, expected, rtol=0, atol=TOLERANCE[metric])


def test_long_rankings_and_their_replicates_equal_pycocotools():
    data = made_up_dataset(80, seed=0)
    detections = made_up_detections(data, seed=0)
    scores = Scorer(data, 200).score(detections)
    assert_allclose(scores.per_class, reference(data, detections), rtol=0, atol=1e-6)
    last = resampled(data, detections, resampling_weights(data, 200)[-1])
    assert_allclose(scores.class_replicates[:, -1], reference(*last), rtol=0, atol=1e-6)


@pytest.mark.parametrize("metric", ["voc07", "voc"])
@pytest.mark.parametrize("seed", range(5))
def test_equal_voc_scores_rank_in_the_order_given(metric, seed):
    data, tied = random_case(seed, metric, ties=True)
    nudges = [1e-6 * (1000 * index + np.arange(len(d.scores))) for index, d in enumerate(tied)]
    untied = [d._replace(scores=d.scores - nudge) for d, nudge in zip(tied, nudges, strict=True)]
    assert_allclose(Scorer(data, 0).score(tied).per_class, reference(data, untied), rtol=0, atol=1e-4)


def test_the_coco_api_example_gets_its_published_scores(shared):
    folder = shared / "data/fakebbox100"
    results = folder / "instances_val2014_fakebbox100_results.json"
    data = load_dataset(folder)
    scores = Scorer(data, 0).score(read_detections(results, data)[0])
    assert scores.mean.round(1).tolist() == [50.5, 69.7, 57.3]
    expected = run_cocoeval(*(json.loads(f.read_bytes()) for f in (folder / "instances_val2014_100.json", results)))
    assert_allclose(scores.per_class[np.argsort(data.category_ids)], expected, rtol=0, atol=1e-6)


@every_metric
def test_working_in_pieces_changes_nothing(metric, monkeypatch):
    data, detections = random_case(3, metric, ties=True)
    whole = Scorer(data, 20).score(detections)
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 5)
    monkeypatch.setattr(precision, "_WORTH_BLOCKS", 0)
    monkeypatch.setattr("bench.scoring.scorer._WEIGHTINGS_AT_ONCE", 8)
    assert_allclose(Scorer(data, 20).score(detections).replicates, whole.replicates)


@every_metric
def test_no_detections_score_zero_and_a_class_without_truth_is_left_out(metric):
    scores = Scorer(dataset([sample(0, BOX, [0]), sample(1, [], [])], metric, "ab"), 50).score([found(), found()])
    assert_array_equal(scores.per_class, [[0, 0, 0], [np.nan] * 3])
    assert_array_equal(scores.mean, [0, 0, 0])
    assert_array_equal(scores.replicates, np.zeros((50, 3)))


@every_metric
def test_a_detection_on_an_image_with_no_objects_is_false(metric):
    data = dataset([sample(0, BOX, [0]), sample(1, [], [])], metric)
    assert_allclose(Scorer(data, 0).score([found(BOX, [0.5], [0]), found(BOX, [0.9], [0])]).mean, 50)


@every_metric
def test_a_detection_on_a_crowd_or_difficult_box_is_neither_true_nor_false(metric):
    scorer = Scorer(dataset([sample(0, [BOX, FAR], [0, 0], [False, True])], metric), 0)
    assert_allclose(scorer.score([found([FAR, FAR, BOX], [0.9, 0.8, 0.7], [0, 0, 0])]).mean, 100)
    assert_allclose(scorer.score([found(FAR, [0.9], [0])]).mean, 0)


@every_metric
@pytest.mark.filterwarnings("error")
def test_empty_and_non_finite_boxes_give_no_nan(metric):
    data = dataset([sample(0, [BOX, [5, 5, 5, 5], [-9, -9, 999, 999]], [0, 0, 0])], metric)
    detections = found([BOX, [5, 5, 5, 5], [np.nan] * 4, [0, 0, np.inf, np.inf]], [0.9, 0.8, np.nan, 0.1], [0] * 4)
    assert np.isfinite(Scorer(data, 0).score([detections]).mean).all()


@pytest.mark.filterwarnings("error")
def test_an_unlabelled_set_has_no_score():
    assert np.isnan(Scorer(dataset([sample(0, [], [])]), 3).score([found(BOX, [1], [0])]).mean).all()


@pytest.mark.parametrize("detections", [[], [found(BOX, [1], [-1])], [found(BOX, [1], [4])], [found(BOX, [1, 1], [0])]])
def test_detections_that_do_not_fit_the_dataset_are_refused(detections):
    with pytest.raises(ValueError, match="etections"):
        Scorer(dataset([sample(0, BOX, [0])]), 0).score(detections)


def test_reading_and_scoring_do_not_import_torch():
    modules = "bench.data.loading, bench.data.images, bench.data.coco_results, bench.scoring.scorer"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
