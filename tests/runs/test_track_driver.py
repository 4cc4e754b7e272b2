"""What a track's budget is charged for."""

from types import SimpleNamespace

import pytest

from explore_cluster.runs.clock import Clock
from explore_cluster.runs.loop.track_driver import PendingEpoch, TrackDriver
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History


@pytest.mark.parametrize(("startup", "charged"), [(2, 13), (60, 10)])
def test_a_runners_start_up_is_refunded_only_as_far_as_it_was_charged(tmp_path, startup, charged):
    clock = Clock(10, {"arm": 10})
    track = SimpleNamespace(folder="arm", restore=lambda _: None)
    driver = TrackDriver(track, History(RunDirectory(tmp_path), "arm"), None, clock, lambda: False)
    driver.begin()
    clock.put("arm", 15)

    driver.accept(PendingEpoch("plan", None), SimpleNamespace(position=0, startup_seconds=startup))

    assert driver.seconds == charged
