"""Compiling is for GPUs. Its tracing, which is the same on a CPU, is tested with backends that need no compiler."""

import pytest
import torch

import bench
from bench.detectors.compiling import Compiled
from tests.support.contract import assert_same_detections


@pytest.fixture
def detectors(gfl_checkpoint):
    torch.compiler.reset()
    yield bench.load_detector(gfl_checkpoint), bench.load_detector(gfl_checkpoint)
    torch.compiler.reset()


def compile_with(backend, detector):
    detector._layers = Compiled(detector._layers, backend)


def assert_agree(detectors, *shape):
    pixels = 255 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    for pair in zip(*(detector.detect(pixels) for detector in detectors), strict=True):
        assert_same_detections(*pair)


def test_one_graph_serves_all_sizes(detectors):
    graphs = []
    compile_with(lambda graph, _: graphs.append(graph) or graph.forward, detectors[0])
    for count, height, width in [(3, 160, 160), (2, 150, 224), (5, 256, 130), (1, 160, 192)]:
        assert_agree(detectors, count, 3, height, width)
    assert len(graphs) == 1


def test_compiled_without_a_compiler_raises(detectors):
    def compile_and_fail(*_):
        raise RuntimeError("no compiler")

    compile_with(compile_and_fail, detectors[0])
    with pytest.raises(bench.BenchError, match="Compiling the model failed.*compile: false"):
        assert_agree(detectors, 2, 3, 160, 192)
