"""A result whose derived figures do not follow from their sources is refused."""

import copy
import json
import re
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest

import bench
from bench.scoring.replicates import pack, unpack
from leaderboard.plan import RESULTS
from tests.reports.simulated import CELLS, audited, simulated_dataset, simulated_result

METRICS = ("AP", "AP50", "AP75")


@pytest.fixture(scope="module", params=["released", "new"])
def stored(request, tmp_path_factory):
    if request.param == "released":
        return json.loads((RESULTS / "udfa.json").read_text())
    data = simulated_dataset(["bus", "car"], images=12)
    result = simulated_result(tmp_path_factory.mktemp("new") / "run", "run", data, 0)
    return json.loads(json.dumps(audited(result, data, 0, left=0.9).to_dict()))


def load_edited(stored, directory, edits):
    """`edits` maps a dotted key to a function from its old value to its new value."""
    content = copy.deepcopy(stored)
    for key, edit in edits.items():
        *parents, last = (int(part) if part.isdigit() else part for part in key.split("."))
        section = reduce(getitem, parents, content)
        section[last] = edit(section[last])
    (directory / "result.json").write_text(json.dumps(content))
    return bench.Result.load(directory)


def increase_score(score):
    return score + 0.05


def increase_packed(text):
    return pack(unpack(text) + 0.5)


def test_load_unedited_result_succeeds(stored, tmp_path):
    assert load_edited(stored, tmp_path, {}).summary == stored["summary"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "key", [*(f"summary.{name}" for name in ("clean", "adv", "mPC", "rPC", "audited")), "cells.fog-3"]
)
def test_load_edited_score_names_its_key(stored, tmp_path, key, metric):
    with pytest.raises(bench.BenchError, match=re.escape(f"is damaged ({key}.{metric} is ")):
        load_edited(stored, tmp_path, {f"{key}.{metric}": increase_score})


@pytest.mark.parametrize(
    ("key", "edit", "message"),
    [
        ("summary.adv", lambda _: None, "summary.adv.AP is null, but the mean of its cells"),
        ("summary.rPC", lambda _: None, "summary.rPC.AP is null"),
        ("summary.mPC.AP75", lambda _: None, "summary.mPC.AP75 is null"),
        ("cells.pgd-2.per_class.car.AP", increase_score, "the mean of cells.pgd-2.per_class"),
        ("cells.clean.per_class.car", lambda _: None, "cells.clean.per_class.car must be null exactly if"),
        ("cells.clean.interval.AP.0", increase_score, "cells.clean.interval.AP does not follow"),
        ("cells.clean.interval.AP", lambda _: [90, 95], "cells.clean.interval.AP does not contain"),
        ("cells.snow-1.packed_replicates", increase_packed, "cells.snow-1.interval.AP does not follow"),
        ("summary.adv.interval.AP50.1", increase_score, "summary.adv.interval.AP50 does not follow"),
        ("summary.rPC.interval.AP.0", increase_score, "summary.rPC.interval.AP does not follow"),
        ("summary.audited.interval.AP50.1", increase_score, "summary.audited.interval.AP50 does not follow"),
        ("summary.adv.replicates.AP.7", increase_score, "summary.adv.replicates.AP is not the mean"),
        ("summary.mPC.replicates.AP", lambda values: values[:100], "summary.mPC.replicates.AP is not the mean"),
        ("summary.rPC.replicates.AP.7", increase_score, "summary.rPC.replicates.AP is not 100 x mPC / clean"),
        ("summary.audited.replicates.AP.7", lambda _: 60, "summary.audited.replicates.AP is not bounded"),
        ("summary.clean.packed_class_replicates.bus", increase_packed, "summary.clean.packed_class_replicates"),
        ("audit.attacks.audited.per_class.car.AP", increase_score, "the mean of audit.attacks.audited.per_class"),
        ("audit.attacks.pgd-1.interval.AP.1", increase_score, "audit.attacks.pgd-1.interval.AP does not follow"),
        ("audit.curve.0.AP", increase_score, "but audit.attacks.clean.AP is"),
        ("audit.curve.4.AP", increase_score, "but summary.audited.AP is"),
        ("audit.curve.7", lambda point: point | {"AP": 60, "interval": dict.fromkeys(METRICS)}, "increases with eps"),
    ],
)
def test_load_edited_detail_names_the_contradiction(stored, tmp_path, key, edit, message):
    with pytest.raises(bench.BenchError, match=re.escape(message)):
        load_edited(stored, tmp_path, {key: edit})


def test_load_audited_score_of_a_weaker_attack_is_refused(stored, tmp_path):
    attacks = stored["audit"]["attacks"]
    edits = {
        "audit.lowest": lambda _: dict.fromkeys(METRICS, "clean"),
        "audit.attacks.clean": lambda attack: (
            attack | {"per_class": dict.fromkeys(stored["dataset"]["classes"], attack)}
        ),
        "summary.audited": lambda _: attacks["clean"],
    }
    with pytest.raises(bench.BenchError, match="but the minimum of audit.attacks is"):
        load_edited(stored, tmp_path, edits)


def test_load_audit_of_all_images_that_contradicts_a_cell_is_refused(tmp_path):
    data = simulated_dataset(2, images=10)
    audited(simulated_result(tmp_path / "run", "run", data, 0, CELLS[:4]), data, 1, left=0.9)
    with pytest.raises(bench.BenchError, match="but cells.clean.AP is"):
        bench.Result.load(tmp_path / "run")


def test_report_result_edited_in_memory_is_refused(stored, tmp_path):
    result = load_edited(stored, tmp_path, {})
    edited = replace(result, summary=result.summary | {"adv": result.summary["adv"] | {"AP": 60.0}})
    with pytest.raises(bench.BenchError, match=r"is invalid \(summary.adv.AP is 60, but"):
        bench.report(edited, tmp_path / "site")


def test_report_summary_key_named_after_a_cell_is_ignored(stored, tmp_path):
    extra = {"pgd-4": dict.fromkeys(METRICS, 77.7)}
    result = load_edited(stored, tmp_path, {"summary": lambda summary: summary | extra})
    site = bench.report(result, tmp_path / "site").parent
    assert f"| {stored['cells']['pgd-4']['AP']:.1f} (" in (site / "exports/leaderboard-1-AP.md").read_text()
    assert "[77.7," not in next(site.rglob("scores.js")).read_text()
