import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest

from dancerec import storage
from dancerec.config.settings import Added, Settings, SoundSettings
from dancerec.errors import DancerecError
from dancerec.features import store
from dancerec.features.mel import Mel
from dancerec.features.store import Store, StoredClips, Writer
from dancerec.streams import features_for
from tests import files


def fill(table, keys):
    writer = Writer({"f": table}, keys)
    for key in keys:
        writer.add(
            key, f"digest-{key}", {"f": None if key == "mute" else {"x": np.array([len(key)])}}
        )
    writer.commit()


@pytest.fixture
def table(tmp_path):
    return Store(str(tmp_path)).table("f", "recipe")


@pytest.mark.parametrize("on_s3", [False, True])
def test_rows_come_back_in_the_order_asked(on_s3, table, request):
    table = Store(request.getfixturevalue("s3")).table("f", "recipe") if on_s3 else table
    fill(table, ["a", "mute", "ccc"])
    stored = StoredClips.find(["ccc", "absent", "mute", "a"], {"f": table})
    assert stored.lacking() == {"absent": ("f",)}
    assert stored.has_input(["f"]).tolist() == [True, False, False, True]
    assert stored.digests == ["digest-ccc", None, "digest-mute", "digest-a"]
    assert [arrays and arrays["x"].item() for arrays in stored.load_all("f")] == [3, None, None, 1]
    assert stored.take([3, 0]).load(1)["f"]["x"].item() == 3


def test_a_few_clips_are_sent_without_the_names_of_other_shards(table):
    for key in "abc":
        fill(table, [key])
    stored = StoredClips.find(list("abc"), {"f": table})
    sent = pickle.dumps(stored.take([1]))
    assert sum(shard.encode() in sent for shard in table.index()["shard"].to_pylist()) == 1
    assert pickle.loads(sent).load(0)["f"]["x"].item() == 1
    assert stored.take([]).load_all("f") == StoredClips.find([], {"f": table}).load_all("f") == []


def test_a_batch_that_runs_again_adds_nothing_twice(table, monkeypatch):
    monkeypatch.setattr(store, "COMMIT_SECONDS", 0)
    Writer({"f": table}, ["a", "b"]).add("a", "digest", {"f": None})  # then the worker is killed
    assert table.index()["key"].to_pylist() == ["a"]
    fill(table, ["a", "b"])
    assert sorted(table.index()["key"].to_pylist()) == ["a", "b"]


def test_jobs_may_share_a_store(tmp_path):
    def job(number):
        table = Store(str(tmp_path)).table("f", "recipe")
        for batch in range(15):
            keys = ["x" * (batch + n) for n in range(1, number + 2)]
            fill(table, keys)
            loaded = StoredClips.find(keys, {"f": table}).load_all("f")
            assert [arrays["x"].item() for arrays in loaded] == list(map(len, keys))

    with ThreadPoolExecutor() as pool:
        list(pool.map(job, [0, 1, 1, 2]))


def test_a_damaged_shard_is_named_and_deleting_it_heals(table, tmp_path):
    fill(table, ["a"])
    stored = StoredClips.find(["a"], {"f": table})
    [shard] = tmp_path.rglob("*.parquet")
    shard.write_bytes(b"rubbish")
    with pytest.raises(DancerecError, match=f"{shard.name} is damaged"):
        stored.load(0)
    shard.unlink()
    assert StoredClips.find(["a"], {"f": table}).lacking() == {"a": ("f",)}


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(DancerecError, match="Upgrade"):
        Store(str(tmp_path))


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ({"flow.full_speed": 1}, {"flow"}),
        ({"chunks.count": 5}, {"frames", "flow"}),
        ({"mel.max_seconds": 10}, {"mel"}),
        ({"vision.epochs": 1, "resources.extract_workers": 9, "seed": 1}, set()),
    ],
)
def test_a_setting_moves_only_the_features_that_depend_on_it(change, stale, tmp_path):
    before, after = (
        Store(str(tmp_path)).tables(features_for(settings))
        for settings in (Settings(), Settings().changed(change))
    )
    assert {name for name in before if before[name].location != after[name].location} == stale


def test_a_new_setting_orphans_no_table_and_a_saved_model_keeps_the_old_behaviour():
    class Later(SoundSettings):
        bands: Annotated[int, Added(was=128)] = 64

    then = SoundSettings(max_seconds=30)
    assert Later.from_recipe(then.recipe()).bands == 128
    assert Mel(Later(max_seconds=30, bands=128)).recipe == Mel(then).recipe
    assert Mel(Later(max_seconds=30)).recipe != Mel(then).recipe


def test_a_key_changes_with_the_file_and_the_stretch(tmp_path):
    path = str(tmp_path / "clip")
    storage.write_bytes(path, b"one")
    keys = [files.source(path).key, files.source(path).key, files.source(path, 1).key]
    storage.write_bytes(path, b"two")
    assert len({*keys, files.source(path).key}) == 3
