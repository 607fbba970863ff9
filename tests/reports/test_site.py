"""What `bench report` reads, writes and refuses."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bench import BenchError
from bench.cli import main
from bench.reports.frame import to_dataframe
from bench.reports.runs import Run
from bench.reports.site import report
from tests.reports.simulated import write_copies


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_50_runs_of_80_classes_build_without_torch_and_grow_linearly(tmp_path):
    runs = write_copies(tmp_path / "runs", 50)
    script = "import sys, bench; bench.report(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, runs[0].parent, tmp_path / "50"], check=True)
    assert (runs[0] / "result.json").stat().st_size < 2_000_000
    report(runs[:5], tmp_path / "5")
    few, many = (sum(map(len, listing(tmp_path / name).values())) for name in ("5", "50"))
    assert many < 10 * few


def test_every_link_leads_to_a_file_and_no_page_names_a_path(site):
    for page in site.rglob("*.html"):
        text = page.read_text(encoding="utf-8")
        links = set(re.findall(r'href="([^"#]*)', text)) - {"data:,"}
        assert links and all((page.parent / link).is_file() for link in links)
        assert str(site.parent) not in text


def test_exported_tables_hold_the_results_figures(site, field):
    mpc = field["augmented"].summary["mPC"]
    value, (low, high) = mpc["AP50"], mpc["interval"]["AP50"]
    board = pd.read_csv(site / "exports/leaderboard-1-AP50.csv", index_col=0)
    assert board.loc["augmented", ["mPC", "mPC low", "mPC high"]].tolist() == pytest.approx(
        [value, low, high], abs=1e-12
    )
    assert np.isnan(board.loc["unfinished", "mPC"]) and board.loc["udfa", "mPC sd"] > 0
    for suffix, figure in [
        ("md", f"| {value:.1f} ({low:.1f} to {high:.1f}) |"),
        ("tex", rf"${value:.1f}$\\{{\tiny $[{low:.1f}, {high:.1f}]$}}"),
    ]:
        text = (site / f"exports/leaderboard-1-AP50.{suffix}").read_text(encoding="utf-8")
        (row,) = (line for line in text.splitlines() if "augmented" in line)
        assert figure in row and "trained on corruptions" in row and re.search(r"PGD-4.{1,9}\(8/255\)", text)


def test_a_charts_dots_lie_at_the_scores(site, field):
    chart = ElementTree.parse(site / "runs" / Run(field["plain"]).slug / "pgd.svg")
    axis = next(each for each in chart.iterfind(".//{*}g") if each.get("class", "").startswith("axis y"))
    ticks = sorted((float(tick.find("{*}path").get("d").split()[1]), float(tick.find("{*}text").text)) for tick in axis)
    heights = [float(dot.get("cy")) for dot in chart.iterfind(".//{*}circle")]
    expected = [field["plain"].cells[cell]["AP"] for cell in ("clean", "pgd-1", "pgd-2", "pgd-4")]
    assert np.interp(heights, *zip(*ticks, strict=True)) == pytest.approx(expected, abs=0.01)


def test_the_dataframe_is_tidy(field):
    frame = to_dataframe(field.values()).set_index(["run", "cell", "metric"])
    row, figure = frame.loc["plain", "fog-3", "AP75"], field["plain"].cells["fog-3"]
    assert row[["kind", "corruption", "severity", "value", "low", "high"]].tolist() == [
        "weather",
        "fog",
        3,
        figure["AP75"],
        *figure["interval"]["AP75"],
    ]
    assert frame.index.is_unique and len(frame) == 3 * (5 * 82 + 8)
    assert frame.loc["augmented", "mPC", "AP"]["marks"] == "trained on corruptions"
    classes = to_dataframe(field["plain"].folder, per_class=True).query("metric == 'AP'")
    assert classes.groupby("cell")["value"].mean().to_dict() == pytest.approx(
        {cell: each["AP"] for cell, each in field["plain"].cells.items()}
    )


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["format"], 2, "has format 2"),
        (["format"], None, "no format number"),
        (["name"], 7, "name"),
        (["cells"], [], "cells"),
        (["cells", "clean", "AP"], "38.0", "cells.clean.AP"),
        (["cells", "clean", "AP"], float("nan"), "cells.clean.AP"),
        (["cells", "clean", "AP"], 380, "cells.clean.AP"),
        (["cells", "clean", "per_class", "class 00", "AP50"], -1, "class 00.AP50"),
        (["cells", "clean", "by_size", "small", "AP"], "1", "small.AP"),
        (["summary", "rPC", "AP75"], True, "summary.rPC.AP75"),
        (["cells", "fog-3"], None, "summary.mPC is given without"),
        (["cells", "fog-3", "per_class"], {}, "cells.fog-3.per_class"),
        (["cells", "fog-3", "packed_replicates"], "AAAA", "packed_replicates"),
        (["summary", "mPC", "interval", "AP"], [1], "summary.mPC.interval"),
        (["dataset", "boxes"], {}, "dataset.boxes"),
        (["protocol", "attack", "reach"], [], "protocol.attack"),
        (["checkpoint", "training", "curve", "rate"], [], "curve"),
        ([], "", "not valid JSON"),
        ([], '{"format": 1, "name": "cut sh', "not valid JSON"),
        ([], "[]", "no format number"),
        ([], '{"format": 1}', "name: Field required"),
    ],
)
def test_a_damaged_or_newer_result_is_named_in_one_line(field, tmp_path, capsys, keys, value, message):
    content = section = json.loads((field["augmented"].folder / "result.json").read_text())
    for key in keys[:-1]:
        section = section[key]
    section.update(dict.fromkeys(keys[-1:], value))
    (tmp_path / "bad.json").write_text(json.dumps(content) if keys else value)
    with pytest.raises(SystemExit) as stopped:
        main(["report", str(field["plain"].folder), str(tmp_path), "--out", str(tmp_path / "site")])
    error = capsys.readouterr().err
    assert (stopped.value.code, error.count("\n")) == (2, 1)
    assert str(tmp_path / "bad.json") in error and message in error
    assert not (tmp_path / "site").exists()


def test_other_mistakes_are_refused(field, tmp_path):
    for runs, options, message in [
        ([], {}, "at least one run"),
        (tmp_path, {}, "holds no result.json"),
        (tmp_path / "gone", {}, "Cannot read"),
        (field["plain"], {"metric": "ap50"}, "Did you mean 'AP50'"),
        (field["plain"], {"baseline": "plane"}, "Did you mean 'plain'"),
    ]:
        with pytest.raises(BenchError, match=message):
            report(runs, tmp_path / "site", **options)
    with pytest.raises(BenchError, match="Cannot write the site"):
        report(field["plain"], field["plain"].folder / "result.json")
    (tmp_path / "detections.sqlite").touch()
    with pytest.raises(BenchError, match="has no result.json yet"):
        report(tmp_path, tmp_path / "site")


def test_a_rebuild_removes_only_its_own_unedited_files(field, tmp_path):
    site, gone = tmp_path / "site", f"runs/{Run(field['unfinished']).slug}"
    report([field["plain"], field["unfinished"]], site)
    mine = {"CNAME": b"a", "exports/mine.csv": b"b", f"{gone}/notes.txt": b"c", f"{gone}/summary.tex": b"edited"}
    for name, content in mine.items():
        (site / name).write_bytes(content)
    report(field["plain"], site)
    actual, expected = listing(site), listing(report(field["plain"], tmp_path / "fresh").parent) | mine
    # The manifest also lists the edited file, so that a later build of that run recognizes it.
    listed, expected_listed = (json.loads(files.pop(".bench-site.json")) for files in (actual, expected))
    assert actual == expected and expected_listed.items() < listed.items()
    assert [name.rpartition("/")[2] for name in listed.keys() - expected_listed.keys()] == ["summary.tex"]


@pytest.mark.parametrize("obstacle", ["page", "link", "list"])
def test_a_file_that_bench_did_not_write_is_never_replaced(field, tmp_path, obstacle):
    site, outside = tmp_path / "site", tmp_path / "outside"
    site.mkdir(), outside.mkdir()
    (outside / "thesis.tex").write_text("mine")
    if obstacle == "page":
        (site / "index.html").write_text("mine")
    elif obstacle == "link":
        (site / "exports").symlink_to(outside)
    else:
        (site / ".bench-site.json").write_text('{"../outside/thesis.tex": ""}')
    before = listing(tmp_path)
    with pytest.raises(BenchError, match="Choose another --out"):
        report(field["plain"], site)
    assert listing(tmp_path) == before


def test_the_credit_is_on_every_page_as_text(field, tmp_path):
    site = report([field["plain"], field["augmented"]], tmp_path, credit="Photos by <b>A & B</b>").parent
    pages = [path.read_text() for path in site.rglob("*.html")]
    assert len(pages) == 4 and all("Photos by &lt;b&gt;A &amp; B&lt;/b&gt;" in page for page in pages)
