"""`bench corrupt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.long_job import long_job
from bench.progress import printable


def corrupt(
    data: Annotated[Path, Argument(help="An image, a folder of images, or a dataset.")],
    out: Annotated[Path, Option(help="The folder to write in. No file in it is overwritten.")],
    split: options.Split = None,
    only: Annotated[
        list[str] | None, Option(help="Cells or groups, such as blur,fog,snow-3,clean. By default 75.")
    ] = None,
    limit: Annotated[int | None, Option(help="Copy a seeded sample of this many images.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the sample and the corruptions.")] = None,
    config: options.ConfigFile = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Write corrupted copies as PNG files, with their annotations. Run it again to resume."""
    from bench.copies import write_copies

    with long_job():
        first, *others = write_copies(
            data, out, split=split, only=only, limit=limit, seed=seed, config=config, device=device, quiet=quiet
        )
    if not quiet:
        print(printable(f"Wrote {first}" + (f" and {len(others)} more beside it" if others else "")))
