"""A header that claims more than the file holds, or than memory can, is refused unread."""

import io
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy
from samples import catalog_of, refusal

from nudg.data import listing
from nudg.data.sources import claimed_sizes

ARRAYS = {"features": np.random.default_rng(0).random((40, 500), np.float32), "labels": np.arange(40) % 2}


def header(shape):
    content = io.BytesIO()
    npy.write_array_header_1_0(content, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return content.getvalue()


def with_member(name, content):
    np.savez("data.npz", **{key: values for key, values in ARRAYS.items() if key != name})
    with zipfile.ZipFile("data.npz", "a") as archive:
        archive.writestr(f"{name}.npy", content)
    return "data.npz"


@pytest.mark.parametrize("name", ["features", "labels", "domains"])
def test_an_array_that_claims_305_gib(name):
    file = with_member(name, header((80_000_000, 1024)) + bytes(64))
    assert "claims 327,680,000,000 bytes, and it holds 64" in refusal("inspect", file)


@pytest.mark.parametrize(
    "content",
    [header((-5, 3)), header((0, 10**30)), header((4, 4)).replace(b"}", b"("), b"no array at all"],
    ids=["negative", "overflowing", "unclosed", "text"],
)
def test_a_header_that_makes_no_sense(content):
    assert "damaged" in refusal("inspect", with_member("features", content))


def test_a_bare_array_is_not_opened():
    Path("data.npy").write_bytes(header((80_000_000, 1024)))
    assert "not a whole .npz" in refusal("inspect", "data.npy")


@pytest.mark.parametrize("file", ["data.npz", "data.parquet"])
def test_a_whole_file_that_memory_cannot_hold(file, monkeypatch):
    np.savez_compressed("data.npz", **ARRAYS)
    pq.write_table(pa.table({name: list(values) for name, values in ARRAYS.items()}), "data.parquet")
    monkeypatch.setattr(claimed_sizes, "memory_size", lambda: 4 * ARRAYS["features"].nbytes)
    assert len(catalog_of(file)) == 40
    monkeypatch.setattr(claimed_sizes, "memory_size", lambda: ARRAYS["features"].nbytes)
    assert "of memory" in refusal("inspect", file)


def test_memory_that_runs_out_all_the_same():
    np.savez("data.npz", **ARRAYS)
    with mock.patch.object(npy, "read_array", side_effect=MemoryError):
        assert "does not fit" in refusal("inspect", "data.npz")


def test_a_manifests_rows_are_counted_before_they_are_read(monkeypatch):
    pq.write_table(pa.table({"path": ["a.png"] * 40, "label": ["cat"] * 40}), "list.parquet")
    monkeypatch.setattr(listing, "MAX_IMAGES", 39)
    with mock.patch.object(pq, "read_table", side_effect=AssertionError):
        assert "more than 39" in refusal("inspect", "list.parquet")
