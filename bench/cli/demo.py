"""`bench demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bench
from bench.cli import options
from bench.cli.long_job import long_job


def demo(
    out: Annotated[Path, Option(help="The folder to write in.")] = Path("runs/demo"),
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a teacher and UDFA on generated images, score both, and write the reports. It downloads nothing."""
    from bench.cli.table import print_result
    from bench.data.demo import demo_folder
    from bench.reports.site import report

    config = {"train": {"recipe": "demo"}, "data": demo_folder(), "device": device or "auto"}
    with long_job():
        teacher = bench.train("std", config=config, out=out / "teacher", quiet=quiet)
        student = bench.train("udfa", teacher=teacher, config=config, out=out / "udfa", quiet=quiet)
        for model in (teacher, student):
            print_result(bench.run(model, config=config, out=model.parent, quiet=quiet), quiet=quiet)
    index = report([teacher.parent, student.parent], out=out / "site", gallery=True)
    if not quiet:
        print(f"Open {index}")
