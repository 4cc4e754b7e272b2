import pytest

from tests.support.provider import KEY, KEY_VARIABLE, Provider
from tests.support.shared_fleet import shared_fleet


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with shared_fleet(tmp_path_factory, slots=2) as started:
        yield started


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture
def keyed_provider(lab):
    """It wants a key, which the lab's commands have."""
    lab.environment[KEY_VARIABLE] = KEY
    with Provider(key=KEY) as started:
        yield started
