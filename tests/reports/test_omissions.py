"""`bench report` names every run that it cannot include."""

import shutil
from dataclasses import replace
from itertools import count

import pytest

import bench
from bench.cli import main
from bench.evaluation.journal import shard_name
from bench.files import file_sha256
from tests.reports.simulated import simulated_dataset, simulated_result
from tests.support.toys import SquareFinder


@pytest.fixture
def runs_directory(field, tmp_path):
    shutil.copytree(field["unfinished"].folder, tmp_path / "runs/finished")
    return tmp_path / "runs"


def run_report(capsys, output_directory, *arguments):
    """The exit code and standard error of `bench report`."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stopped:
        main(["report", *map(str, arguments), "--out", str(output_directory)])
    return stopped.value.code or 0, capsys.readouterr().err


def interrupt_after_first_image(monkeypatch, command, *arguments, **options):
    from bench.evaluation.journal import Journal

    add, calls = Journal.add, count()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Journal, "add", lambda *given, **notes: 1 / 0 if next(calls) else add(*given, **notes))
        command(*arguments, quiet=True, **options)


def test_report_with_unfinished_jobs_names_each_and_exits_2(runs_directory, tmp_path, capsys):
    files = ["a/detections.sqlite", "nested/b/detections.sqlite", f"c/{shard_name('x', 1)}", "d/state.pth", "e/.lock"]
    for name in files:
        (runs_directory / name).parent.mkdir(parents=True)
        (runs_directory / name).touch()
    exit_code, error = run_report(capsys, tmp_path / "site", runs_directory)
    assert (exit_code, error.count("\n")) == (2, 1) and not (tmp_path / "site").exists()
    assert all(f"in {(runs_directory / name).parent} has" in error for name in files)
    with pytest.raises(bench.BenchError, match="has no result.json yet"):
        bench.to_dataframe(runs_directory)


@pytest.mark.parametrize("extension", ["cells", "audit", "audited images", "transfer"])
def test_report_with_interrupted_extension_exits_2_until_finished(squares, tmp_path, capsys, monkeypatch, extension):
    directory = tmp_path / "runs/run"
    command, first_options, options = {
        "cells": (bench.run, None, {"only": "fog-1"}),
        "audit": (bench.audit, None, {"audit_limit": 2}),
        "audited images": (bench.audit, {"audit_limit": 1}, {}),
        "transfer": (bench.audit, {}, {"transfer_from": SquareFinder(gain=0.3)}),
    }[extension]
    common = {"limit": 3 if extension == "audited images" else 2, "out": directory}
    bench.run(SquareFinder(), squares, only="clean,pgd", **common)
    if first_options is not None:
        command(SquareFinder(), squares, **common, **first_options)
    assert len(bench.to_dataframe(directory))
    interrupt_after_first_image(monkeypatch, command, SquareFinder(), squares, **common, **options)
    for source in (directory, directory.parent):
        exit_code, error = run_report(capsys, tmp_path / "site", source)
        assert exit_code == 2 and f"{directory} has detections that its result.json lacks" in error
    assert len(bench.to_dataframe(directory / "result.json"))
    command(SquareFinder(), squares, **common, **options)
    assert len(bench.to_dataframe(directory.parent))


def test_report_with_finished_or_scored_training_succeeds(runs_directory, tmp_path, capsys):
    for name in ("trained/model.pth", "stopped/state.pth"):
        (runs_directory / name).parent.mkdir()
        (runs_directory / name).write_text(name)
    result = bench.Result.load(runs_directory / "finished")
    result.checkpoint["sha256"] = file_sha256(runs_directory / "stopped/state.pth")
    result.save()
    assert run_report(capsys, tmp_path / "site", runs_directory) == (0, "")


def test_report_with_empty_directory_names_it(runs_directory, tmp_path, capsys):
    empty = runs_directory / "empty"
    empty.mkdir()
    assert run_report(capsys, tmp_path / "site", runs_directory) == (0, f"Skipped the empty directory {empty}.\n")
    exit_code, error = run_report(capsys, tmp_path / "site", runs_directory / "finished", empty)
    assert exit_code == 2 and f"{empty} holds no result.json" in error


def test_to_dataframe_with_symbolic_link_to_a_run_includes_it(runs_directory, field):
    (runs_directory / "link").symlink_to(field["plain"].folder)
    assert set(bench.to_dataframe(runs_directory)["run"]) == {"unfinished", "plain"}


def test_report_baseline_without_comparable_run_exits_2(field, tmp_path, capsys):
    other = simulated_result(tmp_path / "other", "other", simulated_dataset(8, images=12), 0, ["clean"])
    for sources, reason in [([], "It is the only run"), ([field["plain"].folder], "'plain' has another number")]:
        exit_code, error = run_report(capsys, tmp_path / "site", other.folder, *sources, "--baseline", "other")
        assert exit_code == 2 and f"No run is comparable with --baseline 'other'. {reason}" in error
    assert not (tmp_path / "site").exists()


def test_report_baseline_with_some_comparable_runs_names_the_others(data, tmp_path, capsys):
    base = simulated_result(tmp_path / "runs/base", "base", data, 0, ["clean"])
    simulated_result(tmp_path / "runs/peer", "peer", data, 1, ["clean"])
    simulated_result(tmp_path / "runs/disjoint", "disjoint", data, 1, ["fog-1"])
    replace(base, name="reseeded", protocol=base.protocol | {"seed": 3}, folder=tmp_path).save()
    sources = tmp_path / "runs", tmp_path / "result.json"
    exit_code, error = run_report(capsys, tmp_path / "site", *sources, "--baseline", "base")
    assert exit_code == 0 and error.splitlines() == [
        "No gains over 'base': 'reseeded' has another seed (3 here, 0 there).",
        "No gains for 'disjoint': it shares no figure with 'base'.",
    ]
