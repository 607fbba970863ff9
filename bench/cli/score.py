"""`bench score`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bench
from bench.cli import options
from bench.data.limits import JSON_BYTES
from bench.pipes import spool_pipe


def score(
    detections: Annotated[Path, Option(help="A COCO results file.")],
    data: options.Data = None,
    split: options.Split = None,
    limit: options.Limit = None,
    seed: Annotated[int | None, Option(help="The seed of the sample.")] = None,
    config: options.ConfigFile = None,
    name: options.Name = None,
    out: options.Out = None,
    quiet: options.Quiet = False,
) -> None:
    """Score a file of detections, with intervals."""
    from bench.cli.table import print_result

    with spool_pipe(detections, JSON_BYTES) as file:
        if file != detections and detections.name.isdecimal():  # a file descriptor's number
            name = name or "detections"
        # The table ends with the notes.
        result = bench.score(
            data, file, split=split, limit=limit, seed=seed, config=config, name=name, out=out, quiet=True
        )
    print_result(result, quiet=quiet)
