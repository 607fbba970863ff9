"""Tells the user what a job is about to do, and what was assumed or left out."""

from bench.evaluation.job import Job
from bench.progress import Reporter
from bench.reports.figures import counted


def introduce(job: Job, reporter: Reporter, ranks: int) -> None:
    model, dataset, match = job.records["checkpoint"], job.records["dataset"], job.sweep.match
    phrases = {"name": "{}", "architecture": "{}", "input": "input {}", "weights": "weights from {}"}
    reporter.note("Model: " + ", ".join(phrase.format(model[key]) for key, phrase in phrases.items() if key in model))
    if model.get("own_score_threshold") != model.get("score_threshold"):
        reporter.note(
            f"Its score threshold is lowered from {model['own_score_threshold']} to {model['score_threshold']}."
        )
    if assumed := model.get("assumed"):
        reporter.note(
            f"Its file does not say, so these are assumed: {', '.join(f'{k} {v}' for k, v in assumed.items())}"
        )
    size = f"{counted(dataset['images'], 'image')}, {counted(len(dataset['classes']), 'class', 'classes')}"
    split = f" {dataset['split']}" if dataset["split"] else ""
    work = counted(len(job.cells), "cell")
    work += f" and an audit of {counted(len(job.audited_images), 'image')}" if job.audited_images else ""
    where = job.sweep.device if ranks == 1 else f"{ranks} {job.sweep.device.type} ranks"
    reporter.note(f"Data: {dataset['name']}{split}, {size}; {work} on {where}")
    if job.records["protocol"]["corruptions"].get("resolution") not in (
        None,
        job.sweep.settings.corruptions.resolution,
    ):
        reporter.note(
            "The detector defines no `resize`, so large images are corrupted at their native resolution, and the run "
            "is ranked only with others like it."
        )
    for note in match.dataset.notes:
        reporter.note(note)
    if match.renamed:
        reporter.note(f"Classes matched: {', '.join(f'{ours} -> {its}' for ours, its in match.renamed.items())}")
    if match.left_out:
        reporter.note(f"Classes left out: {', '.join(match.left_out)}")
