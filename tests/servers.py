"""An S3 server on loopback: SeaweedFS if it is installed, and moto otherwise."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "made-up-key",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def s3(folder):
    return seaweedfs(folder) if shutil.which("weed") else moto()


@contextmanager
def moto():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield server.get_host_and_port()[1]
    finally:
        server.stop()


@contextmanager
def seaweedfs(folder, host="127.0.0.1"):
    keys = {
        "accessKey": AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"],
        "secretKey": AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
    }
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", f"-ip={host}", f"-dir={folder}", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def listening():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(OSError), socket.create_connection((host, ports["s3.port"])):
            return True

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(listening)
            yield ports["s3.port"]
        finally:
            server.kill()
