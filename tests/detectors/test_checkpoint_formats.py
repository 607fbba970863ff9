"""Both formats of torch.save, compared with the saved objects and with torch's unrestricted loader."""

import argparse
import collections
import os
import pickle
import random
import struct
import tarfile
import zipfile

import pytest
import torch
from torch import nn

import bench
from bench.detectors.checkpoint import Inert, fields_of, read_checkpoint
from bench.detectors.folding import probe_pixels

both_formats = pytest.mark.parametrize("use_zip", [True, False], ids=["zip", "legacy"])
ELEMENTS = struct.pack("<6f", *range(6))


def save_checkpoint(content, path, use_zip, **options):
    torch.save(content, path, _use_new_zipfile_serialization=use_zip, **options)
    return path


def encode_python_2_string(data):
    return b"T" + struct.pack("<i", len(data)) + data


def encode_value(value):
    return pickle.dumps(value, protocol=2)[2:-1]


def encode_tensor(element_count=6, view=None, offset=0, size=(2, 3), stride=(3, 1)):
    """The opcodes that torch 0.4 under Python 2 wrote for a tensor on a GPU."""
    storage_id = b"(U\x07storagectorch\nFloatStorage\nU\x011U\x06cuda:3" + encode_value(element_count)
    layout = b"".join(map(encode_value, (offset, size, stride)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage_id + encode_value(view) + b"tQ" + layout + b"\x89NtR"


def write_legacy_file(path, opcodes, keys=("1",), element_count=6):
    """A non-zip file whose content is {"value": X}, where `opcodes` build X."""
    header = b"".join(pickle.dumps(value, protocol=2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    storages = (struct.pack("<q", element_count) + ELEMENTS) * len(keys)
    path.write_bytes(header + b"\x80\x02}U\x05value" + opcodes + b"s." + pickle.dumps(list(keys), 2) + storages)
    return path


def assert_refused(path, message):
    with pytest.raises(bench.BenchError, match=message) as error:
        read_checkpoint(path)
    assert not any(word in str(error.value) for word in ("weights_only", "safe_globals", "\n"))


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_read_checkpoint_any_dtype_and_layout_returns_the_saved_tensors(tmp_path, use_zip, protocol):
    values = 50 * torch.rand(4, 6, generator=torch.Generator().manual_seed(0))
    dtypes = "bool uint8 int8 int16 int32 int64 uint16 float16 bfloat16 float64 float8_e4m3fn complex64 complex128"
    expected = {name: values.to(getattr(torch, name)) for name in dtypes.split()}
    expected |= {"whole": values, "slice": values[1:, ::2].T, "expanded": values[2].expand(3, 6)}
    expected |= {"scalar": torch.tensor(7), "empty": torch.zeros(0, 4), "parameter": nn.Parameter(values + 1)}
    expected["with_attribute"] = values + 2
    expected["with_attribute"].note = "text"

    actual = read_checkpoint(save_checkpoint(expected, tmp_path / "m.pth", use_zip, pickle_protocol=protocol))

    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        for attribute in ("__class__", "dtype", "shape", "requires_grad"):
            assert getattr(actual[name], attribute) == getattr(tensor, attribute), name
        assert (actual[name].stride(), actual[name].tolist()) == (tensor.stride(), tensor.tolist()), name
    actual["whole"][1, 2] = -1
    assert actual["slice"][1, 0] == -1, "the two tensors should share a storage"


@both_formats
def test_read_checkpoint_metadata_returns_plain_values_and_stubs(tmp_path, use_zip):
    plain = {"text": "é", "bytes": b"\xff", "set": {1}, "counter": collections.Counter("aab"), "large": 2**3000}
    plain |= {"size": torch.Size([2]), "dtype": torch.half, "device": torch.device("cuda:1")}
    objects = {"args": argparse.Namespace(lr=1), "groups": collections.defaultdict(list, a=[1])}
    objects |= {"history": collections.deque([0.5]), "model": nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))}

    actual = read_checkpoint(save_checkpoint(plain | objects, tmp_path / "m.pth", use_zip))

    assert {name: actual[name] for name in plain} == plain
    assert all(isinstance(actual[name], Inert) for name in objects)
    assert (fields_of(actual["args"]), fields_of(actual["groups"])) == ({"lr": 1}, {"a": [1]})
    layer = fields_of(actual["model"])["_modules"]["1"]
    assert layer.name == "torch.nn.modules.linear.Linear"
    assert torch.equal(fields_of(layer)["_parameters"]["weight"], objects["model"][1].weight)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"view": ("2", 2, 4), "offset": 1, "size": (3,), "stride": (1,)}, [3, 4, 5]),
    ],
    ids=["cuda", "storage-slice"],
)
def test_read_checkpoint_python_2_file_matches_torch(tmp_path, options, expected):
    text = "café " * 100
    opcodes = b"(" + encode_tensor(**options) + encode_python_2_string(text.encode()) + b"c__builtin__\nset\n]\x85Rt"
    path = write_legacy_file(tmp_path / "m.pth", opcodes)
    for content in (read_checkpoint(path), torch.load(path, map_location="cpu", weights_only=False)):
        tensor, *others = content["value"]
        assert (tensor.tolist(), others) == (expected, [text, set()])


def test_read_checkpoint_python_2_numpy_array_returns_a_stub(tmp_path):
    opcodes = b"cnumpy.core.multiarray\nscalar\n" + encode_python_2_string(b"\xff\xfe\x00\x80") + b"\x85R"
    assert isinstance(read_checkpoint(write_legacy_file(tmp_path / "m.pth", opcodes, keys=()))["value"], Inert)


@pytest.mark.parametrize(
    ("opcodes", "options", "message"),
    [
        (encode_tensor(element_count=10**12), {}, "declare more than the file's"),
        (encode_tensor(element_count=-1), {}, "negative|non-negative"),
        (encode_tensor(), {"element_count": 10**12}, "not the declared 24"),
        (encode_tensor(element_count=7), {"element_count": 7}, "has 24 bytes, not the declared 28"),
        (encode_tensor(size=(3, 3)), {}, "out of bounds"),
        (encode_tensor(offset=1), {}, "out of bounds"),
        (encode_tensor(view=("2", 4, 6)), {}, "exceeds"),
        (encode_tensor(), {"keys": ()}, "storage keys differ"),
        (encode_tensor(), {"keys": ("1", "1")}, "storage keys differ"),
        (b"\x8e" + struct.pack("<Q", 2**50), {}, "only .* remain"),
        (b"Nr" + struct.pack("<I", 2**31), {}, "memo index"),
        (b"cbuiltins\nbytearray\n" + encode_value((10**12,)) + b"R", {}, "bytes-like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_checkpoint_inconsistent_legacy_file_raises(tmp_path, opcodes, options, message):
    assert_refused(write_legacy_file(tmp_path / "m.pth", opcodes, **options), f"is cut short.*({message})")


def test_read_checkpoint_short_zip_record_raises(tmp_path):
    with (
        zipfile.ZipFile(save_checkpoint({"a": torch.ones(6)}, tmp_path / "m.pth", True)) as source,
        zipfile.ZipFile(tmp_path / "short.pth", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name)[: 8 if name.endswith("data/0") else None])
    assert_refused(tmp_path / "short.pth", "has 8 bytes, not the declared 24")


@both_formats
def test_read_checkpoint_truncated_at_any_length_raises(tmp_path, use_zip):
    data = save_checkpoint(nn.Linear(2, 2).state_dict(), tmp_path / "m.pth", use_zip).read_bytes()
    for length in [*range(0, len(data), 7), len(data) - 1]:
        (tmp_path / "short.pth").write_bytes(data[:length])
        assert_refused(tmp_path / "short.pth", "is cut short")


def test_read_checkpoint_corrupted_legacy_file_loads_or_raises_one_line(tmp_path):
    data = save_checkpoint({"model": nn.BatchNorm2d(2).state_dict()}, tmp_path / "m.pth", False).read_bytes()
    generator, messages = random.Random(0), []
    for _ in range(500):
        corrupted = bytearray(data)
        corrupted[generator.randrange(len(data))] = generator.randrange(256)
        (tmp_path / "m.pth").write_bytes(corrupted)
        try:
            read_checkpoint(tmp_path / "m.pth")
        except bench.BenchError as error:
            messages.append(str(error))
    assert messages
    assert not any("\n" in message for message in messages)


class Reducer:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_read_checkpoint_pickled_call_is_not_executed(tmp_path, use_zip, protocol):
    marker, path = tmp_path / "marker", tmp_path / "m.pth"
    save_checkpoint({"value": Reducer(os.mkdir, str(marker))}, path, use_zip, pickle_protocol=protocol)
    assert_refused(path, r"loading it would run \w+\.mkdir")
    save_checkpoint({"value": Reducer(torch.save, 1, str(marker))}, path, use_zip, pickle_protocol=protocol)
    assert read_checkpoint(path)["value"].name == "torch.serialization.save"
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists(), "an unrestricted loader should execute the call"


def test_read_checkpoint_call_in_legacy_header_is_not_executed(tmp_path):
    (tmp_path / "m.pth").write_bytes(pickle.dumps(Reducer(os.mkdir, str(tmp_path / "marker"))))
    assert_refused(tmp_path / "m.pth", "loading it would run")
    assert not (tmp_path / "marker").exists()


def test_read_checkpoint_build_opcode_does_not_modify_an_allowlisted_class(tmp_path):
    opcodes = b"ccollections\nCounter\n" + encode_value((None, {"injected": 1})) + b"b"
    read_checkpoint(write_legacy_file(tmp_path / "m.pth", opcodes, keys=()))
    assert not hasattr(collections.Counter, "injected")


def test_read_checkpoint_other_archives_raise_with_their_format(tmp_path):
    path = save_checkpoint({"a": torch.ones(1)}, tmp_path / "m.pth", True)
    with tarfile.open(tmp_path / "m.tar", "w") as archive:
        archive.add(path, "m.pth")
    assert_refused(tmp_path / "m.tar", "is a tar archive")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("m/constants.pkl", pickle.dumps(()))
    assert_refused(path, "is a TorchScript archive")


def test_load_detector_legacy_mmengine_checkpoint_matches_the_zip_file(gfl_checkpoint, tmp_path):
    content = torch.load(gfl_checkpoint, weights_only=False)
    assert type(content["message_hub"]["log_scalars"]["train/loss"]).__name__ == "HistoryBuffer"
    paths = gfl_checkpoint, save_checkpoint(content, tmp_path / "m.pth", False)
    expected, actual = (bench.load_detector(path).detect(probe_pixels(96))[0] for path in paths)
    assert len(expected.scores)
    assert all(map(torch.equal, actual, expected))


def test_load_detector_legacy_ultralytics_checkpoint_matches_the_zip_file(tmp_path):
    from tests.detectors.test_ultralytics import build_untrained_model, save

    zip_path = save(tmp_path / "zip.pt", build_untrained_model("yolov8n"))
    paths = zip_path, save_checkpoint(torch.load(zip_path, weights_only=False), tmp_path / "legacy.pt", False)
    expected, actual = (bench.load_detector(path).detect(probe_pixels(96))[0] for path in paths)
    assert len(expected.scores)
    assert all(map(torch.equal, actual, expected))
