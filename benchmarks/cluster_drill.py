"""Three Ray nodes that share no disk run jobs from S3 to S3, while their parts are killed.

python -m benchmarks.cluster_drill [clean] [faults]     as root, with `weed` on the PATH
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import check, descendants, isolate, shards, shell, stored_keys
from dancerec import storage
from dancerec.features import weights
from dancerec.storage import spreadsheet
from tests import files, servers
from tests.commands import rows
from tests.servers import wait_until

GATEWAY, HEAD = "10.77.0.1", "10.77.0.10"
ROOT = Path(__file__).parents[1]
STRETCHES = 4000


class Node:
    """A Ray node with a network, a /tmp and processes of its own."""

    def __init__(self, number: int) -> None:
        self.address = f"10.77.0.{10 + number}"
        role = f"--address {HEAD}:6379" if number else "--head --dashboard-host 127.0.0.1"
        script = f"""
            mount -t tmpfs tmpfs /tmp && echo {{}} > /tmp/ray_bootstrap_config.yaml
            echo && read linked
            ip link set lo up && ip address add {self.address}/24 dev eth0 && ip link set eth0 up
            export HOME=/tmp GLOO_SOCKET_IFNAME=eth0
            ray start {role} --node-ip-address {self.address} --num-cpus 1 \\
                --object-store-memory 500000000 >/tmp/start.log 2>&1 || cat /tmp/start.log >&2
            echo && sleep infinity
        """
        spaces = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        self.process = subprocess.Popen(
            ["unshare", *spaces, "bash", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.process.stdout.readline()
        shell(
            f"ip link add node{number} master hub up type veth peer eth0 netns {self.process.pid}"
        )
        self.process.stdin.close()
        self.process.stdout.readline()

    def submit(self, *arguments: str) -> subprocess.Popen[str]:
        """The README's command, typed on this node."""
        command = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net", "ray", "job", "submit"]
        command += ["--address", "http://127.0.0.1:8265", "--runtime-env", "jobs/runtime-env.yaml"]
        command += ["--working-dir", ".", "--", "python", "-m", "dancerec", *arguments]
        return subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


def finish(job: subprocess.Popen[str]) -> str:
    log = job.communicate(timeout=900)[0]
    lines = re.findall(r"^(?:Extracting|Clips by|Training|Searching|Error).*", log, re.M)
    print(*dict.fromkeys(lines), sep="\n")  # Ray repeats a failed job's last lines
    return log


def clean_run(nodes: list[Node]) -> None:
    files.dances("s3://drill/dances", 15)
    log = finish(nodes[0].submit("extract", "s3://drill/dances", "--out", "/tmp/out"))
    check("cannot see /tmp/out. Use an s3://" in log, "a folder of the head's alone is refused")
    quick = ["--preset", "small", "--set", "fusion.members=1", "--set", "vision.min_steps=6"]
    quick += ["--cross-validate", "0"]
    log = finish(nodes[0].submit("run", "s3://drill/dances", "--out", "s3://drill/clean", *quick))
    check("succeeded" in log, "the job runs from S3 to S3")
    by_node = re.search("Clips by node.*", log)[0]
    check(all(node.address in by_node for node in nodes), "every node extracts clips")
    check(
        "groups of 2, 1 workers" in log, "the streams train side by side, and one across two nodes"
    )
    kept = log + storage.read_text("s3://drill/clean/ray.log")
    kept += storage.read_text("s3://drill/clean/config.yaml")
    hidden = os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["RAY_AUTH_TOKEN"]
    check(not any(secret in kept for secret in hidden), "no secret is in a log or config.yaml")


def faulty_run(nodes: list[Node]) -> None:
    songs, out = files.dances("s3://drill/songs", 20), "s3://drill/faulty"
    table = [(song, song.split("/")[-2], None, None) for song in songs]
    table += [(songs[n % 40], "", n / STRETCHES, n / STRETCHES + 0.5) for n in range(STRETCHES)]
    spreadsheet.write("s3://drill/songs.csv", ("path", "label", "start", "end"), table)
    command = [
        "run",
        "s3://drill/songs.csv",
        "--out",
        out,
        "--preset",
        "small",
        "--streams",
        "audio",
    ]
    for setting in (
        "cross_validate=0",
        "fusion.members=1",
        "audio.epochs=1200",
        "audio.seconds=0.5",
        "search.candidates=15000",
    ):
        command += ["--set", setting]

    def extraction_goes_on() -> None:
        before = len(shards(f"{out}/features"))
        wait_until(lambda: time.sleep(1) or len(shards(f"{out}/features")) > before + 5)

    def saved(suffix: str) -> list[storage.File]:
        return [file for file in storage.walk(f"{out}/work") if re.search(suffix, file.location)]

    def training_goes_on() -> None:
        before = saved("checkpoint")
        wait_until(lambda: time.sleep(0.5) or saved("checkpoint") != before, 300)

    def kill(named: str) -> None:
        print(f"kill -9 {named}", flush=True)
        wait_until(lambda: descendants(named))[-1].kill()

    def kill_driver() -> str:
        for process in descendants(""):
            with suppress(psutil.Error):
                if process.cmdline()[:3] == ["python", "-m", "dancerec"]:
                    print("kill -9 the driver", flush=True)
                    process.kill()
        return finish(job)

    def kill_node(node: Node) -> None:
        print(f"kill -9 the node {node.address}", flush=True)
        node.process.kill()

    job = nodes[0].submit(*command)
    extraction_goes_on()
    kill("ray::MapBatches")
    extraction_goes_on()
    print("S3 is down for 10 s", flush=True)
    shell(f"ip address del {GATEWAY}/24 dev hub && sleep 10 && ip address add {GATEWAY}/24 dev hub")
    extraction_goes_on()
    kill_driver()
    kept = len(stored_keys(f"{out}/features"))

    job = nodes[0].submit(*command)
    extraction_goes_on()
    kill_node(nodes[2])
    training_goes_on()
    kill("ray::RayTrainWorker")
    wait_until(lambda: time.sleep(5) or descendants("ray::RayTrainWorker"))
    training_goes_on()
    log = kill_driver()
    left = int(re.search(r"Extracting: ([\d,]+) clips", log)[1].replace(",", ""))
    check(0 < left <= len(table) - kept, f"{kept} clips were kept, and {left} left to extract")

    job = nodes[0].submit(*command)
    training_goes_on()
    kill_node(nodes[1])
    wait_until(lambda: len(saved(r"search-.*/\d+\.json")) > 5, 600)
    log = kill_driver()
    check("Extracting" not in log, "extraction had finished without the lost node")
    check("Training audio: done" in log, "training went on without a lost node")

    log = finish(job := nodes[0].submit(*command))
    check("already done" in log and "120 trials" not in log, "the search went on where it was")
    counts = json.loads(storage.read_bytes(f"{out}/metrics.json"))["clips"]
    copies = stored_keys(f"{out}/features")
    check(counts["failed"] == 0, "no clip is marked as bad")
    check(len(copies) == copies.total() == len(table), "every clip is in the store exactly once")
    check(len(rows(f"{out}/predictions.csv")) == len(table), "every clip is predicted once")


def main() -> None:
    isolate(__spec__.name)
    shell(f"ip link add hub up type bridge && ip address add {GATEWAY}/24 dev hub")
    with tempfile.TemporaryDirectory() as folder, servers.seaweedfs(Path(folder), GATEWAY) as port:
        os.environ |= servers.AWS_ENVIRONMENT | {
            "AWS_ENDPOINT_URL": f"http://{GATEWAY}:{port}",
            "DANCEREC_WEIGHTS": str(weights.folder()),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        storage.s3.client().create_bucket(Bucket="drill")
        try:
            nodes = [Node(number) for number in range(3)]
            for name in sys.argv[1:] or ("clean", "faults"):
                {"clean": clean_run, "faults": faulty_run}[name](nodes)
        finally:
            for process in descendants("unshare"):
                with suppress(psutil.Error):
                    process.kill()


if __name__ == "__main__":
    main()
