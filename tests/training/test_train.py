"""`bench.train`: what it writes, how it resumes, and what it refuses."""

import csv
import hashlib
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bench
from bench import BenchError
from bench.data.images import check_images
from bench.methods.vanilla_at import VanillaAT
from bench.training import loop
from tests.support import stock_mmdet
from tests.training.runs import (
    add_training_split,
    assert_moved_alike,
    assert_same_weights,
    on_two_ranks,
    record,
    squares_of_one_size,
    weights,
)

ROOT = Path(__file__).parents[2]


def test_the_model_describes_itself_and_finds_its_data(train, gfl_checkpoint, tmp_path, capsys):
    teacher = gfl_checkpoint.read_bytes()
    path = train(epochs=2, config={"train": {"batch_size": 2, "method": {"beta": 0.25}}})
    assert "beta 0.25" in (said := capsys.readouterr().err) and "warmup_steps" in said and "fea3" in said
    assert gfl_checkpoint.read_bytes() == teacher and str(tmp_path).encode() not in path.read_bytes()
    before, after = weights(gfl_checkpoint), weights(path)
    for key in (key for key in after if "scales" not in key):  # a level with no object gives its scale no gradient
        frozen = re.search(r"running_|tracked|project|backbone\.(conv1|bn1|layer1)", key)
        assert torch.equal(before[key], after[key]) == bool(frozen), key

    log = list(csv.DictReader(path.with_name("log.csv").open()))
    assert [row["epoch"] for row in log] == ["0.5", "1", "1.5", "2"] and not path.with_name("state.pth").exists()
    moved = shutil.move(tmp_path, tmp_path.with_name("moved-together"))
    result = bench.run(moved / "run/model.pth", only="clean", config={"allow_overlap": True}, out=moved / "run")
    training = result.checkpoint["training"]
    assert (training["method"], training["settings"]["method"]["beta"]) == ("udfa", 0.25)
    assert training["teacher_sha256"] == hashlib.sha256(teacher).hexdigest()
    assert training["curve"]["losses"]["fea1"] == pytest.approx([float(row["fea1"]) for row in log], rel=1e-5)


def test_udfa_thawed_moves_every_weight_of_the_backbone_and_no_statistic(train, gfl_checkpoint):
    before, after = weights(gfl_checkpoint), weights(train("udfa-thawed"))
    moved = {key: not torch.equal(before[key], after[key]) for key in after if key.startswith("backbone.")}
    assert moved["backbone.conv1.weight"]
    assert moved == {key: not re.search("running_|tracked", key) for key in moved}


def test_with_no_teacher_one_is_trained_and_kept(train, tmp_path):
    options = {"teacher": None, "model": "faster-rcnn-slim", "config": {"train": {"pretrained": False}}}
    first, second = train(**options), train(**options, seed=1, out="other")
    teacher = tmp_path / "run/teacher/model.pth"
    assert record(first)["teacher_sha256"] == hashlib.sha256(teacher.read_bytes()).hexdigest()
    assert (record(teacher)["method"], record(first)["model"]) == ("std", "faster-rcnn-slim")
    assert record(first)["recipe_sha256"] == record(second)["recipe_sha256"] != record(teacher)["recipe_sha256"]
    written = first.stat().st_mtime_ns
    assert train(**options).stat().st_mtime_ns == written


def test_training_killed_and_resumed_gives_the_same_weights(train, squares, tmp_path, capsys):
    """Faster R-CNN draws samples, AdvProp moves statistics, and the augmentation is random too."""
    config = stock_mmdet.small_config("faster_rcnn")
    teacher = stock_mmdet.save(tmp_path / "rcnn.pth", stock_mmdet.build(config), config)
    options = {
        "teacher": str(teacher),
        "epochs": 3,
        "config": {"allow_overlap": True, "train": {"batch_size": 2, "corrupted_augmentation": True}},
    }
    script = f"""
import os, signal, bench
from bench.training import loop
loop._SECONDS_BETWEEN_SAVES, loop._SHARE_OF_TIME_SAVING, update = 0, 1e9, loop.Trainer.update
loop.Trainer.update = lambda self, terms: update(self, terms) if self.step < 3 else os.kill(os.getpid(), signal.SIGKILL)
bench.train("udfa-advprop", {str(squares)!r}, out={str(tmp_path / "killed")!r}, **{options!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with pytest.raises(BenchError, match="another training run: settings.epochs is 3 there, 4 now"):
        train("udfa-advprop", "killed", **options | {"epochs": 4})
    resumed = train("udfa-advprop", "killed", **options)
    assert "Resuming at step 3" in capsys.readouterr().err
    unbroken = train("udfa-advprop", "unbroken", **options)
    assert_same_weights(resumed, unbroken)
    assert record(resumed) == record(unbroken) and record(resumed)["corrupted_augmentation"]


def test_two_ranks_train_as_one_process_does(gfl_checkpoint, tmp_path):
    """With AdvProp, whose statistics span the ranks."""
    data = squares_of_one_size(tmp_path / "data")
    # With no attack and no pooled feature counts, the ranks' mean loss is exactly the whole batch's.
    (tmp_path / "config.yaml").write_text(
        "allow_overlap: true\n"
        "train: {batch_size: 4, optimiser: sgd, warmup_steps: 0, method: {beta: 0, attack_step: 0}}"
    )
    options = {
        "data": data,
        "teacher": gfl_checkpoint,
        "epochs": 1,
        "config": tmp_path / "config.yaml",
        "device": "cpu",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    done = on_two_ranks("-m", "bench", "train", "udfa-advprop", *flags, cwd=tmp_path)
    assert done.stdout.count("Score it") == done.stderr.count("Training udfa-advprop on 2 x cpu") == 1

    two, moved = tmp_path / "runs/udfa-advprop/model.pth", "backbone.layer2.0.bn1.running_var"
    assert not torch.equal(weights(gfl_checkpoint)[moved], weights(two)[moved])
    assert_moved_alike(gfl_checkpoint, two, bench.train("udfa-advprop", **options, out=tmp_path / "one"))


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_state(train, tmp_path, monkeypatch):
    class Explodes(VanillaAT):
        calls = 0

        def losses(self, student, teacher, x):
            self.calls += 1
            return {name: term / (self.calls < 4) for name, term in super().losses(student, teacher, x).items()}

    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "_SHARE_OF_TIME_SAVING", 1e9)
    with pytest.raises(BenchError, match="stopped at step 4 of 6: det is inf. The last good state is in"):
        train(Explodes, epochs=3)
    assert not (tmp_path / "run/model.pth").exists() and record(tmp_path / "run/state.pth")["steps_done"] == 2
    assert train("std", "again", teacher=tmp_path / "run/state.pth").exists()


def test_mixed_precision_follows_float32(train):
    exact, mixed = (
        record(train(out=name, config={"train": {"precision": name}}))["curve"]["losses"]
        for name in ("float32", "bfloat16")
    )
    assert mixed["det"] == exact["det"], "the attack's own pass stays in float32"
    assert mixed["det_adv"] != exact["det_adv"] and mixed["det_adv"] == pytest.approx(exact["det_adv"], rel=0.05)


def test_the_method_in_the_docs_trains_as_a_file_and_as_an_entry_point(train, tmp_path, monkeypatch):
    example = re.search(r"```python\n(# noisy.py.*?)```", (ROOT / "docs/training.md").read_text(), re.S)[1]
    assert len(example.splitlines()) < 30
    (tmp_path / "noisy.py").write_text(example)
    from_file = train(tmp_path / "noisy.py", "file")
    assert (record(from_file)["method"], record(from_file)["settings"]["method"]) == (
        "noisy",
        {"alpha": 0.5, "sigma": 16},
    )

    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[bench.methods]\nmine = noisy:Noisy\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_same_weights(train("mine", "entry"), from_file)
    assert (
        record(train("mine", "set", config={"train": {"method": {"sigma": "4"}}}))["settings"]["method"]["sigma"] == 4
    )

    (tmp_path / "noisy.py").write_text(example.replace("randn_like", "rand_like"))
    with pytest.raises(BenchError, match="method_sha256 differs"):
        train(tmp_path / "noisy.py", "file")


def test_methods_import_only_the_public_api():
    for path in (ROOT / "methods").glob("*.py"):
        assert set(re.findall(r"^from (bench\S*)", path.read_text(), re.M)) <= {"bench.training", "bench.methods.udfa"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "udaf"}, "Did you mean 'udfa'"),
        ({"method": "gone.py"}, "no file at gone.py"),
        ({"model": "gflv2-r18"}, "--teacher or --model, not both"),
        ({"teacher": None, "model": "gflv2-r19"}, "Did you mean 'gflv2-r18'"),
        ({"epochs": 0}, "train.epochs cannot be 0"),
        ({"config": {"train": {"method": {"alpha": 2}}}}, "train.method.alpha cannot be 2"),
        ({"config": {"train": {"method": {"gama_fg": 2}}}}, "Did you mean 'gamma_fg'"),
        ({"method": "free-at", "config": {"train": {"method": {"replays": 0}}}}, "train.method.replays cannot be 0"),
        ({"config": {"train": {"recipe": "vco"}}}, "Unknown recipe"),
        ({"teacher": None, "config": {"train": {"pretrained": False, "method": {"beta": -1}}}}, "train.method.beta"),
    ],
)
def test_mistakes_are_named_before_training(train, tmp_path, options, message):
    with pytest.raises(BenchError, match=message):
        train(**options)
    assert not (tmp_path / "run").exists()


def test_a_teacher_that_lacks_what_the_method_needs_is_refused(train, monkeypatch, tmp_path):
    from bench.detectors.mmdet.trainable import MMDetTrainable

    monkeypatch.setattr(MMDetTrainable, "strides", ())
    with pytest.raises(BenchError, match="udfa needs a feature pyramid"):
        train()
    assert train("vanilla-at").exists()


def test_a_torchvision_teacher_is_refused_before_it_is_asked_for_its_classes(train, tmp_path):
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.save(ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4).state_dict(), tmp_path / "ssd.pth")
    with pytest.raises(BenchError, match="ssd.pth is a torchvision model, and bench trains only mmdet's"):
        train(teacher=tmp_path / "ssd.pth")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("helper.broken(student, x)", r"at mine.py, line 5, in losses > helper.py, line 2, in broken \(TypeError: "),
        ("{'det': student(x).loss.exp().add_(1)}", r"in bench's or torch's part of its step \(RuntimeError: one of"),
    ],
)
def test_an_error_in_a_users_method_names_their_lines(train, tmp_path, monkeypatch, body, message):
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "helper.py").write_text("def broken(student, x):\n    return student(x._replace(sizes=None))\n")
    (tmp_path / "mine.py").write_text(
        "import helper\nimport bench\nclass Mine(bench.Method):\n"
        f"    def losses(self, student, teacher, x):\n        return {body}\n"
    )
    with pytest.raises(BenchError, match=f"^The method Mine failed {message}"):
        train(tmp_path / "mine.py")


def test_images_are_decoded_beforehand_only_once_and_changes_are_still_seen(train, squares, monkeypatch):
    checked = []
    monkeypatch.setattr("bench.training.data.check_images", lambda data: checked.append(check_images(data)))
    assert train("std") == train("std") and len(checked) == 1
    first, second, *_ = sorted((squares / "val2017").iterdir())
    first.write_bytes(b"damaged")
    with pytest.raises(BenchError, match="data_sha256 differs"):
        train("std")
    with pytest.raises(BenchError, match="is not an image"):
        train("std", "other")
    second.unlink()
    with pytest.raises(BenchError, match="was not found"):
        train("std")


def test_a_model_from_elsewhere_is_never_overwritten(train, gfl_checkpoint, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(gfl_checkpoint, tmp_path / "run/model.pth")
    with pytest.raises(BenchError, match="not from bench train"):
        train()
    (tmp_path / "run/model.pth").rename(tmp_path / "run/log.csv")
    with pytest.raises(BenchError, match="holds a log.csv"):
        train()


def test_a_run_needs_no_flag_after_training_on_one_file_with_a_class_map(squares, tmp_path):
    file = add_training_split(squares)
    config = {"class_map": {"red": "warm", "blue": None}, "train": {"recipe": "demo", "epochs": 1}}
    path = bench.train("std", file, config=config, out=tmp_path / "run")
    assert record(path)["settings"]["epochs"] == 1
    dataset = bench.run(path, only="clean", out=tmp_path / "val").dataset
    assert (dataset["split"], dataset["class_map"], dataset["notes"]) == ("val2017", config["class_map"], [])
    bench.run(path, split="train", only="clean", config={"allow_overlap": True}, out=tmp_path / "train")
    assert "trained on test images" in bench.report([tmp_path / "train"], out=tmp_path / "site").read_text()
