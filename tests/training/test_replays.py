"""Methods that take several steps on a batch, and carry something from step to step."""

import numpy as np
import pytest
import torch

import bench
from bench.data.loading import load_dataset
from bench.training import loop
from bench.training.batches import Batches
from tests.support.toys import SquareFinder
from tests.training.runs import assert_moved_alike, assert_same_weights, on_two_ranks, record, squares_of_one_size


def test_replayed_batches_are_the_plain_ones_from_any_step(squares):
    def stream(replays, first, end):
        batches = Batches(load_dataset(squares).samples, [False] * 4, np.arange(3), 2, 0, False, replays)
        return [batch.pixels for batch in batches.stream(SquareFinder(), torch.device("cpu"), first, end)]

    plain = stream(1, 0, 4)
    for first, end in [(0, 12), (1, 11), (5, 7), (6, 7), (4, 4)]:
        expected = [plain[step // 3] for step in range(first, end)]
        assert all(torch.equal(*pair) for pair in zip(stream(3, first, end), expected, strict=True))


@pytest.mark.parametrize(
    ("epochs", "replayed", "said"),
    [
        (1, [2], "only 25% of the images are seen. --epochs 4"),
        (4, [4, 4], "1 pass over"),
        (5, [4, 4, 2], "1.25 passes"),
    ],
)
def test_epochs_count_replays(train, monkeypatch, capsys, epochs, replayed, said):
    seen, differentiate = [], loop.Trainer.differentiate
    monkeypatch.setattr(loop.Trainer, "differentiate", lambda self, x: seen.append(x) or differentiate(self, x))
    found = record(train("free-at", epochs=epochs))
    assert found["steps_done"] == 2 * epochs
    assert found["settings"]["rate"] == pytest.approx(0.05 * 0.0012 * (2 / 16) ** 0.5, rel=0.01)
    assert [sum(x is batch for x in seen) for batch in seen[::4]] == replayed
    assert said in " ".join(capsys.readouterr().err.split())


def stop_at(step, monkeypatch):
    def update(self, terms, update=loop.Trainer.update):
        if self.step == step:
            raise KeyboardInterrupt
        update(self, terms)

    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "_SHARE_OF_TIME_SAVING", 1e9)
    monkeypatch.setattr(loop.Trainer, "update", update)


@pytest.mark.parametrize(("method", "precision"), [("free-at", "bfloat16"), ("pgd-at", "float32")])
def test_a_run_resumes_exactly_within_a_replay_and_between_batches(train, capsys, method, precision):
    settings = {"batch_size": 2, "warmup_steps": 0, "precision": precision, "method": {"replays": 2, "attack_steps": 1}}
    options = {"epochs": 2, "config": {"train": settings}}
    for step in (1, 2):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stop_at(step, patch)
            train(method, "stopped", **options)
    resumed = train(method, "stopped", **options)
    assert "Resuming at step 1" in (said := capsys.readouterr().err) and "Resuming at step 2" in said
    assert_same_weights(resumed, train(method, "unbroken", **options))


def test_what_is_carried_passes_from_one_process_to_two_ranks_which_train_as_it_does(gfl_checkpoint, tmp_path):
    settings = "train: {batch_size: 4, optimiser: sgd, rate: 0.0025, warmup_steps: 0, method: {replays: 2, radius: 32}}"
    (tmp_path / "config.yaml").write_text(f"allow_overlap: true\n{settings}")
    paths = {
        "data": squares_of_one_size(tmp_path / "data"),
        "teacher": gfl_checkpoint,
        "config": tmp_path / "config.yaml",
    }
    options = {name: str(path) for name, path in paths.items()} | {"epochs": 2, "device": "cpu"}

    def alone(out, stop):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stop_at(stop, patch)
            bench.train("free-at", **options, out=tmp_path / out)
        return torch.load(tmp_path / out / "state.pth", weights_only=True)["resume"]

    expected = alone("one", 2)
    alone("shared", 1)
    (tmp_path / "two_steps.py").write_text(f"""
import bench
from bench.training import loop
loop._SECONDS_BETWEEN_SAVES, loop._SHARE_OF_TIME_SAVING, update = 0, 1e9, loop.Trainer.update
loop.Trainer.update = lambda self, terms: update(self, terms) if self.step < 2 else loop.ranks.wait_for_all() or exit()
bench.train("free-at", out="shared", **{options!r})
""")
    assert "Resuming at step 1" in on_two_ranks("two_steps.py", cwd=tmp_path).stderr
    found = torch.load(tmp_path / "shared/state.pth", weights_only=True)["resume"]
    assert (found["step"], len(found["carried"])) == (2, 4)
    for ours, theirs in zip(found["carried"], expected["carried"], strict=True):
        assert (ours == theirs).float().mean() > 0.99
    assert_moved_alike(gfl_checkpoint, tmp_path / "shared/state.pth", tmp_path / "one/state.pth")
