"""Joining the Ray cluster that is there, or starting a private one.

This changes the process's environment and output, so it runs in the process of `driver.py`.
"""

import json
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from dancerec import storage
from dancerec.distributed import compat
from dancerec.distributed.driver import CALLERS_RUNTIME_ENV
from dancerec.errors import DancerecError, StorageError
from dancerec.utils.redirect import STDERR, STDOUT, redirected

log = logging.getLogger(__name__)

_LOG_BYTES_ON_S3 = 20 << 20
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray remembers the first that it sees


@contextmanager
def connect(log_location: str) -> Iterator[None]:
    """Ray is running inside this block, and all that it prints goes to `log_location`."""
    with ExitStack() as stack:
        stack.enter_context(_chatter_to(log_location))
        try:
            if not ray.is_initialized():
                address = _find_cluster()
                stack.enter_context(_joined(address) if address else private_cluster())
            yield
        except (ray.exceptions.RayError, ConnectionError) as error:
            print(error)
            last_line = str(error).strip().rpartition("\n")[2]
            raise DancerecError(
                f"Ray failed: {last_line}\n{log_location} has the details."
            ) from error


def _find_cluster() -> str | None:
    asked = os.environ.get("RAY_ADDRESS", "")  # `ray job submit` sets it too
    if asked == "local":
        return None
    if "://" in asked:
        raise DancerecError(
            f"RAY_ADDRESS is {asked}, which takes submitted jobs. Put `ray job submit "
            "--working-dir . --` before the command, or unset RAY_ADDRESS."
        )
    address = compat.local_head_address() if asked in ("", "auto") else asked
    # A killed head leaves its address behind, and Ray would try it for many minutes.
    if address and _answers(address):
        return address
    if asked:
        raise DancerecError(
            f"No Ray cluster answers at RAY_ADDRESS={asked}. Start it, or unset that."
        )
    return None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError, ValueError), socket.create_connection((host.strip("[]"), int(port)), 5):
        return True
    return False


@contextmanager
def _joined(address: str) -> Iterator[None]:
    log.info("Joining the Ray cluster at %s", address)
    runtime_env = os.environ.get(CALLERS_RUNTIME_ENV)
    # Ray would swap 127.0.0.1 for the machine's outer address, where such a head does not listen.
    if address.startswith("127.") and (runtime_env or address == compat.local_head_address()):
        compat.stay_on_loopback()
    try:
        ray.init(address, runtime_env=json.loads(runtime_env or "{}") or None)
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_cluster(**resources: Any) -> Iterator[None]:
    """A cluster for this process alone: on loopback, with a token of its own, and no telemetry."""
    log.info("Starting a private Ray cluster")
    os.environ |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": _TOKEN,
        # Workers then stay in the driver's process group, and end with it even as they start.
        "RAY_process_group_cleanup_enabled": "0",
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "PYTHONUSERBASE": site.getuserbase(),
    }
    compat.stay_on_loopback()
    own_home = str(Path.home())
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        stack.callback(ray.shutdown)
        # Unless its home folder has this file, a head asks cloud metadata services who hosts it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = home
        try:
            workers = {"env_vars": {"HOME": own_home}}
            ray.init("local", include_dashboard=False, runtime_env=workers, **resources)
        except Exception as error:  # Ray raises a bare one when a busy machine starts too slowly
            raise DancerecError(f"Ray did not start: {error}") from error
        finally:
            os.environ["HOME"] = own_home
        yield


@contextmanager
def _chatter_to(location: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "ray.log") if storage.is_s3(location) else Path(location)
        try:
            with redirected(STDOUT, STDERR, to=path):
                yield
        finally:
            if storage.is_s3(location):
                with suppress(StorageError):  # it must not hide the job's own error
                    storage.write_bytes(location, path.read_bytes()[-_LOG_BYTES_ON_S3:])
