"""What a sweep asks of a GPU, counted on the meta device, which takes the same path but holds no values."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.corruptions import NAMES, SEVERITIES
from bench.corruptions.apply import corrupted_versions

CONDITIONS = [(name, severity) for name in NAMES for severity in SEVERITIES]
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}  # such as item, nonzero and masks


class Traffic(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        self.counts["waits"] += bool(WAITING & set(operator.tags))
        self.counts["kernels"] += not operator.is_view
        copy = operator is torch.ops.aten._to_copy.default
        if copy and arguments[0].is_meta and options.get("device") == torch.device("cpu"):
            self.counts["downloads"] += 1
            return torch.zeros_like(arguments[0], device="cpu")
        result = operator(*arguments, **options)
        from_host = any(torch.is_tensor(each) and each.is_cpu and (copy or each.ndim) for each in arguments)
        self.counts["uploads"] += from_host and torch.is_tensor(result) and result.is_meta
        return result


def traffic_of(work):
    with Traffic() as traffic:
        work()
    return traffic.counts


def test_the_counter_sees_each_kind():
    on_device = torch.empty(3, device="meta")
    counts = traffic_of(
        lambda: (on_device.cpu().sum().item(), on_device.copy_(torch.ones(3)), torch.ones(1).to("meta"))
    )
    assert (counts["waits"], counts["downloads"], counts["uploads"]) == (1, 1, 2)


@pytest.fixture(scope="module")
def counts():
    image = torch.empty(3, 480, 640, dtype=torch.uint8, device="meta")
    first = traffic_of(lambda: list(corrupted_versions(image, CONDITIONS, 0)))
    assert first["uploads"] > 100  # the tables
    return traffic_of(lambda: list(corrupted_versions(image, CONDITIONS, 0)))


def test_one_copy_each_way_and_no_other_wait(counts):
    assert (counts["waits"], counts["downloads"], counts["uploads"]) == (0, 1, 1)


def test_few_kernels(counts):
    assert counts["kernels"] < 4000
