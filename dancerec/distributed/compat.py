"""All that relies on Ray's private names. Read this file first when Ray is upgraded."""

import json
import os
import re
import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray._private import ray_constants, utils
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv


class AutoscalerReport(NamedTuple):
    round: float  # changes each time that it has looked at the demand
    is_adding_nodes: bool


def autoscaler_report() -> AutoscalerReport | None:
    """None if the cluster has no autoscaler. Ray has two, and runs one idly on any head."""
    gcs = internal_kv.internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True):
        if not any(node.instance_id for node in get_cluster_resource_state(gcs).node_states):
            return None
        reply = autoscaler_pb2.GetClusterStatusReply  # type: ignore[attr-defined]
        state = reply.FromString(gcs.get_cluster_status()).autoscaling_state
        adding = (
            state.pending_instance_requests,
            state.pending_instances,
            state.failed_instance_requests,
        )
        return AutoscalerReport(state.last_seen_cluster_resource_state_version, any(adding))
    status = json.loads(
        internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}"
    )
    report = status.get("autoscaler_report", {})
    if all(re.fullmatch(r"node_[0-9a-f]{56}", kind) for kind in report.get("active_nodes", ())):
        return None
    return AutoscalerReport(
        status["time"], any([report["pending_nodes"], report["pending_launches"]])
    )


def local_head_address() -> str | None:
    """What `ray start --head` left on this machine."""
    return utils.read_ray_address()


def stay_on_loopback() -> None:
    """Ray reads this switch when it is imported, so its variable would come too late."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def torch_config(device: str) -> Any:
    import torch.distributed as dist
    from ray.train.torch.config import TorchConfig, _TorchBackend

    class OneMachineBackend(_TorchBackend):
        """Workers meet at a file. Torch's TCP store would listen everywhere, and ask DNS."""

        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            size = len(worker_group)
            meeting = Path(tempfile.gettempdir(), f"dancerec-{uuid.uuid4().hex}").as_uri()

            def join(rank: int) -> None:
                os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # which it would avoid
                dist.init_process_group(backend_config.backend, meeting, world_size=size, rank=rank)

            ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])

    class OneMachineConfig(TorchConfig):
        backend_cls = OneMachineBackend

    config = OneMachineConfig if ray.util.get_node_ip_address() == "127.0.0.1" else TorchConfig
    return config(backend="nccl" if device == "cuda" else "gloo")
