import os

import pytest
from hypothesis import HealthCheck, settings

from explore_cluster.base.child import Child
from tests.support.lab import Lab
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
    report_multiple_bugs=False,
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out tests that start processes.")


@pytest.fixture(autouse=True, scope="session")
def _no_processes_if_fast(request):
    with pytest.MonkeyPatch.context() as patch:
        for starter in (Lab, Server, Child) if request.config.getoption("--fast") else ():
            patch.setattr(starter, "__init__", lambda *_, **__: pytest.skip("left out by --fast"))
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    for name in [name for name in os.environ if name.upper().startswith("EXPLORE_CLUSTER_")]:
        del os.environ[name]


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture
def server(tmp_path):
    started = Server(tmp_path / "server")
    yield started
    started.kill()
