"""The marks that take a run out of a row of seeds, or out of a ranking."""

import copy
from dataclasses import replace

import pandas as pd
import pytest

import bench
from bench.reports.figures import marks
from bench.reports.ranking import entries_of, places
from bench.reports.runs import Run
from tests.auditing.test_audit import Rounded
from tests.reports.simulated import CELLS, audited, simulated_result
from tests.support.toys import edit_annotations, write_squares

SCHEDULE = {"settings": {"epochs": 4, "steps": 100}, "steps_done": 100}


def update_section(result, section, **keys):
    return replace(result, **{section: getattr(result, section) | keys})


def update_training(result, **keys):
    return update_section(result, "checkpoint", training=result.checkpoint["training"] | keys)


@pytest.fixture
def seeds(field):
    return [update_training(field[f"udfa-seed{seed}"], **SCHEDULE) for seed in (0, 1)]


@pytest.mark.parametrize("progress", [{"unfinished": {"step": 0, "steps": 100}}, {"steps_done": 0}])
@pytest.mark.parametrize("seed", [0, 2])
def test_leaderboard_unfinished_checkpoint_has_its_own_marked_row(field, seeds, tmp_path, progress, seed):
    state = update_section(field["plain"], "checkpoint", training=seeds[0].checkpoint["training"])
    state = replace(update_training(state, seed=seed, **progress), name="state")
    site = bench.report([state, *seeds], tmp_path).parent
    rows = pd.read_csv(site / "exports/leaderboard-1-AP.csv", index_col=0)
    assert rows["adv"].to_dict() == pytest.approx(
        {"state": state.summary["adv"]["AP"], "udfa": sum(each.summary["adv"]["AP"] for each in seeds) / 2}
    )
    assert rows["notes"].str.contains("unfinished training").to_dict() == {"state": True, "udfa": False}
    assert "saved at step 0 of 100" in (site / "runs" / Run(state).slug / "index.html").read_text(encoding="utf-8")
    assert "~ unfinished training" in (site / "exports/pareto-1-adv-AP.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda result: update_training(result, seed=0), id="same seed"),
        pytest.param(lambda result: update_training(result, settings={"epochs": 8, "steps": 100}), id="epochs"),
        pytest.param(lambda result: update_training(result, data={"images": 4}), id="images"),
        pytest.param(lambda result: update_section(result, "checkpoint", config_sha256="1"), id="model config"),
        pytest.param(lambda result: update_section(result, "checkpoint", classes=["b", "a"]), id="model classes"),
        pytest.param(lambda result: update_section(result, "dataset", class_map={"a": "b"}), id="class_map"),
        pytest.param(lambda result: update_section(result, "dataset", training_overlap=1), id="overlap"),
    ],
)
def test_entries_of_runs_that_differ_beyond_the_seed_are_separate(seeds, change):
    assert len(entries_of(map(Run, seeds))) == 1
    assert len(entries_of([Run(seeds[0]), Run(change(seeds[1]))])) == 2


def test_entries_of_one_checkpoint_scored_twice_average_it_once(seeds):
    runs = [Run(seeds[0]), Run(seeds[1]), Run(seeds[1], "copy")]
    assert [entry.runs for entry in entries_of(runs)] == [runs[:2], runs[2:]]


def test_leaderboard_training_overlap_is_marked_and_not_ranked(data, tmp_path):
    results = []
    for name, skill in {"leaked": 3, "first": 1.2, "second": 0.8}.items():
        result = simulated_result(tmp_path / name, name, data, 0, CELLS[:4], skill=skill)
        results.append(audited(result, data, 0, left=0.9, skill=skill))
    results[0] = update_section(results[0], "dataset", training_overlap=5)
    entries = entries_of(map(Run, results))
    for key in ("clean", "pgd-1", "adv", "audited"):
        assert [entry.label for entry in places(entries, key, "AP")] == ["first", "second"]
    site = bench.report(results, tmp_path / "site", baseline="first").parent
    rows = pd.read_csv(site / "exports/leaderboard-1-AP.csv", index_col=0)
    assert rows["clean"].idxmax() == "leaked" and rows["rank"].dropna().to_dict() == {"first": 1, "second": 2}
    assert rows.loc["leaked", "notes"] == "trained on test images; partial"
    leaderboard = (site / "index.html").read_text(encoding="utf-8")
    assert "not ranked, as it was trained on test images" in leaderboard and "of the 2 audited entries" in leaderboard
    assert "leaked" not in (site / "exports/audit-curves-1-AP.svg").read_text(encoding="utf-8")
    for name in ("index.html", "scores.js", "gain-by-condition.md"):
        assert "trained on 5 of these 24 images" in (site / "runs" / Run(results[0]).slug / name).read_text("utf-8")


@pytest.mark.parametrize(
    ("recorded", "box_count", "failed_count", "expected"),
    [
        ({"images_with_objects": 2}, 500, 2, True),
        ({"images_with_objects": 39}, 500, 2, True),
        ({"images_with_objects": 40}, 500, 2, False),
        ({}, 6, 2, True),
        ({}, 500, 2, False),
        ({}, 500, 3, True),
    ],
)
def test_marks_share_without_gradient_is_over_images_with_objects(field, recorded, box_count, failed_count, expected):
    result = copy.deepcopy(field["plain"])
    result.dataset.pop("images_with_objects", None)
    result.dataset.update(recorded, images=42, boxes={"a": box_count})
    result.cells["pgd-2"]["images_without_gradient"] = failed_count
    assert ("masked gradients" in marks(result)) == expected and "gradient failed" in marks(result)


def test_run_with_zero_gradients_on_2_of_42_images_is_marked_and_not_ranked(tmp_path):
    data = write_squares(tmp_path / "data", images=42)
    edit_annotations(data, lambda content: content.update(annotations=content["annotations"][:6]))
    result = bench.run(Rounded(), data, only="clean,pgd", out=tmp_path / "run", quiet=True)
    assert "masked gradients" in marks(result)
    assert "on 2 of 2 images with objects" in marks(result)["gradient failed"]
    assert not places(entries_of([Run(result)]), "adv", "AP")


def test_report_run_without_a_protocol_change_is_marked_and_kept_apart(field, tmp_path):
    outdated = replace(update_section(field["plain twin"], "checkpoint", framework="ultralytics"), name="outdated")
    current = update_section(field["augmented"], "checkpoint", framework="ultralytics")
    current = update_section(current, "protocol", version=2, changes=["ultralytics-validation"])
    results = [outdated, field["plain"], current]
    assert dict(bench.to_dataframe(results)[["run", "group"]].to_numpy()) == {"plain": 1, "augmented": 1, "outdated": 2}
    site = bench.report(results, tmp_path).parent
    pages = [(site / "runs" / Run(result).slug / "index.html").read_text(encoding="utf-8") for result in results]
    assert ["(ultralytics-validation). It must be run again" in page for page in pages] == [True, False, False]
