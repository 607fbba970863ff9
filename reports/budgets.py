"""Marks the runs that were trained for longer than those they are ranked with."""

from collections import Counter
from collections.abc import Sequence

from bench.reports.figures import counted, get_unfinished_steps, marks, training
from bench.reports.runs import Run

LARGER_BUDGET = "larger budget"


def marks_within(group: Sequence[Run]) -> dict[Run, dict[str, str]]:
    """Each run's own marks, and one more if it saw more images than is commonest. Of equals, the fewest count."""
    seen = {run: count for run in group if (count := _images_seen(run))}
    uses = Counter({training(run.result).get("recipe_sha256", run): count for run, count in seen.items()}.values())
    usual = min(uses, key=lambda count: (-uses[count], count), default=0)
    found = {run: marks(run.result) for run in group}
    for run, count in seen.items():
        if count > usual:
            record = training(run.result)
            found[run][LARGER_BUDGET] = (
                f"This model was trained for {counted(record['settings']['epochs'], 'epoch')} on "
                f"{counted(record['data']['images'], 'image')}, {count / usual:.3g} times the usual budget here."
            )
    return found


def _images_seen(run: Run) -> int:
    """0 if unknown, unfinished, or with no teacher: passes from ImageNet weights do not compare with fine-tuning."""
    record = training(run.result)
    if not record.get("teacher_sha256") or get_unfinished_steps(run.result):
        return 0
    return int(record.get("settings", {}).get("epochs", 0) * record.get("data", {}).get("images", 0))
