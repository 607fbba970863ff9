"""`bench run`."""

import os
from collections.abc import Callable
from typing import Any

import bench
from bench.cli import options
from bench.cli.long_job import long_job
from bench.data.limits import TEXT_BYTES
from bench.pipes import spool_pipe


def run(
    checkpoint: options.Checkpoints,
    data: options.Data = None,
    split: options.Split = None,
    only: options.Only = None,
    limit: options.Limit = None,
    seed: options.RunSeed = None,
    config: options.ConfigFile = None,
    model_config: options.ModelConfig = None,
    name: options.Names = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    quiet: options.Quiet = False,
) -> None:
    """Score a checkpoint on clean, attacked and corrupted images. Run it again to resume."""
    run_and_print(bench.run, **locals())


def run_and_print(verb: Callable[..., Any], /, checkpoint: list[str], **arguments: Any) -> None:
    several = len(checkpoint) > 1
    with long_job(), spool_pipe(arguments.pop("model_config"), TEXT_BYTES) as model_config:
        found = verb(checkpoint if several else checkpoint[0], **arguments, model_config=model_config, distributed=True)
    if os.environ.get("RANK", "0") == "0":
        from bench.cli.table import print_result

        for result in found if several else [found]:
            print_result(result, named=several, quiet=arguments["quiet"])
