"""`bench.score` on what `bench.export` wrote."""

import json
import shutil

import pytest

import bench
from bench import BenchError
from tests.support.toys import SquareFinder, write_squares


def test_the_export_of_a_sample_is_scored_on_that_sample(tmp_path):
    data = write_squares(tmp_path / "data", images=30)
    run = bench.run(SquareFinder(), data, only="fog-3", limit=4, out=tmp_path / "run")
    file = bench.export(run.folder, "fog-3")
    with pytest.raises(BenchError, match="Add --limit 4"):
        bench.score(data, file, out=tmp_path / "whole")
    assert bench.score(data, file, limit=4, out=tmp_path / "sample").cells["clean"]["AP"] == run.cells["fog-3"]["AP"]
    assert "only 4 of the 30 images" in bench.score(data, file, seed=1, out=tmp_path / "other").dataset["notes"][0]


def test_a_class_map_merges_as_it_does_in_a_run(squares, tmp_path):
    config = {"class_map": {"red": "green", "blue": None}}
    run = bench.run(SquareFinder(), squares, only="clean", config=config, out=tmp_path / "run")
    scored = bench.score(squares, bench.export(run.folder), config=config, out=tmp_path / "scored")
    assert scored.cells["clean"]["per_class"] == run.cells["clean"]["per_class"]
    assert list(scored.cells["clean"]["per_class"]) == ["green"]


def test_other_results_and_the_users_files_are_never_replaced(squares, tmp_path):
    file = bench.export(bench.run(SquareFinder(), squares, only="clean", out=tmp_path / "run").folder)
    first = bench.score(squares, file, out=tmp_path / "scored")
    assert bench.score(squares, file, out=first.folder).cells == first.cells
    with pytest.raises(BenchError, match="another number of images"):
        bench.score(squares, file, limit=2, out=first.folder)
    file.write_text("[]")
    with pytest.raises(BenchError, match="result of another file"):
        bench.score(squares, file, out=first.folder)
    (first.folder / "result.json").unlink()
    with pytest.raises(BenchError, match="holds a report.html"):
        bench.score(squares, file, out=first.folder)
    with pytest.raises(BenchError, match="holds a report.html"):
        bench.run(SquareFinder(), squares, only="clean", out=first.folder)


def test_a_voc_export_keeps_its_meaning_in_a_copy_with_fewer_classes(shared, tmp_path):
    from bench.copies import write_copies

    data, teacher = shared / "data/voc5", shared / "checkpoints/gfl_r18_voc5.pth"
    run = bench.run(teacher, data / "VOC2007/Annotations", only="fog-1", limit=2, out=tmp_path / "run")
    assert run.dataset["images_in_split"] == 500
    write_copies(data, only="fog-1", limit=2, out=tmp_path / "copy")
    file = bench.export(run.folder, "fog-1")
    scored = bench.score(tmp_path / "copy/fog-1", file, out=tmp_path / "scored")
    assert len(scored.dataset["classes"]) < 5 and scored.cells["clean"]["AP"] == pytest.approx(run.cells["fog-1"]["AP"])

    numbered = [
        row | {"category_id": run.dataset["classes"].index(row["category_id"]) + 1}
        for row in json.loads(file.read_text())
    ]
    file.write_text(json.dumps(numbered))
    shutil.rmtree(scored.folder)
    with pytest.raises(BenchError, match="numbers its classes in another way"):
        bench.score(tmp_path / "copy/fog-1", file, out=scored.folder)


def test_run_one_image_gives_no_interval(squares, tmp_path):
    result = bench.run(SquareFinder(), squares, only="clean", limit=1, out=tmp_path)
    assert result.cells["clean"]["interval"]["AP"] is result.summary["clean"]["interval"]["AP"] is None
