import pytest

from tests.support.lab import Lab


@pytest.fixture(scope="session")
def robot_fleet(tmp_path_factory):
    """The URL of a fleet whose one node is on the `robot` queue, and allows no code."""
    lab = Lab(tmp_path_factory.mktemp("robots"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]  # As for a coordinator in this process.
    try:
        lab.use_server()
        lab.start_node("simulator", "--queue", "robot", allow=None)
        lab.wait_for_node("simulator")
        yield lab.server.url
    finally:
        lab.close()
