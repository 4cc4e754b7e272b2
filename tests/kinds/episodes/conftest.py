import pytest

from explore_workers.robot.control import Control
from tests.support.lab import Lab
from tests.support.limiter import limiter_in
from tests.support.playing import Stage


@pytest.fixture(scope="session")
def blind_robot():
    with Control.simulator("metaworld", {"cameras": []}) as control:
        yield control


@pytest.fixture
def stage(blind_robot, tmp_path):
    return Stage(blind_robot, limiter_in(tmp_path))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]  # As for a coordinator in this process.
    try:
        lab.use_server()
        lab.start_node("sim", "--accept-code", "--queue", "robot", allow=None)
        lab.wait_for_node("sim")
        yield lab.server.url
    finally:
        lab.close()
