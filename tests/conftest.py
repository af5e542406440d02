import atexit
import os
import socket
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(  # `make fuzz`: new examples on every run
    "fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=2000, print_blob=True
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent

# No test may reach a cloud or an instance's metadata, whatever the environment holds.
_REFUSING = socket.socket()  # it holds a port, and never listens
_REFUSING.bind(("127.0.0.1", 0))
atexit.register(_REFUSING.close)
CLOSED_PORT = f"http://127.0.0.1:{_REFUSING.getsockname()[1]}"
NO_CLOUD = {"AWS_ENDPOINT_URL": CLOSED_PORT, "AWS_METADATA_ENDPOINT": CLOSED_PORT}
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(NO_CLOUD)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """xdist's own count leaves out hyperthreads, and does not heed a container's quota."""
    from dist_lp.execution.machine import core_count

    return core_count()


def lacking(what):
    """Skip a test that lacks data or a service, or fail it where all should be there."""
    if os.environ.get("DIST_LP_REQUIRE_ALL") == "1":
        pytest.fail(f"{what} (and DIST_LP_REQUIRE_ALL=1)")
    pytest.skip(what)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which the repository does not hold."""
    folder = Path(os.environ.get("DIST_LP_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        lacking("the public data sets are absent: set DIST_LP_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two workers of a real Dask cluster, on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="4GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as running:
        yield running


@pytest.fixture(params=["threads", "cluster"])
def executor(request):
    """Run the test twice: with no client, and with a current one."""
    if request.param == "threads":
        yield None
        return
    with request.getfixturevalue("cluster").get_client() as client:
        yield client


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No test inherits a real queue, and scripts find this interpreter's commands."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "SBATCH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from tests.services import running_minio

    with running_minio(tmp_path_factory.mktemp("minio")) as environment:
        yield environment


@pytest.fixture
def bucket(minio, own_environment, monkeypatch):
    """The URL of an empty folder on MinIO, whose credentials are in the environment."""
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    return f"s3://test/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def slurm():
    from tests.services import running_slurm

    with running_slurm() as prefix:
        yield prefix
