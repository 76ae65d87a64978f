import errno
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from dancerec import storage
from dancerec.errors import StorageError, StorageOutage, UsageError
from dancerec.media.decoder import Decoder
from tests import files, servers


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("s3")


@pytest.fixture
def endpoint(monkeypatch):
    def point_at(port):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        storage.s3.client.cache_clear()

    yield point_at
    storage.s3.client.cache_clear()


def test_write_list_read_and_remove(folder):
    file, sibling = f"{folder}/a b/é+舞.bin", f"{folder}/a bc/other"
    storage.write_bytes(file, b"0123456789")
    storage.write_bytes(sibling, b"")
    assert storage.walk(f"{folder}/a b") == [storage.stat(file)]
    assert storage.stat(f"{folder}/a b") is None
    with storage.open_binary(file) as reader:
        reader.seek(-3, os.SEEK_END)
        assert reader.read() == b"789"
    storage.remove(f"{folder}/a b")
    assert [found.location for found in storage.walk(folder)] == [sibling]
    with pytest.raises(StorageError, match="Cannot read"):
        storage.read_bytes(file)


def test_listings_are_paged(s3):
    names = [f"{s3}/{number:04d}" for number in range(1005)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: storage.write_bytes(name, b""), names))
    assert [file.location for file in storage.walk(s3)] == names
    assert storage.stat_many([*names, f"{s3}/absent"]).keys() == set(names)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    storage.write_bytes(f"{tmp_path}/real/clip", b"")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/class").symlink_to(tmp_path / "real")
    (tmp_path / "real/loop").symlink_to(tmp_path / "corpus")
    assert [f.location for f in storage.walk(f"{tmp_path}/corpus")] == [
        f"{tmp_path}/corpus/class/clip"
    ]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.write_bytes(f"{tmp_path}/file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="the disk is full"):
        storage.write_bytes(f"{tmp_path}/file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_read_outlasts_an_outage(s3, s3_server, endpoint):
    storage.write_bytes(f"{s3}/file", b"content")
    refused = []

    def pipe(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def fail_then_relay():
        while len(refused) < 4:
            refused.append(proxy.accept()[0].close())
        with proxy.accept()[0] as client, socket.create_connection(("127.0.0.1", s3_server)) as far:
            threading.Thread(target=pipe, args=(far, client), daemon=True).start()
            pipe(client, far)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=fail_then_relay, daemon=True).start()
        endpoint(proxy.getsockname()[1])
        assert storage.read_bytes(f"{s3}/file") == b"content"
    assert len(refused) == 4


def test_an_archived_object_says_how_to_get_it_back(endpoint):
    with servers.moto() as port:  # SeaweedFS has no archive
        endpoint(port)
        client = storage.s3.client()
        client.create_bucket(Bucket="cold")
        client.put_object(Bucket="cold", Key="clip", Body=b"video", StorageClass="GLACIER")
        with pytest.raises(StorageError, match="Restore it"):
            storage.read_bytes("s3://cold/clip")
        client.restore_object(Bucket="cold", Key="clip", RestoreRequest={"Days": 1})
        assert storage.read_bytes("s3://cold/clip") == b"video"


def test_lost_credentials_are_never_the_clips_fault(s3, monkeypatch):
    source = files.source(files.dances(s3, 1)[0])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StorageOutage, match="no AWS credentials"):
        Decoder().contents(source)


def test_a_public_bucket_is_read_without_credentials_and_those_that_come_later_are_used(
    endpoint, monkeypatch
):
    with servers.moto() as port:
        endpoint(port)
        client = storage.s3.client()
        client.create_bucket(Bucket="open")
        client.put_object(Bucket="open", Key="public", Body=b"video", ACL="public-read")
        client.put_object(Bucket="open", Key="private", Body=b"secret")
        with monkeypatch.context() as patch:
            patch.delenv("AWS_ACCESS_KEY_ID")
            storage.s3.client.cache_clear()
            assert storage.read_bytes("s3://open/public") == b"video"
            with pytest.raises(StorageOutage, match="no AWS credentials"):
                storage.read_bytes("s3://open/private")
        assert storage.read_bytes("s3://open/private") == b"secret"


def test_a_requester_pays_only_if_they_have_said_so(s3, monkeypatch):
    def payer():
        storage.s3.client.cache_clear()
        seen = []
        storage.s3.client(signed=True).meta.events.register(
            "before-send.s3", lambda request, **_: seen.append(request)
        )
        storage.write_bytes(f"{s3}/file", b"")
        storage.s3.client.cache_clear()
        return seen[0].headers.get("x-amz-request-payer")

    assert payer() is None
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    assert payer() == b"requester"


def test_credentials_in_a_location_are_refused_unquoted():
    with pytest.raises(UsageError) as refusal:
        storage.absolute("s3://key:hunter2@bucket/videos")
    assert "hunter2" not in str(refusal.value)
