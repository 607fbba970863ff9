"""Names that mean something to HTML, JavaScript, LaTeX, a spreadsheet or a file system stay text."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import bench
from bench.reports.site import report
from tests.reports.browser import table
from tests.reports.simulated import audited, simulated_dataset, simulated_result, trained
from tests.support.toys import SquareFinder, write_squares

NAMES = [
    "</script><img src=x onerror=alert(1)>",
    r"[a]_b & 5% $x^2$ #~ \input{z} | *c* `d` --",
    "=1+1",
    "../../outside",
    "__proto__",
    '"><b>{{ 7*7 }}</b> &amp;',
]
WORDS = " ".join(["", *NAMES])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("hostile"), simulated_dataset(NAMES, images=12, boxes=12)
    cells = ["clean", "pgd-1", "pgd-2", "pgd-4", *(f"fog-{severity}" for severity in range(1, 6))]
    for seed, name in enumerate(NAMES):
        training = trained(name, 0)
        training["curve"]["losses"][name] = training["curve"]["rate"]
        result = simulated_result(folder / "runs" / str(seed), name, data, seed, cells, training, toughness=1 + seed)
        audited(result, data, seed, 1 - seed / 8, version=1 + (seed == 1), words=WORDS, toughness=1 + seed)
    return report(folder / "runs", folder / "deep" / "site", baseline=NAMES[0]).parent


def test_in_pages(page, hostile):
    page.goto((hostile / "index.html").as_uri())
    assert sorted(page.locator(".name").all_inner_texts()) == sorted(NAMES)
    assert set(page.locator("circle title").all_text_contents()) == set(NAMES)
    expect(page.locator(".left-out")).to_contain_text(NAMES[1])
    assert NAMES[5] in page.locator(".change:visible").inner_text() and page.locator("img").count() == 0
    for name in NAMES:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
        assert list(table(page, "#classes")) == list(table(page, "#classes-by-corruption")) == sorted(NAMES)
        assert f"clean{WORDS}" in table(page, "#audit-attacks")
        assert page.locator("#audit-checks div > *").all_inner_texts()[:2] == [
            f"{each} on steps{WORDS}" for each in ("Claim", "Finding")
        ]
        assert page.locator("img, script").count() == 0
        page.go_back()
    page.get_by_role("link", name="Compare").click()
    for name in NAMES[1:]:
        page.select_option("#run", label=name)
        expect(page.locator("#verdict")).to_contain_text(f"{name} against {NAMES[0]}")
        assert sorted(table(page, "#classes")) == sorted(NAMES)
        assert (f"audited{WORDS}" in page.locator("#audit th").all_inner_texts()) == (name != NAMES[1])


def test_in_the_gallery(page, tmp_path):
    data = write_squares(tmp_path / "data", classes=(NAMES[0], NAMES[1], NAMES[5]))
    detector = SquareFinder((NAMES[0], NAMES[1], NAMES[5]))
    result = bench.run(detector, data, only="clean,pgd", name=NAMES[0] + "\udcff\n", out=tmp_path / "run")
    page.goto(shutil.copy(result.folder / "report.html", tmp_path / "alone.html").as_uri())
    assert set() < set(page.locator(".truth text").all_text_contents()) <= set(NAMES)
    assert page.locator("img, script, a").count() == 0
    assert report(result.folder, tmp_path / "site", gallery=True).is_file()


def test_in_file_names(hostile):
    assert [path.name for path in hostile.parent.iterdir()] == ["site"]
    assert len(list((hostile / "runs").iterdir())) == len(NAMES)
    assert all(re.fullmatch(r"[\w.-]+", path.name, re.ASCII) for path in hostile.rglob("*"))


def test_in_csv(hostile):
    seen = set()
    for path in hostile.rglob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            seen.update(value for row in csv.reader(file) for value in row)
    assert {*NAMES, "'=1+1"} - seen == {"=1+1"}
    assert not [value for value in seen if value.startswith(("=", "+", "@"))]


def test_in_markdown(hostile):
    for path in [
        hostile / "exports/leaderboard-1-AP.md",
        *hostile.rglob("classes.md"),
        *hostile.rglob("gain-by-class*.md"),
        *hostile.rglob("audit-*.md"),
    ]:
        html = MarkdownIt("commonmark").enable("table").render(path.read_text(encoding="utf-8"))
        document = ElementTree.fromstring(f"<body>{html}</body>")
        assert {each.tag for each in document.iter()} == {"body", "table", "thead", "tbody", "tr", "th", "td", "p"}
        names = sorted(row[0].text for row in document.find("table/tbody"))
        if path.stem in ("audit-checks", "audit-attacks"):
            assert all(name.endswith(WORDS) for name in names)
        elif path.stem != "audit-curve":
            assert names == sorted(NAMES)


def test_in_svg(hostile):
    charts = [ElementTree.parse(path) for path in hostile.rglob("*.svg")]
    tags = {each.tag.rpartition("}")[2] for chart in charts for each in chart.iter()}
    assert tags == {"svg", "g", "path", "circle", "text", "title"}
    assert {each.text for chart in charts for each in chart.iter()} >= set(NAMES)


def test_in_latex(hostile):
    text = (hostile / "exports/leaderboard-1-AP.tex").read_text(encoding="utf-8")
    escaped = r"{[}a{]}\_b \& 5\% \$x\textasciicircum{}2\$ \#\textasciitilde{} \textbackslash{}input\{z\} \textbar{}"
    assert escaped in text and r"\textless{}/script\textgreater{}" in text
    assert {len(re.findall(r"(?<!\\)&", line)) for line in text.splitlines() if r" \\" in line} == {9}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_latex_compiles(hostile, tmp_path):
    tables = "\\clearpage\n".join(path.read_text(encoding="utf-8") for path in hostile.rglob("*.tex"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}} {tables} \end{{document}}",
        encoding="utf-8",
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=True)
    assert (tmp_path / "paper.pdf").is_file()
