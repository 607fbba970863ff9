"""Audits in rankings, pages and exports."""

import html
import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import bench
from bench.reports.audit_ranking import ranking_change, why_left_out
from bench.reports.figures import caveats, headline, marks
from bench.reports.ranking import entries_of, places, usual_audit
from bench.reports.runs import Run
from tests.reports.browser import table
from tests.reports.simulated import CELLS, audited, simulated_dataset, simulated_detections, simulated_result, trained
from tests.reports.test_browser import cell_text, names, shown
from tests.scoring.cases import reference, resampled
from tests.support.toys import SquareFinder

DATA = simulated_dataset(3, images=40)
LABEL = "audited (8/255, 20 of 40 images)"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    plans = {
        "sturdy": (3, {"left": 2.8, "images": 20}),
        "brittle": (9, {"left": 1.2, "images": 20}),
        "weak": (1, {"left": 0.5, "images": 20}),
        "rounded": (60, {"left": 50, "images": 20, "masked": True}),
        "whole": (6, {"left": 5}),
        "bare": (1.6, None),
    }
    found = {}
    for name, (toughness, audit) in plans.items():
        result = simulated_result(folder / name, name, DATA, 0, CELLS[:4], toughness=toughness)
        found[name] = audited(result, DATA, 0, toughness=toughness, **audit) if audit else result
    return found


@pytest.fixture(scope="module")
def site(tmp_path_factory, runs):
    return bench.report(runs["bare"].folder.parent, tmp_path_factory.mktemp("site"), baseline="sturdy").parent


def entries(*results):
    return entries_of(map(Run, results))


def ranked(entries, key):
    return [entry.label for entry in places(entries, key, "AP")]


def with_audit(result, **keys):
    return replace(result, audit=result.audit | keys)


def adv_on_sample(result, metric="AP"):
    return np.mean([result.audit["attacks"][cell][metric] for cell in CELLS[1:4]])


def test_the_headline_names_a_sample_and_marks_masked_gradients(runs):
    assert headline(runs["sturdy"])[LABEL] is runs["sturdy"].summary["audited"]
    assert list(headline(runs["whole"]))[-2:] == ["adv (mean of PGD)", "audited (8/255)"]
    assert not [label for label in headline(runs["bare"]) if "audited" in label]
    assert [name for name in runs if "masked gradients" in marks(runs[name])] == ["rounded"]
    assert f"{runs['weak'].audit['attacks']['pgd-4']['AP']:.1f} for PGD-4 (8/255)." in caveats(runs["weak"])[-1]
    assert "scores under attack are no evidence" in caveats(runs["rounded"])[0]
    assert [name for name in runs if "audited score is on a sample" not in str(caveats(runs[name]))] == [
        "whole",
        "bare",
    ]


@pytest.mark.parametrize("keys", [{"version": 2}, {"eps": 4.0}, {"images": 21}])
def test_only_audits_on_equal_terms_share_a_ranking(runs, keys):
    field = entries(with_audit(runs["sturdy"], **keys), runs["brittle"], runs["weak"])
    assert ranked(field, "audited") == ["brittle", "weak"] and ranked(field, "adv") == ["brittle", "sturdy", "weak"]
    assert [bool(why_left_out(entry, usual_audit(field))) for entry in field] == [True, False, False]
    assert "none of the 2 audited entries passes another" in ranking_change(field, "AP").verdict


def test_seeds_merge_their_audits_only_if_all_are_alike(runs):
    def seeds(*results):
        (entry,) = entries(*(replace(each, checkpoint={"training": trained("a", n)}) for n, each in enumerate(results)))
        assert ("adv", "AP") in entry.figures
        return entry

    values = [runs[name].summary["audited"]["AP"] for name in ("sturdy", "rounded")]
    alike = seeds(runs["sturdy"], runs["rounded"])
    assert (alike.figures["audited", "AP"].value, alike.spreads["audited", "AP"]) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )
    assert ranked([alike], "adv") == ranked([alike], "audited") == []
    for other, reason in [("whole", "audits of its seeds differ"), ("bare", "only 1 of its 2 seeds")]:
        entry = seeds(runs["sturdy"], runs[other])
        assert ("audited", "AP") not in entry.figures and reason in why_left_out(entry, usual_audit([entry]))


def test_a_swap_is_judged_on_the_audits_images_alone(runs):
    sturdy, brittle = runs["sturdy"], runs["brittle"]
    (swap,) = ranking_change(entries(sturdy, brittle, runs["weak"]), "AP50").swaps
    assert swap == (
        f"sturdy passes brittle: {adv_on_sample(sturdy, 'AP50'):.1f} against "
        f"{adv_on_sample(brittle, 'AP50'):.1f} by adv, but "
        f"{sturdy.summary['audited']['AP50']:.1f} against {brittle.summary['audited']['AP50']:.1f} audited. "
        "Both gaps are beyond their paired intervals."
    )
    unlucky = with_audit(brittle, attacks=runs["weak"].audit["attacks"])
    verdict, swaps = ranking_change(entries(sturdy, unlucky), "AP")
    assert not swaps and "keeps the order" in verdict and "adv column orders them otherwise" in verdict
    assert "1 of them shows masked gradients" in ranking_change(entries(sturdy, runs["rounded"]), "AP").verdict


def test_a_narrow_swap_and_a_tiny_audit_decide_nothing(runs):
    figure = runs["sturdy"].summary["audited"]
    close = figure | {
        "AP": figure["AP"] - 0.01,
        "replicates": {key: each[::-1] for key, each in figure["replicates"].items()},
    }
    field = entries(runs["sturdy"], replace(runs["brittle"], summary=runs["brittle"].summary | {"audited": close}))
    assert ranking_change(field, "AP").swaps[0].endswith("so the audit leaves them tied.")
    assert [place.tied_with for place in places(field, "audited", "AP").values()] == [[2], [1]]
    tiny = entries(*(with_audit(runs[name], images=9) for name in ("sturdy", "brittle")))
    assert "On 9 images there is no paired interval" in ranking_change(tiny, "AP").swaps[0]
    assert [[bool(each.tied_with) for each in places(tiny, key, "AP").values()] for key in ("audited", "adv")] == [
        [True, True],
        [False, False],
    ]


def test_entries_that_the_audit_wipes_out_pass_no_other(runs):
    def left(name, score):
        summary = runs[name].summary
        return replace(runs[name], summary=summary | {"audited": summary["audited"] | {"AP": score}})

    verdict, swaps = ranking_change(entries(left("weak", 0.04), left("brittle", 0.001)), "AP")
    assert not swaps and verdict == "The audit leaves 0.0 AP of all 2 audited entries, so it has no order."
    (swap,) = ranking_change(entries(left("weak", 0.04), left("sturdy", 0.3), left("brittle", 0)), "AP").swaps
    assert swap.startswith("sturdy passes brittle")
    verdict, swaps = ranking_change(entries(left("weak", 0.04), left("sturdy", 0), left("brittle", 0.3)), "AP")
    assert not swaps and "The audit leaves 0.0 AP of 2 of them, and so does not order those." in verdict


def test_the_leaderboard(page, site, runs):
    page.goto((site / "index.html").as_uri())
    assert names(page) == ["brittle", "whole", "sturdy", "bare", "weak", "rounded"]
    assert all(runs["rounded"].summary[key]["AP"] > runs["whole"].summary[key]["AP"] for key in ("adv", "audited"))
    expect(page.locator(".change:visible")).to_contain_text("The audit changes the ranking")
    expect(page.locator(".left-out")).to_contain_text("rounded: not ranked by PGD, adv or audited")
    expect(page.locator(".left-out")).to_contain_text("whole: its audit (version 1, 8/255, 40 images) is not ranked")
    page.get_by_role("button", name="audited 8/255 20 of 40 images").click()
    assert names(page)[:3] == ["sturdy", "brittle", "weak"]
    assert page.locator(".rank b").all_inner_texts() == ["1", "2", "3", "-", "-", "-"]
    page.locator(".switch").get_by_text("AP50", exact=True).click()
    expect(page.locator(".change:visible")).to_contain_text("by adv AP50 on the audit's 20 of 40 images")
    for name, tail in [("sturdy", ""), ("rounded", ""), ("whole", " other terms")]:
        assert cell_text(page, name, "audited") == shown(runs[name].summary["audited"], "AP50") + tail
    assert cell_text(page, "bare", "audited") == "-"
    pareto, curves = page.locator("svg:visible").all()
    assert pareto.locator('circle[fill-opacity="0"]', has_text="rounded*").count() == 1
    assert curves.locator(".legend").all_text_contents() == ["sturdy", "brittle", "weak", "rounded*"]


def test_a_runs_page(page, site, runs):
    def visit(name):
        page.goto((site / "runs" / Run(runs[name]).slug / "index.html").as_uri())
        return runs[name].audit

    page.set_viewport_size({"width": 360, "height": 740})
    audit = visit("rounded")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".verdict").all_inner_texts() == [check["verdict"] for check in audit["checks"].values()]
    assert table(page, "#summary")[LABEL]["AP75"] == shown(runs["rounded"].summary["audited"], "AP75")
    attacks = table(page, "#audit-attacks")
    assert [row["AP"] for row in attacks.values()] == [shown(each, "AP") for each in audit["attacks"].values()]
    assert (attacks["audit-total"]["gradients"], attacks["audit-total"]["worst on"]) == ("18", "20")
    expect(page.locator(".chosen th")).to_have_text(audit["lowest"]["AP"])
    expect(page.locator("#findings")).to_contain_text(f"where adv is {adv_on_sample(runs['rounded']):.1f}")
    assert list(table(page, "#audit-classes")["class 00"]) == ["class", "AP", "AP50", "AP75"]
    per_class = visit("whole")["attacks"]["audited"]["per_class"]
    assert {name: (row["clean"], row["audited"]) for name, row in table(page, "#audit-classes").items()} == {
        name: (f"{runs['whole'].cells['clean']['per_class'][name]['AP']:.1f}", f"{each['AP']:.1f}")
        for name, each in per_class.items()
    }
    visit("bare")
    expect(page.locator("#no-audit")).to_contain_text("bench audit")


def test_the_curve_its_band_and_its_radius_lie_at_their_figures(site, runs):
    chart = ElementTree.parse(site / "runs" / Run(runs["sturdy"]).slug / "audit-curve.svg")

    def value_at(name, coordinate, pixels):
        axis = next(each for each in chart.iterfind(".//{*}g") if each.get("class", "").startswith(f"axis {name}"))
        guides = [
            (tick.find("{*}path").get("d")[1:].split(), tick.find("{*}text").text) for tick in axis.iterfind("{*}g")
        ]
        ticks = sorted((float(path[coordinate]), float(text)) for path, text in guides)
        return np.interp(np.array(pixels, float), *zip(*ticks, strict=True)).tolist()

    curve, dots = runs["sturdy"].audit["curve"], chart.findall(".//{*}circle")
    assert value_at("x", 0, [dot.get("cx") for dot in dots]) == pytest.approx([each["eps"] for each in curve], abs=0.02)
    assert value_at("y", 1, [dot.get("cy") for dot in dots]) == pytest.approx([each["AP"] for each in curve], abs=0.01)
    band, rule = (
        chart.find(f".//{{*}}path[@{mark}]").get("d")[1:].split() for mark in ("fill-opacity", "stroke='currentColor'")
    )
    low, high = zip(*(each["interval"]["AP"] for each in curve), strict=True)
    assert value_at("y", 1, band[1::2]) == pytest.approx([*low, *high[::-1]], abs=0.01)
    assert value_at("x", 0, rule[::2]) == pytest.approx([8, 8], abs=0.01)


def test_audited_gains_are_paired_on_the_audits_images(page, site, runs):
    sample = DATA.limited(20, 0)
    rows = [index for index, each in enumerate(DATA.samples) if each.name in {one.name for one in sample.samples}]
    scores = []
    for toughness in (3, 9):
        found = simulated_detections(DATA, "pgd-2", 0, toughness=toughness)
        scores.append(reference(*resampled(sample, [found[index] for index in rows], np.ones(20, int)))[:, 0].mean())
    folder = site / "runs" / Run(runs["brittle"]).slug
    attacks, overall = (pd.read_csv(folder / f"gain-by-{name}.csv", index_col=0) for name in ("audit", "condition"))
    assert attacks.loc["pgd-2", ["baseline", "run"]].tolist() == pytest.approx(scores, abs=1e-6)
    assert LABEL in (folder / "gain-by-condition.svg").read_text(encoding="utf-8")
    assert overall.loc[LABEL, "gain high"] < 0 < overall.loc["adv", "gain low"]

    page.goto(f"{(site / 'compare.html').as_uri()}#run={folder.name}")
    expect(page.locator("#verdict")).to_contain_text("worse on audited")
    expect(page.locator("#audit-images")).to_contain_text("20 of 40 images")
    for section, exported in [("#audit", attacks), ("#overall", overall)]:
        seen = table(page, section)
        assert list(seen) == list(exported.index)
        for label, row in seen.items():
            numbers = re.findall(r"-?[\d.]+", f"{row['gain']} {row['95% interval']}".replace("\N{MINUS SIGN}", "-"))
            assert list(map(float, numbers)) == pytest.approx(exported.loc[label].dropna().tolist()[2:], abs=0.0501)
    for name, reason in [("whole", "version 1, 8/255, 40 images"), ("bare", "bare has no audit")]:
        page.select_option("#run", label=name)
        expect(page.locator("#caveats")).to_contain_text(reason)
        expect(page.locator("#audit")).to_be_hidden()
        assert "audited" not in page.inner_text("#overall")
        other = site / "runs" / Run(runs[name]).slug
        assert "audited" not in (other / "gain-by-condition.csv").read_text() and not list(other.glob("gain-by-audit*"))


def test_exports_and_the_dataframe(site, runs):
    figure = runs["sturdy"].summary["audited"]
    board = pd.read_csv(site / "exports/leaderboard-1-AP.csv", index_col=0)
    assert board.loc["sturdy", [LABEL, f"{LABEL} low", f"{LABEL} high"]].tolist() == pytest.approx(
        [figure["AP"], *figure["interval"]["AP"]]
    )
    assert board.loc[["whole", "bare"], LABEL].isna().all() and "on other terms" in board.loc["whole", "notes"]
    assert np.isnan(board.loc["rounded", "rank"]) and "masked gradients" in board.loc["rounded", "notes"]
    for suffix in ("md", "tex"):
        text = (site / f"exports/leaderboard-1-AP.{suffix}").read_text(encoding="utf-8")
        assert all(part in text for part in (f"{figure['AP']:.1f}", "sturdy passes brittle", "is on a sample"))

    frame = bench.to_dataframe(runs.values()).set_index(["run", "cell", "metric"]).sort_index()
    assert frame.index.is_unique and set(frame.loc["bare", "audit"]) == {""}
    terms = "version 1, 8/255, 20 images"
    assert frame.loc["sturdy", "audited", "AP"][["value", "audit"]].tolist() == [figure["AP"], terms]
    assert frame.loc["sturdy", "audit/pgd-4", "AP"]["value"] == runs["sturdy"].audit["attacks"]["pgd-4"]["AP"]
    assert frame.loc["sturdy", "curve/2", "AP"]["value"] == runs["sturdy"].audit["curve"][2]["AP"]
    assert frame["boxes"].xs(("audited", "AP"), level=[1, 2]).dropna().to_dict() == {"whole": 240}
    classes = bench.to_dataframe(runs["sturdy"], per_class=True).query("kind == 'audit' and metric == 'AP'")
    assert classes["value"].mean() == pytest.approx(runs["sturdy"].audit["attacks"]["audited"]["AP"])


def test_the_pages_command_repeats_an_audit(squares, tmp_path):
    first = bench.audit(SquareFinder(), squares, only="fog-1", audit_limit=2, out=tmp_path / "a")
    text = (first.folder / "report.html").read_text("utf-8")
    settings, command = map(html.unescape, re.findall("<pre .*?>(.*?)</pre>", text, re.S))
    (tmp_path / "repeat.yaml").write_text(settings)
    _, verb, *words = shlex.split(command)
    flags = dict(zip(words[::2], words[1::2], strict=True))
    options = {"only": flags["--only"], "audit_limit": int(flags["--audit-limit"]), "config": tmp_path / "repeat.yaml"}
    assert getattr(bench, verb)(SquareFinder(), squares, out=tmp_path / "b", **options).to_dict() == first.to_dict()
    assert all(check["claim"] in text for check in first.audit["checks"].values())
