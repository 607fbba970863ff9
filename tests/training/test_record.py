"""What the training record says: the recipe's hash, progress and the environment; and non-finite results."""

import shutil

import pytest
import torch

import bench
from bench import BenchError
from bench.methods.vanilla_at import VanillaAT
from bench.training import loop
from tests.support.toys import edit_annotations, write_squares
from tests.training.runs import record


@pytest.fixture
def interrupt_training(train, tmp_path):
    def run_until(step, out, **options):
        update = loop.Trainer.update

        def update_or_interrupt(trainer, terms):
            if trainer.step == step:
                raise KeyboardInterrupt
            update(trainer, terms)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
            patch.setattr(loop, "_SHARE_OF_TIME_SAVING", 1e9)
            patch.setattr(loop.Trainer, "update", update_or_interrupt)
            train("std", out, **options)
        return tmp_path / out / "state.pth"

    return run_until


def get_training_details(path):
    return bench.load_detector(path).details["training"]


def test_recipe_hash_with_limit_is_equal_for_seeds_and_not_for_other_data(train, tmp_path):
    data = write_squares(tmp_path / "data", images=12)
    first, second = (record(train("std", f"seed{seed}", data=data, limit=2, seed=seed)) for seed in (0, 1))
    assert first["data_sha256"] != second["data_sha256"] and first["recipe_sha256"] == second["recipe_sha256"]
    edit_annotations(data, lambda content: content["annotations"].pop())
    edited = record(train("std", "edited", data=data, limit=2, seed=0))
    assert edited["data_sha256"] == first["data_sha256"], "the edit is outside this seed's sample"
    assert edited["recipe_sha256"] != first["recipe_sha256"]


def test_state_with_a_seed_dependent_recipe_hash_resumes(train, interrupt_training, capsys):
    state = interrupt_training(1, "run", limit=3)
    content = torch.load(state, weights_only=True)
    expected = content["bench"]["training"]["recipe_sha256"]
    content["bench"]["training"]["recipe_sha256"] = "0" * 64
    torch.save(content, state)
    with pytest.raises(BenchError, match="another training run: seed is 0 there, 1 now"):
        train("std", limit=3, seed=1)
    assert record(train("std", limit=3))["recipe_sha256"] == expected
    assert "Resuming at step 1" in capsys.readouterr().err


def test_state_is_recorded_as_unfinished_and_never_passes_for_a_model(train, interrupt_training, tmp_path):
    state = shutil.copy(interrupt_training(1, "run"), tmp_path / "state.pth")
    assert get_training_details(state)["unfinished"] == {"step": 1, "steps": 2}

    (tmp_path / "run/state.pth").rename(tmp_path / "run/model.pth")
    with pytest.raises(BenchError, match="model.pth is an unfinished training state"):
        train("std")
    (tmp_path / "run/model.pth").rename(tmp_path / "run/state.pth")
    model = train("std")
    assert "unfinished" not in get_training_details(model)

    students = [record(train("std", teacher.stem, teacher=teacher, limit=2)) for teacher in (state, model)]
    assert students[0]["recipe_sha256"] != students[1]["recipe_sha256"]


def test_record_lists_each_environment_by_its_first_step(train, interrupt_training, monkeypatch):
    interrupt_training(1, "run")
    monkeypatch.setattr("platform.python_version", lambda: "9.9.9")
    environments = record(train("std"))["environments"]
    assert list(environments) == ["0", "1"]
    assert (environments["0"]["torch"], environments["0"]["ranks"]) == (torch.__version__, 1)
    assert environments["0"]["device"].startswith("cpu") or torch.cuda.is_available()
    assert environments["0"]["python"] != environments["1"]["python"] == "9.9.9"


def test_train_last_update_that_overflows_the_loss_writes_no_model(train, tmp_path):
    with pytest.raises(BenchError, match="after step 1 of 1: the loss is not finite"):
        train("std", config={"train": {"batch_size": 4, "warmup_steps": 0, "rate": 1e20}})
    assert not (tmp_path / "run/model.pth").exists()


def test_train_non_finite_statistic_with_finite_loss_writes_no_model(train, tmp_path):
    class OverflowingStatistic(VanillaAT):
        def prepare(self, student):
            student.register_buffer("statistic", torch.ones(1))

        def losses(self, student, teacher, x):
            student.statistic.mul_(1e30)
            return {"det": student(x).loss}

    with pytest.raises(BenchError, match="after step 2 of 2: statistic is not finite"):
        train(OverflowingStatistic)
    assert not (tmp_path / "run/model.pth").exists()
