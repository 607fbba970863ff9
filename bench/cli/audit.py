"""`bench audit`."""

from typing import Annotated

from typer import Option

import bench
from bench.cli import options
from bench.cli.run import run_and_print


def audit(
    checkpoint: options.Checkpoints,
    data: options.Data = None,
    split: options.Split = None,
    only: Annotated[list[str] | None, Option(help="Cells to run besides clean and PGD, such as corruptions.")] = None,
    limit: options.Limit = None,
    audit_limit: Annotated[int | None, Option(help="Audit a seeded sample of this many of the run's images.")] = None,
    transfer_from: Annotated[
        list[str] | None, Option(help="Another checkpoint, whose attacks are tried on this one. It may repeat.")
    ] = None,
    seed: options.RunSeed = None,
    config: options.ConfigFile = None,
    model_config: options.ModelConfig = None,
    name: options.Names = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    quiet: options.Quiet = False,
) -> None:
    """Add stronger attacks and checks for masked gradients to a run. Run it again to resume."""
    run_and_print(bench.audit, **locals())
