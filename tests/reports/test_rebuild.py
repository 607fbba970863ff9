"""A rebuild of the site keeps the files that the user has edited."""

import pytest

import bench
from bench.reports import writing
from bench.reports.runs import Run
from bench.reports.writing import write_site


def test_report_with_edited_files_keeps_and_names_them(field, tmp_path, capsys):
    bench.report(field["unfinished"], tmp_path)
    names = ["exports/leaderboard-1-AP.tex", "compare.html", f"runs/{Run(field['unfinished']).slug}/pgd.svg"]
    for name in names:
        (tmp_path / name).write_text("edited")
    for _ in range(2):
        bench.report([field["unfinished"], field["plain"]], tmp_path)
        error = capsys.readouterr().err
        assert error.count("\n") == len(names)
        assert all((tmp_path / name).read_text() == "edited" and f"Kept {tmp_path / name}," in error for name in names)
    assert "plain" in (tmp_path / "exports/leaderboard-1-AP.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("undo", [lambda path: path.unlink(), lambda path: path.write_text("first")])
def test_write_site_after_an_edit_is_undone_updates_the_file(tmp_path, undo):
    path = tmp_path / "table.tex"
    write_site(tmp_path, {path.name: "first"})
    path.write_text("edited")
    assert write_site(tmp_path, {path.name: "second"}) == [path]
    undo(path)
    assert write_site(tmp_path, {path.name: "third"}) == [] and path.read_text() == "third"


def test_write_site_after_an_interrupted_build_updates_every_file(tmp_path, monkeypatch):
    names, replacing = ["a.tex", "b.tex", "c.tex"], writing.replacing
    write_site(tmp_path, dict.fromkeys(names, "first"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writing, "replacing", lambda path: 1 / 0 if path.name == "b.tex" else replacing(path))
        write_site(tmp_path, dict.fromkeys(names, "second"))
    assert [(tmp_path / name).read_text() for name in names] == ["second", "first", "first"]
    assert write_site(tmp_path, dict.fromkeys(names, "third")) == []
    assert {(tmp_path / name).read_text() for name in names} == {"third"}


def test_write_site_with_an_edited_file_that_one_build_omits_still_keeps_it(tmp_path):
    path = tmp_path / "gain.csv"
    write_site(tmp_path, {path.name: "first"})
    path.write_text("edited")
    write_site(tmp_path, {})
    assert write_site(tmp_path, {path.name: "second"}) == [path] and path.read_text() == "edited"
