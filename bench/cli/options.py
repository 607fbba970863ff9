"""Options that several verbs share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Checkpoints = Annotated[
    list[str], Option(help="A file, a folder, a Hugging Face name, or file.py:factory. Repeat it to score several.")
]
Names = Annotated[list[str] | None, Option(help="The result's name, once for each checkpoint. By default the file's.")]
RunSeed = Annotated[int | None, Option(help="The seed of the sample, the corruptions and the attack.")]
BatchSize = Annotated[int | None, Option(help="Versions of an image in a forward pass.")]
Data = Annotated[Path | None, Option(help="A dataset's folder or annotation file (COCO, VOC, YOLO...), or demo.")]
Split = Annotated[str | None, Option(help="The split. By default COCO's val or VOC's test.")]
Limit = Annotated[int | None, Option(help="Score a seeded sample of this many images.")]
Only = Annotated[list[str] | None, Option(help="Cells or groups, such as clean,pgd,corruptions,blur,fog,fog-3.")]
ConfigFile = Annotated[Path | None, Option(help="A YAML file with the benchmark.yaml settings that you change.")]
Name = Annotated[str | None, Option(help="The result's name. By default the file's.")]
Out = Annotated[Path | None, Option(help="The folder to write in. By default runs/NAME.")]
Quiet = Annotated[bool, Option("--quiet", help="Print only scores, warnings and errors.")]
ModelConfig = Annotated[Path | None, Option(help="An mmdet config, in place of the checkpoint's own.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or N. By default a GPU if there is one.")]
