"""PGD-1, 2 and 4 with their detections, beside three textbook runs on the stock mmdet model."""

import time

import torch

import bench
from bench.cli.long_job import keep_freed_memory
from bench.config import load_config
from bench.data.classes import match_classes
from bench.data.images import read_image
from bench.data.loading import load_dataset
from bench.devices import repeatable_kernels
from bench.evaluation.sweep import Sweep, evaluate
from bench.evaluation.view import decoded
from tests.speed.rows import TEACHER, VOC5, Row
from tests.support import stock_mmdet
from tests.support.textbook import textbook_pgd

STEPS = (1, 2, 4)
WARM_UP = 2


def rows():
    yield attack_row(TEACHER, VOC5, "cpu", images=25)


def attack_row(checkpoint, data, device, images, same_pixels=0.99):
    """For an mmdet 3 checkpoint whose loss is the same in eval mode. The two sides take turns, image by image."""
    keep_freed_memory()
    detector, (stock, config) = bench.load_detector(checkpoint, device=device), stock_mmdet.load(checkpoint)
    match = match_classes(detector.classes, load_dataset(data).with_mmdet_voc_boxes(), {})
    sweep, stock = Sweep(detector, match, load_config(), torch.device(device)), stock.to(device)
    ours, theirs = [], []
    for sample in match.dataset.limited(WARM_UP + images, seed=1).samples:
        started = time.perf_counter()
        with repeatable_kernels():
            view = sweep.view(sample.name, decoded(sample, sweep.device))
            evaluate([(sweep, view, [f"pgd-{steps}" for steps in STEPS])])
        middle = time.perf_counter()
        attacked = [_textbook(stock, config, sample, view, steps) for steps in STEPS]
        ours.append(middle - started)
        theirs.append(time.perf_counter() - middle)
    # Later steps magnify the rounding of gradients that are nearly zero.
    same = (sweep.picture(sample, "pgd-1") == attacked[0][0].round()).float().mean().item()
    assert same >= same_pixels, f"only {same:.1%} of PGD-1's pixels are the textbook's"
    work = f"PGD-1, 2 and 4, {detector.details['architecture']} {detector.details['input']}, {device}, per image"
    ours, theirs = (sum(seconds[WARM_UP:]) / images for seconds in (ours, theirs))
    return Row(work, ours, "three textbook runs on the stock model", theirs, "2x", f"{images} images")


def _textbook(stock, config, sample, view, steps):
    batch = stock_mmdet.prepared(stock, config, read_image(sample))
    samples, normaliser = batch["data_samples"], stock.data_preprocessor
    samples[0].gt_instances.bboxes, samples[0].gt_instances.labels = view.targets
    samples[0].ignored_instances.bboxes = view.targets.boxes[:0]
    rows, columns = (padded - own for padded, own in zip(batch["inputs"].shape[2:], view.pixels.shape[2:], strict=True))

    def inputs(pixels):
        return torch.nn.functional.pad((pixels - normaliser.mean) / normaliser.std, (0, columns, 0, rows))

    def loss(pixels):
        return stock.parse_losses(stock.loss(inputs(pixels), samples))[0]

    pixels = textbook_pgd(loss, view.pixels.contiguous(), eps=8, step_size=2, steps=steps)
    with torch.no_grad():
        stock.predict(inputs(pixels), samples, rescale=False)[0].pred_instances.cpu()
    return pixels
