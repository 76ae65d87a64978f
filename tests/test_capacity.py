import socket
import subprocess
import sys

import pytest

from dancerec.config.settings import ResourceSettings
from dancerec.distributed import compat, connection, preflight
from dancerec.distributed.capacity import Capacity, Node
from dancerec.errors import DancerecError

HEAD, GPU_NODE = Node(0), Node(16, gpus=1)


def capacity(alive, possible=None, **settings):
    return Capacity(ResourceSettings(**settings), alive, possible or alive)


def test_workers_follow_an_autoscaling_cluster():
    cluster = capacity([HEAD], [HEAD, *[GPU_NODE] * 20])
    gpus = cluster.gpu_pool()
    assert gpus == (1, 20, 0, 1, "cuda")
    assert cluster.cpu_pool(beside=gpus) == (1, 300, 1, 0, "cpu")
    assert cluster.training_workers(batch=32) == (1, 8, 16, 1, "cuda")


def test_a_laptop_is_not_filled_past_its_memory():
    laptop = capacity([Node(12, memory_bytes=6e9)])
    assert laptop.cpu_pool()[:2] == (4, 4)
    assert laptop.training_workers(batch=16) == (1, 1, 12, 0, "cpu")


def test_workers_can_be_set():
    cluster = capacity([Node(2), Node(8, gpus=2)], gpus=False, train_workers=3, extract_workers=5)
    assert cluster.training_workers(batch=16) == (3, 3, 2, 0, "cpu")
    assert cluster.cpu_pool()[:2] == (5, 5)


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
