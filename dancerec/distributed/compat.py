"""All that relies on Ray's private names. Read this file first when Ray is upgraded."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray._private import ray_constants, state, utils
from ray.train.torch.config import TorchConfig, _TorchBackend


def autoscaler_config() -> Any:
    return state.state.get_cluster_config()


def local_head_address() -> str | None:
    """What `ray start --head` left on this machine."""
    return utils.read_ray_address()


def stay_on_loopback() -> None:
    """Ray reads this switch when it is imported, so its variable would come too late."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def torch_config(device: str) -> TorchConfig:
    on_loopback = ray.util.get_node_ip_address() == "127.0.0.1"
    config = _OneMachineConfig if on_loopback else TorchConfig
    return config(backend="nccl" if device == "cuda" else "gloo")


class _OneMachineBackend(_TorchBackend):
    """Workers meet at a file. Torch's TCP store would listen on every interface, and ask DNS."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        meeting = Path(tempfile.gettempdir(), f"dancerec-{uuid.uuid4().hex}").as_uri()

        def join(rank: int) -> None:
            dist.init_process_group(backend_config.backend, meeting, world_size=size, rank=rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])


class _OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_OneMachineBackend]:
        return _OneMachineBackend
