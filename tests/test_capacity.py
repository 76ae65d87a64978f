import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec.config.settings import ResourceSettings, Settings
from dancerec.distributed import compat, connection, preflight
from dancerec.distributed.capacity import Capacity, Network, Node
from dancerec.errors import DancerecError
from dancerec.training.recipe import with_batches_for

HEAD, GPU_NODE = Node(0), Node(16, gpus=1)


VISION, AUDIO = Network(cost=1e6, most_workers=64), Network(cost=1e5, most_workers=64)


def capacity(nodes, **settings):
    return Capacity(ResourceSettings(**settings), nodes)


def sizes(cluster, networks):
    return {tuple(share): w.count for w, share in cluster.training_groups(networks)}


def test_all_gpus_train_and_the_costliest_networks_get_the_most():
    cluster = capacity([HEAD, *[GPU_NODE] * 64])
    assert sizes(cluster, [VISION, AUDIO] * 2) == {(0,): 29, (2,): 29, (1,): 3, (3,): 3}
    assert cluster.gpu_pool()[:4] == (64, 0, 1, "cuda")


@given(
    st.integers(1, 70),
    st.lists(st.tuples(st.floats(1, 1e6), st.integers(1, 64)), min_size=1, max_size=14),
)
def test_every_network_is_trained_once_by_workers_that_exist(gpus, networks):
    networks = [Network(*one) for one in networks]
    groups = sizes(capacity([GPU_NODE] * gpus), networks)
    assert sorted(number for share in groups for number in share) == list(range(len(networks)))
    assert sum(groups.values()) <= gpus
    assert all(size <= networks[n].most_workers for share, size in groups.items() for n in share)


def test_a_laptop_is_not_filled_past_its_memory():
    laptop = capacity([Node(12, memory_bytes=9e9)])
    assert laptop.cpu_pool().count == 6
    assert [workers[:2] for workers, _ in laptop.training_groups([VISION] * 6)] == [(1, 6)] * 2


def test_workers_can_be_set():
    cluster = capacity([Node(2), Node(8, gpus=2)], gpus=False, train_workers=3, extract_workers=5)
    assert cluster.training_groups([VISION]) == [((3, 2, 0, "cpu", True, 0), [0])]
    assert cluster.cpu_pool().count == 5


def test_a_large_corpus_gets_batches_that_64_gpus_can_share_and_a_small_one_is_refused_them():
    asked = Settings().changed({"resources.train_workers": 64})
    large = with_batches_for(520_000, asked)
    assert (large.vision.batch_size, large.audio.batch_size) == (512, 512)
    assert large.vision.learning_rate == pytest.approx(3e-4 * 32**0.5)
    assert with_batches_for(520_000, large) == large
    assert with_batches_for(520_000, Settings(preset="paper")) == Settings(preset="paper")
    with pytest.raises(DancerecError, match="at most 16 can share a batch of vision"):
        with_batches_for(1000, asked)


@pytest.mark.parametrize(
    "settings", [{"gpus": True}, {"gpu_workers": 1}, {"extract_workers": 5}, {"train_workers": 5}]
)
def test_what_can_never_be_met_is_an_error(settings):
    with pytest.raises(DancerecError, match="can never have"):
        capacity([Node(4)], **settings).check()


def test_only_a_head_that_answers_is_joined(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS")
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        monkeypatch.setattr(compat, "local_head_address", lambda: address)
        assert connection._find_cluster() == address
    assert connection._find_cluster() is None
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(DancerecError, match="No Ray cluster answers"):
        connection._find_cluster()


def test_results_are_not_put_where_ray_deletes_them():
    with pytest.raises(DancerecError, match="absolute path"):
        preflight.refuse_temporary("/tmp/ray/session/runtime_resources/working_dir_files/pkg/out")


def test_one_process_can_start_one_private_cluster_after_another():
    script = """
import ray
from dancerec.distributed.connection import private_cluster

for number in (3, 4):
    with private_cluster(num_cpus=1, log_to_driver=False):
        print(ray.get(ray.remote(lambda n: n * n).remote(number)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert done.stdout.split() == [b"9", b"16"], done.stderr
