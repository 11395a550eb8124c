import contextlib
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st

from quantizer.checkpoint.headers import ITEM_BYTES, TensorSpec, encode_header, read_header
from quantizer.checkpoint.pickles import read_pickle_header
from quantizer.errors import BadInput
from quantizer.stores import open_store

shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)
names = st.text(min_size=1).filter(lambda name: name.isprintable() and name != "__metadata__")
specs = st.lists(
    st.builds(TensorSpec, names, st.sampled_from(sorted(ITEM_BYTES)), shapes),
    unique_by=lambda spec: spec.name,
)
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from([0, 2, 2**62]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
PAIR = [TensorSpec("a", "F32", (2, 2)), TensorSpec("b", "U8", (0,))]
# `torch.save({"w": torch.zeros(2, 3)})`, in pickle's readable protocol.
PICKLED = (
    b"(dVw\nctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI6\ntQ"
    b"I0\n(I2\nI3\nt(I3\nI1\ntI00\ntRs."
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")

    def read(data, reader=read_header):
        (folder / "weights").write_bytes(data)
        store = open_store(folder)
        return [
            TensorSpec(each.name, each.dtype, each.shape) for each in reader(store, store.list()["weights"])
        ]

    return read


def file_of(tensors):
    return encode_header(tensors) + bytes(sum(tensor.size for tensor in tensors))


def archive_of(pickled):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("model/data.pkl"), pickled, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("model/data/0"), bytes(24))
    return data.getvalue()


def assert_sound(tensors, size):
    for tensor in tensors:
        assert len(tensor.name.encode()) >= len(tensor.name)
        assert np.empty(tensor.shape, f"u{ITEM_BYTES[tensor.dtype]}").nbytes == tensor.size <= size


@given(specs)
def test_a_header_reads_as_the_safetensors_library_reads_it(read, tensors):
    theirs = safetensors.deserialize(file_of(tensors))
    assert set(read(file_of(tensors))) == set(tensors)
    assert {TensorSpec(name, each["dtype"], tuple(each["shape"])) for name, each in theirs} == set(tensors)


@given(st.sampled_from("ab"), st.sampled_from(["dtype", "shape", "data_offsets", None]), anything)
def test_any_value_in_a_header_gives_tensors_or_a_message(read, name, key, value):
    entries = json.loads(encode_header(PAIR)[8:])
    entries[name] = entries[name] | {key: value} if key else value
    text = json.dumps(entries).encode()
    with contextlib.suppress(BadInput):
        assert_sound(read(len(text).to_bytes(8, "little") + text + bytes(16)), 16)


@given(
    st.sampled_from(["header", "archive", "pickle"]), st.integers(0, 350), st.binary(min_size=1, max_size=5)
)
def test_damaged_bytes_give_tensors_or_a_message(read, part, at, noise):
    data = {"header": file_of(PAIR), "archive": archive_of(PICKLED), "pickle": PICKLED}[part]
    at %= len(data)
    data = data[:at] + noise + data[at + len(noise) :]
    data = archive_of(data) if part == "pickle" else data
    with contextlib.suppress(BadInput):
        assert_sound(read(data, read_header if part == "header" else read_pickle_header), len(data))


@pytest.mark.parametrize(
    ("pickled", "message"),
    [
        (PICKLED.replace(b"(I2\n", b"(I2000000000\n"), "w is larger than weights"),
        (PICKLED.replace(b"(I2\n", b"(I-2\n"), "has the shape"),
        (pickle.dumps({"step": 1}), "is not plain weights"),
    ],
    ids=["expanded", "negative", "no tensor"],
)
def test_the_sizes_that_a_pickle_claims_are_checked(read, pickled, message):
    assert read(archive_of(PICKLED), read_pickle_header) == [TensorSpec("w", "F32", (2, 3))]
    with pytest.raises(BadInput, match=message):
        read(archive_of(pickled), read_pickle_header)
