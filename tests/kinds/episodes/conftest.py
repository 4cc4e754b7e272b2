import pytest

from explore_workers.robot.control import Control
from tests.support.limiter import limiter_in
from tests.support.playing import Stage


@pytest.fixture(scope="session")
def blind_robot():
    with Control.simulator("metaworld", {"cameras": []}) as control:
        yield control


@pytest.fixture
def stage(blind_robot, tmp_path):
    return Stage(blind_robot, limiter_in(tmp_path))
