"""Groups, seeds, ties and paired intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bench.reports.ranking import (
    comparable_groups,
    entries_of,
    is_significantly_higher,
    pareto_front,
    places,
    what_differs,
)
from bench.reports.runs import Estimate, Run, load_runs
from bench.reports.site import report
from bench.scoring.intervals import resampling_weights
from tests.reports.simulated import simulated_dataset, simulated_detections, simulated_result, trained
from tests.scoring.cases import reference, resampled


def changed(result, section, **keys):
    return Run(replace(result, **{section: getattr(result, section) | keys}))


def test_only_comparable_runs_share_a_group(field):
    plain = field["plain"]
    for section, keys, phrase in [
        ("dataset", {"images_sha256": "1"}, "other images"),
        ("dataset", {"annotations_sha256": "1"}, "other annotations"),
        ("dataset", {"classes": plain.dataset["classes"][1:]}, "other classes"),
        ("protocol", {"seed": 3}, "another seed (3 here, 0 there)"),
        (
            "protocol",
            {"attack": plain.protocol["attack"] | {"eps": 4}},
            "other attack settings (eps: 4 here, 8.0 there)",
        ),
        ("protocol", {"tiling": "on"}, "another tiling"),
    ]:
        other = changed(plain, section, **keys)
        assert what_differs(Run(plain), other) == [phrase]
        assert len(comparable_groups([Run(plain), other])) == 2
    alike = [
        changed(plain, "checkpoint", input="640x640"),
        changed(plain, "dataset", name="copy", class_map={"a": "b"}),
    ]
    assert len(comparable_groups([Run(plain), *alike])) == 1


def test_seeds_merge_but_not_twice_nor_with_a_partial_run(field):
    first, second = Run(field["udfa-seed0"]), Run(field["udfa-seed1"])
    again, partial = (
        Run(field["udfa-seed1"], "again"),
        changed(field["unfinished"], "checkpoint", training=trained("udfa", 2)),
    )
    entries = entries_of([second, again, first, partial, Run(field["augmented"])])
    assert [entry.runs for entry in entries[:3]] == [[first, second], [again], [partial]]
    assert [entry.label for entry in entries] == ["udfa", "again", "unfinished", "augmented"]
    namesakes = entries_of([first, second, Run(field["plain"], "udfa")])
    assert [entry.label for entry in namesakes] == ["udfa-seed0 + udfa-seed1", "udfa"]


def test_a_lucky_seed_wins_no_rank(field, data, tmp_path):
    def run(name, skill, training=None):
        return Run(simulated_result(tmp_path / name, name, data, 0, ["clean"], training, skill=skill))

    rival, lucky, unlucky = run("rival", 1), run("a-1", 3, trained("a", 1)), run("a-2", 0.9, trained("a", 2))
    assert [place.tied_with for place in places(entries_of([rival, lucky]), "clean", "AP").values()] == [[], []]
    ranked = places(entries_of([rival, lucky, unlucky]), "clean", "AP")
    assert {entry.label: tuple(place) for entry, place in ranked.items()} == {"a": (1, [2]), "rival": (2, [1])}


def test_pairing_tells_apart_runs_whose_own_intervals_overlap(data, tmp_path):
    runs = [Run(simulated_result(tmp_path / str(n), str(n), data, 0, ["clean"], skill=1 + n / 10)) for n in (0, 1)]
    worse, better = (run.estimate("clean", "AP") for run in runs)
    assert better.interval[0] < worse.value < better.value
    assert not any(place.tied_with for place in places(entries_of(runs), "clean", "AP").values())


def test_a_few_images_separate_nothing(tmp_path):
    data = simulated_dataset(2, images=1)
    runs = [Run(simulated_result(tmp_path / str(n), str(n), data, 0, ["clean"], skill=n)) for n in (0.5, 3)]
    assert all(place.tied_with for place in places(entries_of(runs), "clean", "AP").values())


def test_the_pareto_front():
    assert pareto_front([(3, 1), (1, 3), (2, 2), (1, 1), (2, 1), (2, 2), (0, 3)]) == [1, 2, 5, 0]


def test_runs_that_share_a_name_are_numbered_and_a_run_given_twice_counts_once(field, tmp_path):
    twin = replace(field["plain twin"], name="plain")
    runs = load_runs([field["plain"].folder, field["plain"].folder / "result.json", field["plain"], twin])
    assert [run.label for run in runs] == ["plain", "plain (2)"] and runs[0].slug != runs[1].slug


def test_exported_gains_equal_pycocotools_on_each_resample(tmp_path, monkeypatch):
    from tests.reports import simulated

    monkeypatch.setattr(simulated, "SETTINGS", simulated.SETTINGS.model_copy(update={"replicates": 40}))
    data, cells = simulated_dataset(2, images=10, boxes=4), ["pgd-1", "pgd-2", "pgd-4"]
    weightings, scores = [np.ones(10, int), *resampling_weights(data, 40)], []
    for seed in (1, 2):
        simulated_result(tmp_path / "runs" / str(seed), f"n{seed}", data, seed, cells, toughness=2 * seed)
        found = [simulated_detections(data, cell, seed, toughness=2 * seed) for cell in cells]
        scores.append([[reference(*resampled(data, each, weights))[:, 0] for weights in weightings] for each in found])
    gains = np.subtract(scores[1], scores[0])  # cells x weightings x classes
    site = report(tmp_path / "runs", tmp_path / "site", baseline="n1").parent
    for name, row, (gain, *resamples) in [
        ("condition", "adv", gains.mean(axis=(0, 2))),
        ("condition", "PGD-2 (4/255)", gains[1].mean(axis=1)),
        ("class-adv", "class 01", gains[:, :, 1].mean(axis=0)),
    ]:
        ends = np.percentile(resamples, [2.5, 97.5], method="weibull")
        ends = [*ends, *(ends - 2 * (np.mean(resamples) - gain))]
        exported = pd.read_csv(next(site.rglob(f"gain-by-{name}.csv")), index_col=0).loc[row]
        assert exported["gain"] == pytest.approx(gain, abs=1e-6)
        assert [exported["gain low"], exported["gain high"]] == pytest.approx([min(ends), max(ends)], abs=0.006)


@pytest.mark.parametrize(("higher", "image_count", "expected"), [(100, 10, True), (100, 9, False), (0, 50, False)])
def test_is_significantly_higher_with_a_constant_gap_needs_enough_images(higher, image_count, expected):
    estimates = [Estimate(value, np.full(200, float(value))) for value in (higher, 0)]
    assert is_significantly_higher(*estimates, image_count) == expected
