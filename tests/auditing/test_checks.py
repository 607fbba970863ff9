"""Each verdict, from scores made for it."""

import numpy as np
import pytest

from bench.auditing.checks import Evidence, run_checks
from bench.auditing.ensemble import LONGEST, NOISE, ONE_STEP

HONEST = {"clean": 60, NOISE: 57, ONE_STEP: 25, "pgd-4": 12, LONGEST: 4, "audited": 3, "other": 30, "widest": 0}


def verdicts(changes, spread=0.3, images=50, without_gradient=0):
    random = np.random.default_rng(0)
    scores = HONEST | changes
    figures = {cell: score + np.vstack([[0] * 3, random.normal(0, spread, (200, 3))]) for cell, score in scores.items()}
    evidence = Evidence(
        figures, {cell: cell for cell in scores}, ["pgd-4"], ["other"], "widest", images, without_gradient, 0
    )
    return {key: check["verdict"] for key, check in run_checks(evidence).items() if check["verdict"] != "passed"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({LONGEST: 13}, {}),
        ({ONE_STEP: 5, LONGEST: 15}, {"steps": "failed"}),
        ({ONE_STEP: 59, "pgd-4": 58, NOISE: 50}, {"noise": "failed"}),
        ({ONE_STEP: 40, "pgd-4": 40, NOISE: 41}, {"noise": "failed"}),
        ({ONE_STEP: 59, "pgd-4": 59, NOISE: 58}, {"noise": "unclear"}),
        ({"pgd-4": 1, NOISE: 0, LONGEST: 0}, {"noise": "unclear"}),
        ({"audited": 15, "other": 5}, {"transfer": "failed"}),
        ({"widest": 8}, {"huge_eps": "unclear"}),
        ({"widest": 16}, {"huge_eps": "failed"}),
        ({"clean": 4}, dict.fromkeys(["steps", "noise", "transfer", "huge_eps"], "unclear")),
    ],
)
def test_a_check_fails_on_its_own_sign_alone(changes, expected):
    assert verdicts(changes) == expected


def test_a_gap_within_chance_is_unclear():
    assert verdicts({ONE_STEP: 5, LONGEST: 15}, spread=10) == {"steps": "unclear"}
    assert verdicts({ONE_STEP: 5, LONGEST: 15}, images=9) == {"steps": "unclear"}
    assert verdicts({ONE_STEP: 40, "pgd-4": 40, NOISE: 41}, spread=3) == {"noise": "unclear"}


def test_a_few_images_without_a_gradient_are_let_pass():
    assert verdicts({}, without_gradient=2) == {}
    assert verdicts({}, without_gradient=3) == {"gradients": "failed"}


def test_run_checks_with_a_gap_constant_over_resamples_fails():
    assert verdicts({"audited": 60, "other": 0}, spread=0) == {"transfer": "failed"}
    assert verdicts({"audited": 60, "other": 0}, spread=0, images=9) == {"transfer": "unclear"}
