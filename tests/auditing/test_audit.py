"""`bench.audit`, from its arguments to result.json."""

import json
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import bench
from bench import BenchError
from bench.auditing.ensemble import MEMBERS
from bench.cli import main
from bench.evaluation.journal import open_journal
from bench.reports.audit_tables import class_scores
from bench.reports.runs import Run
from tests.support.toys import SquareFinder, edit_annotations, write_squares

METRICS = ("AP", "AP50", "AP75")


class Fragile(SquareFinder):
    """It sees an image's colour at 1/8 of its strength, but any change to it in full."""

    def resize(self, images):
        pixels = super().resize(images).float()
        return (110 + (pixels - 110) / 8).round().byte()

    def logits(self, pixels):
        means = torch.nn.functional.avg_pool2d(pixels, 32)
        return 1.5 * (means - means.mean(1, keepdim=True)) - 3.5


class Rounded(Fragile):
    def logits(self, pixels):
        return super().logits(pixels.round())


class Scrambled(Fragile):
    """Its gradient is finite and not zero, and points nowhere."""

    def logits(self, pixels):
        shattered = (pixels * 1e3 + torch.arange(pixels.numel()).view(pixels.shape)).sin()
        return super().logits(pixels.detach() + shattered - shattered.detach())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("audit") / "squares", images=10)


@pytest.fixture(scope="module")
def honest(data):
    return bench.audit(SquareFinder(), data, out=data.parent / "honest")


def verdicts(result):
    return {key: check["verdict"] for key, check in result.audit["checks"].items()}


def test_the_audited_score_is_never_above_a_single_attack(honest):
    audit, audited = honest.audit, honest.summary["audited"]
    assert list(honest.cells) == ["clean", "pgd-1", "pgd-2", "pgd-4"]
    assert bench.Result.load(honest.folder) == honest
    for metric in METRICS:
        assert (
            audited[metric] == min(each[metric] for each in audit["attacks"].values()) < honest.cells["pgd-4"][metric]
        )
        assert audited[metric] == audit["attacks"][audit["lowest"][metric]][metric]
        assert audited["interval"][metric][0] < audited[metric] < audited["interval"][metric][1]
        assert audit["attacks"]["pgd-4"][metric] == honest.cells["pgd-4"][metric]
    assert sum(each.get("picked", 0) for each in audit["attacks"].values()) == 10


def test_the_curve_falls_from_clean_through_the_audited_score(honest):
    curve = {point["eps"]: point["AP"] for point in honest.audit["curve"]}
    assert list(curve) == [0, 1, 2, 4, 8, 16, 32, 64, 128, 255]
    assert (curve[0], curve[8]) == (honest.cells["clean"]["AP"], honest.summary["audited"]["AP"])
    assert all(wider <= narrower for narrower, wider in pairwise(curve.values())) and curve[255] == 0


def test_the_picked_detections_score_the_same_in_pycocotools(honest, data):
    truth = COCO(data / "annotations" / "instances_val2017.json")
    evaluation = COCOeval(truth, truth.loadRes(str(bench.export(honest.folder, "audited"))), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert honest.audit["attacks"]["audited"]["AP"] == pytest.approx(100 * evaluation.stats[0], abs=1e-6)


def test_no_attack_leaves_its_radius(data, tmp_path, monkeypatch):
    from bench.auditing import ensemble

    class Watched(SquareFinder):
        furthest = 0

        def resize(self, images):
            self.clean = super().resize(images)
            return self.clean

        def logits(self, pixels):
            assert pixels.min() >= 0 and pixels.max() <= 255
            self.furthest = max(self.furthest, (pixels.detach() - self.clean).abs().max().item())
            return super().logits(pixels)

    monkeypatch.setattr(ensemble, "curve_cells", lambda eps: {eps: "audited", 255: "audited"})
    detector = Watched()
    bench.audit(detector, data, limit=2, transfer_from=Fragile(), config={"attack": {"eps": 3}}, out=tmp_path)
    assert detector.furthest == pytest.approx(3, abs=1e-4)


def test_honest_detectors_are_not_flagged(honest, data, tmp_path):
    fragile = bench.audit(Fragile(), data, transfer_from=SquareFinder(), out=tmp_path)
    assert set(verdicts(fragile).values()) == {"passed"} and fragile.summary["audited"]["AP"] == 0
    assert not honest.audit["masked"] and not fragile.audit["masked"]
    assert verdicts(honest)["transfer"] == "not run"


def test_broken_images_are_left_alone(honest, data, tmp_path):
    assert bench.audit(Fragile(), data, out=tmp_path).audit["gradients"] < 5
    assert 30 < honest.audit["gradients"] <= sum(member.steps for member in MEMBERS.values()) <= 46


@pytest.mark.parametrize(("masked", "sign"), [(Rounded, "gradients"), (Scrambled, "transfer")])
def test_masked_gradients_look_robust_under_pgd_and_are_flagged(data, tmp_path, masked, sign):
    result = bench.audit(masked(), data, transfer_from=Fragile(), out=tmp_path)
    assert result.cells["pgd-4"]["AP"] > 0.9 * result.cells["clean"]["AP"] > 60
    assert result.audit["masked"] and verdicts(result)[sign] == "failed"
    assert result.summary["audited"]["AP"] < 5  # the transferred attack counts
    assert class_scores(Run(result))["AP"].mean() == pytest.approx(result.summary["audited"]["AP"])


def test_a_transfer_always_covers_the_whole_audit(data, tmp_path):
    def audit(images, *sources):
        return bench.audit(Rounded(), data, audit_limit=images, transfer_from=list(sources), out=tmp_path).audit

    audit(2)
    first = audit(1, Fragile())
    assert first["images"] == 2 and audit(2) == first
    (cell,) = (name for name in first["attacks"] if name.startswith("audit-transfer-"))
    with open_journal(tmp_path) as journal:
        assert journal.images_in(cell) == journal.images_in("audited") and len(journal.images_in(cell)) == 2
    assert f"{first['attacks'][cell]['AP50']:.1f} (transferred from Fragile)" in first["checks"]["transfer"]["finding"]
    with pytest.raises(BenchError, match="transferred from Fragile. To audit more images, give the same"):
        audit(3, SquareFinder())
    assert sum(name.startswith("audit-transfer") for name in audit(3, SquareFinder(), Fragile())["attacks"]) == 2


def test_the_audited_models_settings_are_not_forced_on_the_source(squares, gfl_checkpoint, tmp_path, monkeypatch):
    from bench.auditing.auditor import Auditor

    transferred, long_sides = Auditor.transferred, []

    def record_long_sides(target, source):
        long_sides.append([max(auditor._view.pixels.shape[2:]) for auditor in (target, source)])
        return transferred(target, source)

    monkeypatch.setattr(Auditor, "transferred", record_long_sides)
    monkeypatch.setattr("bench.auditing.ensemble.curve_cells", lambda eps: {eps: "audited", 255: "audited"})
    source_path = shutil.copy(gfl_checkpoint, tmp_path / "source.pth")
    options = {"config": {"model": {"input": [64, 64]}}, "limit": 1, "out": tmp_path / "run"}
    result = bench.audit(gfl_checkpoint, squares, transfer_from=source_path, **options)
    ((target_side, source_side),) = long_sides
    assert target_side == 64 < source_side
    assert "transferred from source" in [attack["label"] for attack in result.audit["attacks"].values()]


def test_a_random_detector_is_named_repeats_and_loses_nothing_to_luck(tmp_path):
    class Lottery(SquareFinder):
        def logits(self, pixels):
            logits = super().logits(pixels)
            return logits + 1.5 * torch.randn_like(logits)

    data, options = write_squares(tmp_path / "data", images=20), {"config": {"attack": {"eps": "0.01/255"}}}
    result = bench.audit(Lottery(), data, out=tmp_path / "all", **options)
    assert verdicts(result)["repeatable"] == "unclear"
    low, high = result.cells["clean"]["interval"]["AP"]
    assert low < result.audit["attacks"]["audited"]["AP"] < high
    first, again = (bench.audit(Lottery(), data, limit=1, only="fog", out=tmp_path / n, **options) for n in "ab")
    assert (first.cells, first.audit) == (again.cells, again.audit)


def test_a_loss_that_needs_boxes_is_named(data, tmp_path):
    class Needy(SquareFinder):
        def losses(self, pixels, targets):
            return super().losses(pixels, targets) | {"first": 0 * targets[0].boxes[0, 0]}

    with pytest.raises(BenchError, match="needs `losses` to take an image with no boxes .IndexError"):
        bench.audit(Needy(), data, out=tmp_path)


def test_a_rounded_input_is_flagged_with_no_other_checkpoint(data, tmp_path):
    result = bench.audit(Rounded(), data, out=tmp_path)
    assert verdicts(result)["huge_eps"] == verdicts(result)["gradients"] == "failed"
    assert "masked gradients" in (tmp_path / "report.html").read_text()


def test_audit_gradient_check_with_separate_trajectories_counts_every_pgd_cell(tmp_path):
    data = write_squares(tmp_path / "data", images=5)
    edit_annotations(data, lambda content: content.update(annotations=content["annotations"][:6]))
    options = {"config": {"attack": {"step_size": "eps/steps"}}, "out": tmp_path / "run"}
    assert verdicts(bench.audit(Fragile(), data, **options))["gradients"] == "passed"
    with closing(sqlite3.connect(tmp_path / "run/detections.sqlite")) as database, database:
        database.execute("UPDATE detections SET without_gradient = 1 WHERE cell = 'pgd-2' AND image LIKE '0%'")
    audit = bench.audit(Fragile(), data, **options).audit
    assert audit["masked"] and "1 of 2 images with objects" in audit["checks"]["gradients"]["finding"]
    assert (audit["images"], audit["images_with_objects"]) == (5, 2)


def test_it_extends_a_run_a_part_at_a_time_and_a_later_run_keeps_it(honest, data, tmp_path):
    before = bench.run(SquareFinder(), data, only="pgd-2,fog-1", out=tmp_path)
    with pytest.raises(BenchError, match="give --limit 10; --audit-limit"):
        bench.audit(SquareFinder(), data, limit=3, out=tmp_path)
    part = bench.audit(SquareFinder(), data, audit_limit=3, out=tmp_path)
    alone = bench.audit(SquareFinder(), data, limit=3, out=tmp_path / "alone")
    assert (part.audit, part.summary["audited"]) == (alone.audit, alone.summary["audited"])
    assert part.dataset["images"] == 10 and part.cells["fog-1"]["AP"] == before.cells["fog-1"]["AP"]
    assert len({row["image_id"] for row in json.loads(bench.export(tmp_path, "audited").read_text())}) == 3

    assert bench.audit(SquareFinder(), data, out=tmp_path).audit == honest.audit
    assert bench.audit(SquareFinder(), data, audit_limit=2, out=tmp_path).audit == honest.audit
    later = bench.run(SquareFinder(), data, only="fog-2", out=tmp_path)
    assert (later.audit, later.summary["audited"]) == (honest.audit, honest.summary["audited"])


def test_an_interrupted_audit_gives_no_score_and_resumes_to_the_same_one(honest, data, tmp_path):
    detector, calls = SquareFinder(), iter(range(200))
    losses = detector.losses
    detector.losses = lambda *given: losses(*given) if next(calls, None) is not None else 1 / 0
    with pytest.raises(ZeroDivisionError):
        bench.audit(detector, data, out=tmp_path)
    assert bench.run(SquareFinder(), data, only="pgd", out=tmp_path).summary["audited"] is None
    assert bench.audit(SquareFinder(), data, out=tmp_path).audit == honest.audit


def test_an_mmdet_checkpoint_and_an_empty_image_go_through_the_command(squares, gfl_checkpoint, tmp_path, capsys):
    edit_annotations(squares, lambda content: content.update(annotations=content["annotations"][:3]))
    edit_annotations(squares, lambda content: content.update(images=content["images"][:2]))
    with pytest.raises(SystemExit) as stop:
        main(["audit", "--checkpoint", str(gfl_checkpoint), "--data", str(squares), "--out", str(tmp_path / "run")])
    printed = capsys.readouterr().out
    assert not stop.value.code and "audited" in printed and "A huge eps reaches zero" in printed
    assert "1 of 1 image with objects" in bench.Result.load(tmp_path / "run").audit["checks"]["gradients"]["finding"]


def test_mistakes_are_named_before_any_work(data, squares, tmp_path):
    class Lossless(SquareFinder):
        why_no_loss = "it is an exported graph"

    for detector, options, message in [
        (Lossless(), {}, "Lossless cannot be attacked: it is an exported graph"),
        (SquareFinder(), {"transfer_from": Lossless()}, "--transfer-from: Lossless cannot be attacked"),
        (SquareFinder(), {"transfer_from": SquareFinder(classes="abc")}, "--transfer-from: "),
        (SquareFinder(), {"transfer_from": SquareFinder()}, "another checkpoint"),
        (SquareFinder(), {"audit_limit": 0}, "at least 1 image"),
        (SquareFinder(), {"config": {"attack": {"eps": 0}}}, "attack.eps between 0 and 255"),
    ]:
        with pytest.raises(BenchError, match=message):
            bench.audit(detector, data, out=tmp_path / "run", **options)
    edit_annotations(squares, lambda content: content.pop("annotations"))
    with pytest.raises(BenchError, match="no true boxes"):
        bench.audit(SquareFinder(), squares, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.update(audit=None),
        lambda stored: stored["summary"].update(audited=None),
        lambda stored: stored["audit"].update(images=11),
        lambda stored: stored["audit"].update(masked=True),
        lambda stored: stored["audit"]["attacks"].pop("pgd-4"),
        lambda stored: stored["audit"]["attacks"]["audited"].pop("per_class"),
        lambda stored: stored["audit"]["lowest"].update(AP="nothing"),
    ],
)
def test_a_damaged_audit_is_refused(honest, tmp_path, damage):
    stored = json.loads((honest.folder / "result.json").read_text())
    damage(stored)
    (tmp_path / "result.json").write_text(json.dumps(stored))
    with pytest.raises(BenchError, match="is damaged"):
        bench.Result.load(tmp_path)


def test_a_result_from_before_audits_still_opens(data, tmp_path):
    result = bench.run(SquareFinder(), data, only="clean", out=tmp_path)
    (tmp_path / "result.json").write_text(json.dumps({k: v for k, v in result.to_dict().items() if k != "audit"}))
    assert bench.Result.load(tmp_path) == result
