"""Between Arrow columns and NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from fum_model.rows import Ints, owners


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def to_micros(times: pa.Array) -> Ints:
    return times.cast(pa.int64()).to_numpy()


def to_times(values: Ints) -> pa.Array:
    return pa.array(values, pa.timestamp("us", "UTC"))


def lengths_of(lists: pa.Array) -> Ints:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def rows_of(ids: pa.Array, known: pa.Array) -> Ints:
    """Where each id stands in `known`; -1 if nowhere."""
    return pc.index_in(ids, known).fill_null(-1).to_numpy().astype(np.int64)


def pairs_of(lists: pa.Array, known: pa.Array) -> Ints:
    """[2, n]: for each known id in the lists, its list's number and its row in `known`."""
    pairs = np.stack([owners(lengths_of(lists)), rows_of(lists.flatten(), known)])
    return pairs.compress(pairs[1] >= 0, 1)


def to_lists(values: pa.Array | NDArray[Any], lengths: Ints) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def matrix_to_lists(matrix: NDArray[Any]) -> pa.Array:
    return to_lists(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))


def to_bytes(matrix: NDArray[Any]) -> pa.Array:
    """Each row as one binary value, which Spark moves far faster than a list of floats."""
    kind, data = pa.binary(matrix.shape[1] * matrix.itemsize), pa.py_buffer(matrix.tobytes())
    return pa.Array.from_buffers(kind, len(matrix), [None, data]).cast(pa.binary())


def from_bytes(
    values: pa.Array | NDArray[np.object_], dtype: DTypeLike, rows: Ints | None = None
) -> NDArray[Any]:
    """The matrix that `to_bytes` was given, or these `rows` of it."""
    parts = np.asarray(values) if rows is None else np.asarray(values)[rows]
    flat = np.frombuffer(bytearray().join(parts), dtype)
    return flat.reshape(len(parts), len(flat) // max(1, len(parts)))


def pairs_to_bytes(pairs: Ints, count: int) -> pa.Array:
    """Each of `count` lists as one binary value. Petastorm reads no lists of unequal lengths."""
    ends = 4 * np.searchsorted(pairs[0], np.arange(count + 1))
    buffers = [pa.py_buffer(array.astype(np.int32)) for array in (ends, pairs[1])]
    return pa.Array.from_buffers(pa.binary(), count, [None, *buffers])


def bytes_to_pairs(values: NDArray[np.object_]) -> NDArray[Any]:
    """As int32, since a file's histories are held padded."""
    lengths = np.fromiter(map(len, values), np.int64) // 4
    pairs = np.stack([owners(lengths), np.frombuffer(b"".join(values), np.int32)])
    return pairs.astype(np.int32)
