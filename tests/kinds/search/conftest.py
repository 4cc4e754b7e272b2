import pytest

from tests.support.lab import Lab
from tests.support.provider import Provider
from tests.support.searching import Workshop


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """One server and one scorer node, for coordinators in this process."""
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    try:
        lab.use_server()
        lab.start_node("shared", "--accept-code", "--queue", "scorer", slots=2, allow=None)
        lab.wait_for_node("shared")
        yield lab
    finally:
        lab.close()


@pytest.fixture
def shop(lab, fleet):
    """The lab's commands use the shared fleet too."""
    lab.environment["EXPLORE_CLUSTER_REDIS_URL"] = fleet.server.url
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    return Workshop(lab.folder, fleet.server.url)


@pytest.fixture
def provider():
    with Provider() as started:
        yield started
