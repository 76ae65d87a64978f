import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.streams import training_weights
from tests import servers
from tests.browser import chromium
from tests.random_weights import write_raft_and_rcnn

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

# No test may reach a real account, or a cluster that happens to be running.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(servers.AWS_ENVIRONMENT, RAY_ADDRESS="local")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or the other test process starves them)

os.environ["OMP_NUM_THREADS"] = "1"  # threads that wait for a busy core spin on the other

STARTS_RAY = ("test_api", "test_capacity", "test_released", "test_run")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of two test processes, one runs the shared cluster and one the jobs that start their own."""
    for item in items:
        own = item.path.stem in STARTS_RAY
        name = "own" if own else "shared" if "ray_cluster" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(name))


@pytest.fixture(scope="session")
def data():
    """The folder of real clips and published lists."""
    if "DANCEREC_TEST_DATA" not in os.environ:
        pytest.skip("DANCEREC_TEST_DATA does not name the real data")
    return Path(os.environ["DANCEREC_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as port:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        storage.s3.client.cache_clear()
        storage.s3.client().create_bucket(Bucket="tests")
        yield port


@pytest.fixture
def s3(s3_server):
    """An empty folder on S3."""
    return f"s3://tests/{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def random_gpu_weights(tmp_path_factory):
    """A weights folder with the real small models, and random ones for RAFT and Keypoint R-CNN."""
    folder = tmp_path_factory.mktemp("weights")
    for one in training_weights(Settings(streams=(*Settings().streams, "dinov2"))):
        (folder / one.name).symlink_to(one.fetch())
    write_raft_and_rcnn(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DANCEREC_WEIGHTS", str(folder))
        yield folder


@pytest.fixture(scope="session")
def ray_cluster(s3_server, random_gpu_weights):
    """One real cluster for all tests, with two CPUs and two GPUs that are only logical."""
    from dancerec.distributed.connection import private_cluster

    with private_cluster(num_cpus=2, num_gpus=2):
        yield


@pytest.fixture(scope="session")
def _chromium():
    with chromium() as driver:
        yield driver


@pytest.fixture
def browser(_chromium):
    _chromium.get("about:blank")
    for log in ("browser", "performance"):
        _chromium.get_log(log)
    return _chromium
