"""`python -m leaderboard.remake`: trains, scores and audits the entries, and puts each one's result in results/."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import bench
from bench.cli import launch
from bench.cli.long_job import long_job
from bench.cli.table import print_result
from bench.config import load_config
from bench.errors import BenchError, suggest
from bench.evaluation.run import Options
from bench.files import write_atomically
from bench.results import FILE_NAME, Result
from bench.training.finding import find_method
from leaderboard.plan import PLAN, RESULTS, ROOT, Plan, Recipe, read_plan

_SHARED = ROOT.parent / "shared"

app = Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True)
class Maker:
    plan: Plan
    teacher: Path
    data: Path
    out: Path

    def make(self, name: str) -> Result:
        """Training and scoring each resume in their own folder, and are quick once they have ended."""
        recipe, scoring, model = self.plan.recipes[name], self.plan.scoring, self.teacher
        if recipe.method is not None:
            config = self.plan.config_for(recipe)
            model = bench.train(recipe.method, self.data, teacher=self.teacher, config=config, out=self.out / name)
        ranked = name in self.plan.entries
        options: Options = {
            "split": scoring.split,
            "limit": scoring.limit,
            "only": "corruptions" if ranked else "clean,pgd",
            "name": Path(name).name,
            "out": self.out / name / "final",
        }
        if ranked:
            return bench.audit(model, self.data, audit_limit=scoring.audit_limit, **options)
        return bench.run(model, self.data, **options)


def _check(plan: Plan, recipe: Recipe) -> None:
    config = plan.config_for(recipe)
    load_config(config)
    if recipe.method is not None:
        any_scale = {"mask_scale": 1}  # the real one comes of the data
        find_method(recipe.method).configure(load_config().train.method, config["train"]["method"], any_scale)


@app.command()
def remake(
    names: Annotated[list[str] | None, Argument(help="The entries to make. By default all.")] = None,
    missing: Annotated[bool, Option("--missing", help="Skip those that have a result file already.")] = False,
    teacher: Annotated[Path, Option(help="What all start from.")] = _SHARED / "checkpoints" / "gfl_r18_voc5.pth",
    data: Annotated[Path, Option(help="The dataset's folder.")] = _SHARED / "data" / "voc5",
    entries: Annotated[Path, Option(help="The list of entries.")] = PLAN,
    out: Annotated[Path, Option(help="The folder for weights and detections.")] = ROOT / "runs" / "leaderboard",
    results: Annotated[Path, Option(help="The folder for result files.")] = RESULTS,
) -> None:
    """Make the leaderboard's results, an entry at a time. Run it again to resume."""
    plan = read_plan(entries)
    for name in names or []:
        if name not in plan.recipes:
            raise BenchError(f"{entries} has no entry '{name}'. {suggest(name, plan.recipes)}")
    files = {name: results / f"{name}.json" for name in names or plan.recipes}
    files = {name: file for name, file in files.items() if not (missing and file.exists())}
    for name in files:  # a mistake in the last entry should not wait for hours of others
        _check(plan, plan.recipes[name])
    maker = Maker(plan, teacher, data, out)
    with long_job():
        for number, (name, file) in enumerate(files.items(), 1):
            print(f"{name} ({number} of {len(files)})", flush=True)
            result = maker.make(name)
            print_result(result)
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, (result.folder / FILE_NAME).read_text(encoding="utf-8"))
            print(f"Copied it to {file}", flush=True)


if __name__ == "__main__":
    launch(app, sys.argv[1:], "python -m leaderboard.remake")
