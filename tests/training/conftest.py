import pytest

import bench

SMALL = {"train": {"batch_size": 2, "warmup_steps": 0}}


@pytest.fixture
def train(squares, gfl_checkpoint, tmp_path):
    def run(method="udfa", out="run", **options):
        defaults = {"data": squares, "teacher": gfl_checkpoint, "epochs": 1, "config": SMALL}
        options = defaults | options
        options["config"] = {"allow_overlap": True} | options["config"]  # `squares` has only an evaluation split
        return bench.train(method, **options, out=tmp_path / out)

    return run
