"""The mark on runs that were trained for longer than the rest."""

from dataclasses import replace

import pytest

import bench
from bench.reports.budgets import LARGER_BUDGET, marks_within
from bench.reports.runs import Run
from tests.reports.simulated import trained


@pytest.fixture
def student(field, tmp_path):
    def make(name, epochs, images=100, teacher="a" * 64, recipe=None, seed=0):
        record = trained(recipe or name, seed) | {"teacher_sha256": teacher, "settings": {"epochs": epochs}}
        record["data"]["images"] = images
        checkpoint = field["plain"].checkpoint | {"training": record}
        return replace(field["plain"], name=name, checkpoint=checkpoint, folder=tmp_path / name)

    return make


def marked(*results):
    return [run.label for run, marks in marks_within(list(map(Run, results))).items() if LARGER_BUDGET in marks]


def test_the_usual_budget_is_the_commonest_and_then_the_smallest(student, field):
    short, usual, twin, long = student("short", 1), student("usual", 4), student("twin", 4), student("long", 24)
    assert marked(short, usual, twin, long, field["plain"]) == ["long"]
    assert marked(long, usual) == ["long"]
    assert marked(long) == marked(field["plain"]) == []
    assert marked(usual, student("more data", 4, images=300)) == ["more data"]


def test_seeds_count_once_and_teachers_not_at_all(student):
    seeds = [student(f"long-{seed}", 24, recipe="long", seed=seed) for seed in range(3)]
    assert marked(student("a", 4), student("b", 4), *seeds) == ["long-0", "long-1", "long-2"]
    assert marked(student("teacher", 36, teacher=None), student("a", 4)) == []


def test_a_chart_explains_both_of_its_signs_in_full(student, tmp_path):
    long = student("long", 24)
    long.checkpoint["training"]["corrupted_augmentation"] = True
    site = bench.report([student("usual", 4), long], tmp_path / "site").parent
    chart, signs = (site / "exports/pareto-1-mPC-AP.svg").read_text(), f"* trained on corruptions, + {LARGER_BUDGET}"
    assert f">{signs}<" in chart and f'aria-label="Clean against corrupted ({signs})"' in chart


def test_the_mark_goes_wherever_the_score_does(student, tmp_path):
    results = [student("usual", 4), student("long", 24)]
    site = bench.report(results, tmp_path / "site", baseline="usual").parent
    sentence = "trained for 24 epochs on 100 images, 6 times the usual budget"
    (own,) = (site / "runs").glob("long-*")
    for path in (site / "index.html", own / "scores.js", own / "gain-by-condition.md"):
        assert sentence in path.read_text()
    assert "<small>24 epochs · GFL" in (site / "index.html").read_text()
    assert f"+ {LARGER_BUDGET}" in (site / "exports/pareto-1-adv-AP.svg").read_text()
    assert (site / "exports/leaderboard-1-AP.md").read_text().count(LARGER_BUDGET) == 1
    assert dict(bench.to_dataframe(results)[["run", "marks"]].to_numpy()) == {"usual": "", "long": LARGER_BUDGET}
