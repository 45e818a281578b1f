import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fum_model.rows import padded
from pipelines import arrays


@pytest.mark.parametrize("shape", [(3, 2), (3, 0), (0, 2)])
def test_rows_of_a_matrix_come_back_from_bytes(shape):
    matrix = np.random.default_rng(0).random(shape[::-1], np.float32).T
    stored, rows = arrays.to_bytes(matrix), np.arange(shape[0])[::-1]
    assert stored.to_pylist() == [row.tobytes() for row in matrix]
    assert arrays.from_bytes(stored, np.float32, rows).tolist() == matrix[rows].tolist()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.lists(st.sampled_from("abcx")), min_size=1))
def test_lists_of_known_ids_come_back_from_bytes(lists):
    pairs = arrays.pairs_of(pa.array(lists, pa.list_(pa.string())), pa.array(list("abc")))
    stored = arrays.pairs_to_bytes(pairs, len(lists)).to_numpy(zero_copy_only=False)
    rows = padded(arrays.bytes_to_pairs(stored), len(lists))
    assert [np.array(list("abc"))[row[row >= 0]].tolist() for row in rows] == [
        [item for item in items or [] if item != "x"] for items in lists
    ]
