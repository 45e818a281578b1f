import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines.files import Location
from pipelines.petastorm_reader import read_shard


@pytest.fixture
def folder(tmp_path):
    """Five row groups of uneven size in two files, and an empty file."""
    (tmp_path / "some rows").mkdir()
    for name, ids in (("a", range(25)), ("b", range(25, 37)), ("c", [])):
        columns = {"id": pa.array(ids, pa.int64())}
        columns["pair"] = pa.array([[i, -i] for i in ids], pa.list_(pa.int32()))
        pq.write_table(pa.table(columns), tmp_path / f"some rows/{name}.parquet", row_group_size=10)
    return Location.of(tmp_path / "some rows")


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_the_ranks_together_read_every_row_once(folder, ranks):
    groups = [group for rank in range(ranks) for group in read_shard(folder, rank, ranks, seed=4)]
    assert sorted(np.concatenate([group["id"] for group in groups])) == list(range(37))
    assert all(np.array_equal(group["pair"][:, 1], -group["id"]) for group in groups)


def test_a_seed_fixes_the_order(folder):
    first, again, other = ([g["id"][0] for g in read_shard(folder, seed=s)] for s in (1, 1, 2))
    assert first == again != other


def test_a_delta_table_is_refused(folder):
    (folder / "_delta_log" / "0.json").write_bytes(b"")
    with pytest.raises(ValueError, match="Delta table"):
        next(read_shard(folder))
