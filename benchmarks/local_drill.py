"""On one machine: a running head, Ctrl-C in each stage, a full disk, and a shared store.

python -m benchmarks.local_drill     as root
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import DANCEREC, check, descendants, isolate, shards, shell, stored_keys
from dancerec.storage import spreadsheet
from tests import files
from tests.servers import wait_until

SOUND = ["--preset", "small", "--streams", "audio"]


def start(*arguments: object) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*DANCEREC, *map(str, arguments), *SOUND],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


def ctrl_c(folder: Path, table: Path) -> None:
    out = folder / "interrupted"
    settings = ["--set", "fusion.members=1", "--set", "search.candidates=20000"]
    stages = {
        "extraction": (table, "features/**/*.parquet"),
        "training": (folder / "songs", "tensorboard/*/events.*"),
        "the search": (folder / "songs", "work/search-*/*.json"),
    }
    for stage, (corpus, sign) in stages.items():
        job = start("run", corpus, "--out", out, *settings)
        wait_until(lambda sign=sign: any(out.glob(sign)), 300)
        started = descendants()
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
        log = job.communicate(timeout=120)[0]
        alive = psutil.wait_procs(started, timeout=10)[1]
        alive = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
        check(not alive, f"Ctrl-C in {stage} ends all {len(started)} processes {alive or ''}")
        said = "same command to resume" in log and "Traceback" not in log
        check(job.returncode == 130 and said, f"and says: {log.splitlines()[-1]}")


def full_disk(folder: Path, table: Path, clips: int) -> None:
    store = folder / "small-disk"
    shell(f"mkdir {store} && mount -t tmpfs -o size=1m tmpfs {store}")
    command = ["extract", table, "--out", folder / "full", "--store", store]
    log = start(*command).communicate()[0]
    check("the disk is full" in log and "Traceback" not in log, log.splitlines()[-1])
    kept = len(stored_keys(str(store)))
    shell(f"mount -o remount,size=200m {store}")
    log = start(*command).communicate()[0]
    resumed = f"{clips - kept:,} extracted, {kept:,} reused, 0 failed" in log
    check(kept and resumed, f"with room again, the store's {kept} clips are reused")
    shell(f"umount {store}")


def shared_store(folder: Path, table: Path, clips: int) -> None:
    store = folder / "shared"
    jobs = [start("extract", table, "--out", folder / name, "--store", store) for name in "ab"]
    for job in jobs:
        job.communicate()
    check([job.returncode for job in jobs] == [0, 0], "two jobs at once on one store both finish")
    check(len(stored_keys(str(store))) == clips, f"all {len(shards(str(store)))} shards open")
    log = start("extract", table, "--out", folder / "c", "--store", store).communicate()[0]
    check(f"0 extracted, {clips:,} reused" in log, "and a third job finds every clip there")


def local_head(folder: Path) -> None:
    """The README's head is joined, even on a machine whose network Ray would rather use."""
    script = f"""
        ip link add card up type veth peer nowhere && ip address add 10.78.0.2/24 dev card
        ip link set lo up && ip link set nowhere up && ip route add default dev card
        export HOME={folder} RAY_TMPDIR={folder} PATH={Path(sys.executable).parent}:$PATH
        unset RAY_ADDRESS RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER
        cluster/start-local.sh
        timeout 90 dancerec extract {folder}/songs --streams audio --out {folder}/joined
    """
    spaces = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    done = subprocess.run([*spaces, "bash", "-c", script], capture_output=True, text=True)
    check("Joining" in done.stderr and not done.returncode, "a head on this machine is joined")


def main() -> None:
    isolate(__spec__.name)
    os.environ["RAY_ADDRESS"] = "local"
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.monotonic()
        songs = files.dances(folder / "songs", 10)
        rows = [(songs[n % 20], songs[n % 20].split("/")[-2], n / 1000) for n in range(1000)]
        spreadsheet.write(f"{folder}/table.csv", ("path", "label", "start"), rows)
        local_head(folder)
        ctrl_c(folder, folder / "table.csv")
        full_disk(folder, folder / "table.csv", len(rows))
        shared_store(folder, folder / "table.csv", len(rows))
        print(f"Took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
