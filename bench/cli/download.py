"""`bench download`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.long_job import long_job
from bench.progress import printable


def download(
    name: Annotated[str, Argument(help="coco (val2017, 1.1 GB) or voc (VOC2007 test, 0.5 GB).")],
    train: Annotated[bool, Option("--train", help="Also the training splits: COCO 19.3 GB, VOC 2.5 GB.")] = False,
    out: Annotated[Path | None, Option(help="The folder to unpack in. By default where `bench run` looks.")] = None,
    mirror: Annotated[str | None, Option(help="The address of another folder that holds the same archives.")] = None,
    config: options.ConfigFile = None,
    quiet: options.Quiet = False,
) -> None:
    """Fetch, check and unpack COCO 2017 or PASCAL VOC. Run it again to resume."""
    from bench.data.download import download as download_set

    with long_job():
        folder = download_set(name, train=train, out=out, mirror=mirror, config=config, quiet=quiet)
    if not quiet:
        print(printable(f"Ready. Score on it with: bench run --data {shlex.quote(str(folder))} --checkpoint FILE"))
