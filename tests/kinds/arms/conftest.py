import pytest

from tests.support.shared_fleet import shared_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    with shared_fleet(tmp_path_factory) as started:
        yield started
