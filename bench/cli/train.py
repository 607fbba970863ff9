"""`bench train`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bench
from bench.cli import options
from bench.cli.long_job import long_job
from bench.data.limits import TEXT_BYTES
from bench.pipes import spool_pipe


def train(
    method: Annotated[str, Argument(help="A method, such as udfa (see `bench list`), or a .py file of your own.")],
    teacher: Annotated[str | None, Option(help="The checkpoint to start from. By default one is trained.")] = None,
    model: Annotated[str | None, Option(help="The model to build when there is no teacher, such as gflv2-r18.")] = None,
    data: options.Data = None,
    split: Annotated[str | None, Option(help="The split. By default COCO's train or VOC's trainval.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data; the schedule is scaled to fit.")] = None,
    limit: Annotated[int | None, Option(help="Train on a seeded sample of this many images.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the first weights, the order and the augmentation.")] = None,
    config: options.ConfigFile = None,
    model_config: options.ModelConfig = None,
    device: options.Device = None,
    out: Annotated[Path | None, Option(help="The folder to write in. By default runs/METHOD.")] = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a detector with a method, and write model.pth. Run it again to resume."""
    with long_job(), spool_pipe(model_config, TEXT_BYTES) as model_config_file:
        path = bench.train(
            method,
            data,
            teacher=teacher,
            model=model,
            split=split,
            epochs=epochs,
            limit=limit,
            seed=seed,
            config=config,
            model_config=model_config_file,
            device=device,
            out=out,
            quiet=quiet,
        )
    if os.environ.get("RANK", "0") == "0" and not quiet:
        print(f"Score it with: bench run --checkpoint {shlex.quote(str(path))}")
