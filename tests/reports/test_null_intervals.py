"""Pages, exports and rankings of results that have no interval."""

import re
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import bench
from bench.reports.runs import Run
from bench.scoring.replicates import is_constant_gain, paired_interval
from tests.reports.browser import table
from tests.reports.simulated import CELLS, audited, simulated_dataset, simulated_result, trained
from tests.scoring.cases import sample


@pytest.fixture(scope="module")
def sparse_site(tmp_path_factory):
    """A site of runs on 42 images, of which 2 have objects: a weak run, and two seeds of a strong one."""
    directory, data = tmp_path_factory.mktemp("sparse"), simulated_dataset(2, images=2, boxes=30)
    data = replace(data, samples=(*data.samples, *(sample(index, [], []) for index in range(2, 42))))
    runs = {"weak": (0.5, None), "strong-0": (3, trained("strong", 0)), "strong-1": (2, trained("strong", 1))}
    for name, (skill, training) in runs.items():
        result = simulated_result(directory / "runs" / name, name, data, 0, CELLS[:4], training, skill=skill)
        result = replace(result, dataset=result.dataset | {"images_with_objects": 2})
        audited(result, data, 0, left=0.9, skill=skill)
    return bench.report(directory / "runs", directory / "site", baseline="weak").parent


def test_exports_with_2_images_with_objects_have_no_interval_and_tie(sparse_site):
    leaderboard = pd.read_csv(sparse_site / "exports/leaderboard-1-AP.csv", index_col=0)
    assert leaderboard.loc["strong", "clean"] > leaderboard.loc["weak", "clean"] + 20
    assert leaderboard["notes"].str.contains("tied with").all()
    for path in sparse_site.rglob("*.csv"):
        assert pd.read_csv(path).filter(regex=r"\b(low|high)$").isna().all(axis=None), path
    for path in [*sparse_site.rglob("*.md"), *sparse_site.rglob("*.tex"), *sparse_site.rglob("*.svg")]:
        assert not re.search(r"\b(nan|None)\b|\(\d+\.\d to ", path.read_text(encoding="utf-8")), path


def test_pages_with_2_images_with_objects_claim_no_difference(page, sparse_site):
    page.goto((sparse_site / "index.html").as_uri())
    assert set(page.locator(".range").all_text_contents()) == {""}
    expect(page.locator("main")).to_contain_text("needs at least 10 images with objects")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("#verdict")).to_contain_text("against weak, in AP: cannot be told apart on clean")
    for section in ("#overall", "#audit", "#classes"):
        assert {row["95% interval"] for row in table(page, section).values()} == {"too few"}


def test_compare_page_with_identical_scores_shows_no_interval(page, field, tmp_path):
    duplicate = replace(field["plain"], name="duplicate", folder=tmp_path / "duplicate")
    site = bench.report([field["plain"], duplicate], tmp_path / "site", baseline="plain").parent
    page.goto(f"{(site / 'compare.html').as_uri()}#run={Run(duplicate).slug}")
    expect(page.locator("#verdict")).to_contain_text("cannot be told apart")
    assert {row["95% interval"] for row in table(page, "#overall").values()} == {"none"}


def test_paired_interval_in_javascript_equals_python(page):
    random = np.random.default_rng(0)
    pairs = [(random.normal(40, 2, size), random.lognormal(3, 0.5, 200)) for size in (0, 38, 39, 40, 200, 1000)]
    for missing_count in (10, 11):
        pairs.append((np.append(random.normal(40, 2, 200 - missing_count), [np.nan] * missing_count), pairs[0][1]))
    pairs.append((pairs[0][1], pairs[0][1] + 3))
    page.add_script_tag(content=files("bench.reports").joinpath("static/paired.js").read_text())
    expected = [paired_interval(-18, base, other) for base, other in pairs]
    assert [bounds is not None for bounds in expected] == [False, False, True, True, True, True, True, False, False]
    for (base, other), bounds in zip(pairs, expected, strict=True):
        actual = page.evaluate("pair => pairedInterval(-18, ...pair)", [base.tolist(), other.tolist()])
        assert actual == (bounds and pytest.approx(list(bounds)))


@pytest.mark.parametrize(
    ("gain", "count", "expected"), [(100, 200, True), (0, 200, False), (-1, 200, False), (1, 38, False)]
)
def test_is_constant_gain_in_javascript_equals_python(page, gain, count, expected):
    base, other = np.zeros(count), np.full(count, float(gain))
    page.add_script_tag(content=files("bench.reports").joinpath("static/paired.js").read_text())
    assert page.evaluate("pair => isConstantGain(...pair)", [base.tolist(), other.tolist()]) == expected
    assert is_constant_gain(base, other) == expected
