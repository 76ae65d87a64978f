"""Joining the Ray cluster that is there, or starting a private one."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray.train import TrainingFailedError

from dancerec import storage
from dancerec.descriptors import STDERR, STDOUT, redirected
from dancerec.errors import DancerecError, StorageError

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
        except (ray.exceptions.RayError, TrainingFailedError, ConnectionError) as error:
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
    address = read_ray_address() if asked in ("", "auto") else asked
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
    # Ray would swap 127.0.0.1 for the machine's outer address, where such a head does not listen.
    is_on_loopback = address.startswith("127.") and address == read_ray_address()
    try:
        with _on_loopback() if is_on_loopback else nullcontext():
            ray.init(address)
            yield
    finally:
        ray.shutdown()


def _on_loopback() -> AbstractContextManager[object]:
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def private_cluster(**resources: Any) -> Iterator[None]:
    """A cluster for this process alone: on loopback, with a token of its own, and no telemetry."""
    log.info("Starting a private Ray cluster")
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": _TOKEN,
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "PYTHONUSERBASE": site.getuserbase(),
    }
    workers = {"env_vars": {"HOME": str(Path.home())}}
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, private),
        _on_loopback(),
    ):
        # Unless its home folder has this file, a head asks cloud metadata services who hosts it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with patch.dict(os.environ, HOME=home):
                _start(runtime_env=workers, **resources)
            yield
        finally:
            ray.shutdown()


def _start(**options: Any) -> None:
    try:
        ray.init("local", include_dashboard=False, **options)
    except Exception as error:  # Ray raises a bare one when a busy machine starts too slowly
        raise DancerecError(f"Ray did not start: {error}") from error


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


def ray_storage(location: str) -> dict[str, Any]:
    """The `RunConfig` arguments that put a run of Ray Train or Tune at `location`."""
    folder, _, name = location.rpartition("/")
    if not storage.is_s3(location):
        return {"storage_path": folder, "name": name}
    from pyarrow.fs import S3FileSystem

    client = storage.s3.client().meta
    is_aws = client.endpoint_url.endswith(".amazonaws.com")
    filesystem = S3FileSystem(
        region=storage.s3.region(location) if is_aws else client.region_name,
        endpoint_override=None if is_aws else client.endpoint_url,
    )
    return {
        "storage_path": folder.removeprefix("s3://"),
        "name": name,
        "storage_filesystem": filesystem,
    }
