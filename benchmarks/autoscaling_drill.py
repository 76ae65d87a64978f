"""A job on Ray's own autoscaler, from a head with no CPUs and no workers. Its GPUs are logical.

python -m benchmarks.autoscaling_drill [--v1]     as root. `--v1` takes Ray's older autoscaler
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray

from benchmarks.common import DANCEREC, check, isolate, shell
from dancerec.features import weights
from dancerec.storage import spreadsheet
from tests import files
from tests.servers import wait_until

WORKERS = 3
HEAD_ID = "f" * 51 + "00000"  # as Ray's provider of local nodes expects it
CONFIG = {
    "cluster_name": "drill",
    "max_workers": WORKERS,
    "idle_timeout_minutes": 0.75,
    "upscaling_speed": 100,
    "provider": {"type": "fake_multinode", "use_node_id_as_ip": True, "launch_multiple": True}
    | {"disable_node_updaters": True, "disable_launch_config_check": True, "head_node_id": HEAD_ID},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 200_000_000}}
        | {"node_config": {}, "min_workers": 0, "max_workers": WORKERS},
    },
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
}
for _role in ("head", "worker"):
    CONFIG |= {f"{_role}_setup_commands": [], f"{_role}_start_ray_commands": []}


def start_head(folder: Path) -> None:
    # Ray's wheel lacks that provider's defaults. This mount is seen by the drill alone.
    provider = Path(ray.__file__).parent / "autoscaler/_private/fake_multi_node"
    shutil.copytree(provider, folder / "provider")
    for name in ("provider/example.yaml", "ray_bootstrap_config.yaml"):
        (folder / name).write_text(json.dumps(CONFIG))
    shell(f"mount --bind {folder}/provider {provider}")
    os.environ |= {
        "DANCEREC_WEIGHTS": str(weights.folder()),
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_ADDRESS": "127.0.0.1:6379",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    own = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    if "--v1" not in sys.argv:
        own |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": HEAD_ID}
        own["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = HEAD_ID
    command = ["ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"]
    command += [f"--autoscaling-config={folder}/ray_bootstrap_config.yaml"]
    subprocess.run(command, env=os.environ | own, check=True, stdout=subprocess.DEVNULL)


def run(folder: Path, *settings: str) -> subprocess.CompletedProcess[str]:
    command = [
        *DANCEREC,
        "run",
        folder / "clips.csv",
        "--out",
        folder / "out",
        "--streams",
        "audio",
    ]
    for one in ("resources.cuda=false", "search.candidates=5", "audio.crop_seconds=0.5", *settings):
        command += ["--set", one]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def overlap_seconds(curves: Path) -> float:
    """For which both networks were taking steps, by the times in TensorBoard's files."""
    from tensorboardX.proto.event_pb2 import Event

    spans = []
    for file in curves.glob("*/events.*"):
        data, times = file.read_bytes(), []
        while data:
            end = 12 + int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            times += [event.wall_time] * bool(event.step)
        spans.append((min(times), max(times)))
    return (len(spans) == 2) * (min(end for _, end in spans) - max(start for start, _ in spans))


def main() -> None:
    isolate(__spec__.name, "--pid", "--fork", "--mount-proc", "--kill-child")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        start_head(folder := Path(name))
        songs = files.dances(folder / "songs", 10)
        rows = [(songs[n % 20], songs[n % 20].split("/")[-2], n / 1000) for n in range(400)]
        spreadsheet.write(f"{folder}/clips.csv", ("path", "label", "start"), rows)
        done = run(folder, "audio.epochs=6")
        print(done.stderr)
        check(done.returncode == 0, "from zero, the job ends")
        nodes = re.findall(r"/\w+: ", re.search("Clips by node.*|$", done.stderr)[0])
        check(len(nodes) == WORKERS, f"extraction used all {len(nodes)} workers that it may have")
        overlap = overlap_seconds(folder / "out/tensorboard")
        check(overlap > 0, f"two networks trained at once, for {overlap:.0f} s")
        done = run(folder, "resources.train_workers=4")
        check("can never have more than 3 GPUs" in done.stderr, done.stderr.splitlines()[-1])

        def gpus() -> list[str]:
            time.sleep(3)
            return re.findall(r"/[\d.]+ GPU", subprocess.getoutput("ray status"))

        check(gpus(), "the workers are still there")
        check(wait_until(lambda: not gpus(), 240), "and then they are let go")


if __name__ == "__main__":
    main()
