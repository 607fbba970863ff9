"""The files in results/, and what the docs say of them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import bench
from bench.reports.ranking import comparable_groups
from bench.reports.runs import Run
from bench.reports.tables import Score
from leaderboard.claims import Claim, audited_gain, gain
from leaderboard.plan import RESULTS, read_plan
from leaderboard.quoting import planned_runs, up_to_date_pages


@pytest.fixture(scope="module")
def runs():
    return planned_runs()


def test_the_folder_holds_results_alone():
    for path in (path for path in RESULTS.rglob("[!.]*") if path.is_file()):
        assert bench.Result.load(path).checkpoint["sha256"]
        assert "/9j/" not in [text[:4] for text in path.read_text().split('"')]  # how a JPEG begins in base64


def test_each_result_is_what_the_plan_asks_for(runs):
    plan, teacher = read_plan(), runs["teacher"].result
    assert len(comparable_groups(runs.values())) == 1
    assert (teacher.dataset["split"], teacher.dataset["images"]) == (plan.scoring.split, plan.scoring.limit)
    for name, run in runs.items():
        recipe = (plan.entries | plan.ablations)[name]
        if name in plan.entries:
            assert len(run.cells) == 79 and all("interval" in cell for cell in run.cells.values())
            assert run.audit["images"] == plan.scoring.audit_limit
        if recipe.method:
            record, wanted = run.result.checkpoint["training"], plan.config_for(recipe)["train"]
            assert (record["teacher_sha256"], record["seed"]) == (teacher.checkpoint["sha256"], recipe.seed)
            assert record["method"] == recipe.method.rpartition("/")[2].removesuffix(".py")
            assert record["steps_done"] == record["settings"]["steps"]
            for key, text in wanted.pop("method").items():
                assert record["settings"]["method"][key] == float(text.removesuffix("/255"))
            for key, text in wanted.items():
                assert str(record["settings"][key]).lower() == text


def test_the_docs_are_up_to_date(runs):
    for path, text in up_to_date_pages(runs).items():
        assert path.read_text() == text, "run `python -m leaderboard.quoting`"


def test_the_docs_take_no_table_without_the_teacher_or_across_protocols(tmp_path, monkeypatch):
    monkeypatch.setattr("leaderboard.quoting.RESULTS", tmp_path)
    with pytest.raises(bench.BenchError, match="ENTRIES=teacher"):
        planned_runs()
    shutil.copy(RESULTS / "teacher.json", tmp_path)
    other = json.loads((RESULTS / "std.json").read_text())
    other["protocol"]["seed"] = 1
    (tmp_path / "std.json").write_text(json.dumps(other))
    with pytest.raises(bench.BenchError, match=r"std does not compare with teacher: .*another seed"):
        planned_runs()


def test_gains_agree_with_the_summaries_own_replicates(runs):
    """`gain` averages the cells' packed replicates, and the scorer stored those of each mean apart."""
    run, base = runs["std"], runs["teacher"]
    for mean, cells in base.means.items():
        one, two = (each.result.summary[mean] for each in (base, run))
        found = gain(run, base, cells)
        differences = np.subtract(two["replicates"]["AP"], one["replicates"]["AP"])
        low, high = np.percentile(differences, [2.5, 97.5], method="weibull")
        stretch = 2 * abs(differences.mean() - found.value) + 0.02
        assert found.value == pytest.approx(two["AP"] - one["AP"])
        assert low - stretch < found.interval[0] < low + 0.02 and high - 0.02 < found.interval[1] < high + stretch


def test_no_gain_is_given_across_protocols_or_audits(runs):
    teacher = runs["teacher"].result
    with pytest.raises(bench.BenchError, match="another seed"):
        gain(runs["std"], Run(replace(teacher, protocol=teacher.protocol | {"seed": 1})), ["clean"])
    with pytest.raises(bench.BenchError, match="not audited alike"):
        audited_gain(runs["std"], Run(replace(teacher, audit=teacher.audit | {"images": 20})))


@pytest.mark.parametrize(
    ("sign", "size", "interval", "verdict"),
    [
        (1, None, (0.1, 2), "held"),
        (1, None, (0, 2), "undecided"),
        (1, None, (-2, -0.1), "reversed"),
        (-1, None, (-2, -0.1), "held"),
        (-1, None, (0.1, 2), "reversed"),
        (1, (6, None), (4, 7), "held"),
        (1, (6, None), (4, 5.9), "held, but smaller"),
        (1, (1, 1), (-1, 1.2), "undecided"),
        (1, (1, 1), (-1, 0.8), "not that large"),
        (1, (1, 1), None, "undecided"),
    ],
)
def test_verdicts(sign, size, interval, verdict):
    assert Claim("a", "b", "clean", sign, size).verdict(Score(0.0, interval)).replace("*", "") == verdict
