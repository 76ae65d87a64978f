"""A store with few files, which training reads with few requests."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from dancerec import storage
from dancerec.features.store import Store, StoredClips
from dancerec.features.store import table as tables
from dancerec.training import dataset


def put(table, *numbers, size=1):
    rows = [(str(n), "digest", {"x": np.full(size, n, "i4")} if n % 7 else None) for n in numbers]
    table.write(f"{numbers[0]:08}", rows)


def compact(table):
    while merges := table.merges():
        for shards in merges:
            table.merge(shards)


def assert_holds(stored, numbers):
    assert [one and one["x"][0] for one in stored.load_all("x")] == [
        n if n % 7 else None for n in numbers
    ]


def find(table, numbers):
    return StoredClips.find(list(map(str, numbers)), {"x": table})


@given(
    st.lists(
        st.lists(st.integers(0, 60), min_size=1, max_size=2, unique=True), min_size=3, max_size=30
    )
)
def test_whatever_was_committed_ends_as_one_row_per_clip_in_few_files(tmp_path_factory, batches):
    table = Store(str(tmp_path_factory.mktemp("store"))).table("x", 1)
    for batch in batches:
        put(table, *batch)
    numbers = sorted({number for batch in batches for number in batch})
    found_before = find(table, numbers)
    compact(table)
    assert_holds(found_before, numbers)
    assert_holds(find(table, numbers), numbers)
    assert sorted(map(int, pd.read_parquet(table.location)["key"])) == numbers
    assert len(storage.walk(table.location)) <= 9


@pytest.mark.parametrize("survives", [0, 1, 2, 7])
def test_a_compaction_that_is_killed_loses_nothing(survives, tmp_path, monkeypatch):
    table, changes = Store(str(tmp_path)).table("x", 1), iter(range(survives))
    for number in range(12):
        put(table, number)
    [shards] = table.merges()

    def or_die(change):
        return lambda *arguments: [next(changes), change(*arguments)]

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(storage, "write_bytes", or_die(storage.write_bytes))
        patch.setattr(storage, "remove", or_die(storage.remove))
        table.merge(shards)
    assert_holds(find(table, range(12)), range(12))
    compact(table)
    assert sorted(map(int, table.index()["key"].to_pylist())) == list(range(12))


def test_jobs_read_and_write_while_two_others_compact(tmp_path):
    is_done = threading.Event()

    def job(first):
        table = Store(str(tmp_path)).table("x", 1)
        for last in range(first, first + 60):
            put(table, last)
            assert_holds(find(table, range(first, last + 1)), range(first, last + 1))

    def keep_compacting():
        while not is_done.is_set():
            compact(Store(str(tmp_path)).table("x", 1))

    with ThreadPoolExecutor() as pool:
        compactors = [pool.submit(keep_compacting) for _ in range(2)]
        try:
            list(pool.map(job, [0, 100]))
        finally:
            is_done.set()
        assert [one.result() for one in compactors] == [None, None]
    assert len(list(tmp_path.rglob("*.parquet"))) < 30


def test_compressed_shards_in_folders_are_compacted_too(tmp_path):
    table = Store(str(tmp_path)).table("x", 1)
    for number in range(1, 7):
        for twin in "ab":
            rows = {"rows": f'[["{number}"], ["digest"], [true]]'}
            data = pa.array([safetensors.numpy.save({"x": np.array([number])})], pa.large_binary())
            shard = pa.table(
                {"key": [str(number)], "digest": ["digest"], "arrays": data}, metadata=rows
            )
            pq.write_table(shard, sink := pa.BufferOutputStream(), compression="zstd")
            storage.write_bytes(
                f"{table.location}/{number}/{twin}.parquet", sink.getvalue().to_pybytes()
            )
    compact(table)
    assert_holds(find(table, range(1, 7)), range(1, 7))
    assert len(list(tmp_path.glob("x-*/*"))) == 2


def test_training_takes_a_request_per_twenty_examples_and_any_workers_share_the_same_batches(
    s3, monkeypatch
):
    """With `vision`'s three tables, and every size a hundredth of the real one."""
    for module, name in (
        (dataset, "IN_MEMORY_BYTES"),
        (dataset, "_BLOCK_BYTES"),
        (tables, "_FULL_BYTES"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name) / 100)
    store, count = Store(s3), 7000
    own = {name: store.table(name, 1) for name in ("x", "flow", "pose")}
    for table, size in zip(own.values(), (600, 400, 50), strict=True):
        for first in range(0, count, 250):
            put(table, *range(first, first + 250), size=size)
        compact(table)
    member = [number for number in range(0, count, 2) if number % 7]
    blocks = dataset.Blocks(StoredClips.find(list(map(str, member)), own), batch_size=16)
    requests, batches = [], blocks.shuffled(len(member) // 16 + 1, np.random.default_rng(0))
    storage.s3.client(signed=True).meta.events.register(
        "before-send.s3", lambda **_: requests.append(1)
    )
    for rank in range(4):
        mine = batches[:, blocks.places(rank, 4)]
        read = [[clip["x"]["x"][0] for clip in batch] for batch in blocks.read(mine)]
        assert read == np.array(member)[mine].tolist()
    storage.s3.client.cache_clear()
    assert 0 < len(requests) <= batches.size / 20
    assert len(set(batches.flat)) == len(member)
    assert np.ptp(batches, axis=1).min() > len(member) / 2
