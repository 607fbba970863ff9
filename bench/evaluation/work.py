"""Carries jobs out, an image at a time, alone or as one of several ranks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from bench.cells import CORRUPTED
from bench.data.dataset import Sample
from bench.devices import device_record, is_out_of_memory, repeatable_kernels
from bench.errors import BenchError
from bench.evaluation import journal as journals
from bench.evaluation.folder import claimed, require_same_run
from bench.evaluation.introducing import introduce
from bench.evaluation.job import Job
from bench.evaluation.journal import Journal, open_journal
from bench.evaluation.ranks import Ranks
from bench.evaluation.records import environment_record
from bench.evaluation.resuming import save_final_state, validate_detections
from bench.evaluation.sweep import evaluate
from bench.evaluation.view import decoded
from bench.progress import Reporter
from bench.results import Result


def carry_out(jobs: Sequence[Job], ranks: Ranks, reporter: Reporter) -> list[Result]:
    """The jobs must have the same images. Only the first rank writes in a folder's own journal."""
    everyone = range(ranks.count)
    with ExitStack() as held:
        with ranks.stage("begun", of=[0]):
            saved = [_begin(job, ranks, held) for job in jobs] if ranks.leads else []
        with ranks.stage("planned", of=everyone):
            saved = saved or [_join(job, ranks, held) for job in jobs]
            for job, journal in zip(jobs, saved, strict=True):
                job.plan(journal)
                if journal.image_counts() and job.records["checkpoint"].keys() & {"class", "factory"}:
                    with repeatable_kernels():
                        validate_detections(job.folder, journal, job.dataset, job.sweep)
        for job in jobs:
            introduce(job, reporter, ranks.count)
        with ranks.stage("swept", of=everyone):
            _sweep(jobs, saved, ranks, reporter)
        with ranks.stage("finished", of=[0]):
            results = [job.finish(journal) for job, journal in zip(jobs, saved, strict=True)] if ranks.leads else []
    return results or [Result.load(job.folder) for job in jobs]


def _begin(job: Job, ranks: Ranks, held: ExitStack) -> Journal:
    held.enter_context(claimed(job.folder))
    job.refuse_foreign_files()
    journal = held.enter_context(open_journal(job.folder))
    job.begin(journal, ranks.launch)
    if job.records["checkpoint"].keys() >= {"class", "state_sha256"}:
        held.callback(save_final_state, journal, job.sweep.detector)
    return journal


def _join(job: Job, ranks: Ranks, held: ExitStack) -> Journal:
    journal = held.enter_context(open_journal(job.folder)) if (job.folder / journals.FILE_NAME).exists() else None
    if journal is None or journal.note("launch") != ranks.launch:
        raise BenchError(f"{job.folder} is not the folder that rank 0 works in. Put --out on a shared file system.")
    require_same_run(job.folder, journal.note("run"), job.records)
    return journal


def _sweep(jobs: Sequence[Job], saved: Sequence[Journal], ranks: Ranks, reporter: Reporter) -> None:
    samples = jobs[0].dataset.samples
    pending = [sample for sample in samples if any(job.left(sample.name) for job in jobs)]
    if not pending:
        reporter.note("All of it is done already.")
        return
    with ExitStack() as held:
        own = saved
        if ranks.count > 1:
            shard = journals.shard_name(ranks.launch, ranks.index)
            own = [held.enter_context(open_journal(job.folder, shard)) for job in jobs]
        compile_records = [_compile_detector(job, pending) for job in jobs]
        held.enter_context(repeatable_kernels())
        only_audit = not any(cell in job.cells for job in jobs for each in pending for cell in job.left(each.name))
        total = max(len(job.audited_images) for job in jobs) if only_audit else len(samples)
        advance, shown = held.enter_context(reporter.counting("images", total, done=total - len(pending))), 0
        for sample in ranks.share(pending):
            work = [each for each in zip(jobs, saved, own, compile_records, strict=True) if each[0].left(sample.name)]
            _take_image(sample, work)
            for _ in range(shown, shown := ranks.finish_item()):
                advance()


def _compile_detector(job: Job, pending: Sequence[Sample]) -> dict[str, bool]:
    """Compile if the settings ask for it. Returns the keys for `environment` that say what will run."""
    if not job.sweep.settings.compile:
        return {}
    # Only batches of corrupted images run compiled.
    has_batches = job.sweep.settings.batch_size != 1 and any(
        len(CORRUPTED.keys() & job.left(sample.name)) > 1 for sample in pending
    )
    return {"compile": has_batches and job.sweep.detector.compile_detection() is not False}


def _take_image(sample: Sample, work: Sequence[tuple[Job, Journal, Journal, Mapping[str, bool]]]) -> None:
    jobs, name = [job for job, *_ in work], sample.name
    device = jobs[0].sweep.device
    try:
        image = decoded(sample, device)
        views = [job.sweep.view(name, image) for job in jobs]
        cells = [[cell for cell in job.left(name) if cell in job.cells] for job in jobs]
        outcomes = evaluate(list(zip([job.sweep for job in jobs], views, cells, strict=True)))
        for (job, saved, own, compile_record), view, outcome in zip(work, views, outcomes, strict=True):
            job.audit(view, outcome, saved)
            # Not before the first image: a failed compilation leaves no record, and libraries are imported lazily.
            own.note_environment(environment_record() | device_record(device) | dict(compile_record))
            own.add(name, outcome.boxes, outcome.without_gradient, **outcome.notes)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise BenchError(
            f"Out of memory on {device}, with one version of the image {name}. Finished images are saved: free some "
            "memory or change --device, and run the same command."
        ) from None
