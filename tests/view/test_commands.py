"""`view` and `--view`, as processes."""

import signal
import socket

import pytest

from tests.support.lab import items, words_of
from tests.support.viewing import Reply, url_of
from tests.support.waiting import wait_for


def test_a_run_with_view_shows_why_it_waits_and_its_viewer_ends_with_it(lab):
    lab.use_server()
    lab.experiment(items(1))
    run = lab.start_run("--view")
    origin = url_of(run)

    wait_for(lambda: "Waiting: " in Reply(origin, "/runs/run/").text, "the reason for the wait")
    page = Reply(origin, "/runs/run/")
    assert ("data-live", None) in page.attributes
    assert dict(page.links)["Flower"] == "http://127.0.0.1:5555"
    assert f"Fleet at {lab.server.url}" in page.follow("Fleet").text

    run.signal(signal.SIGINT)
    run.finish(130)
    assert not [p for p in lab.processes() if "explore_cluster.view" in words_of(p)]


@pytest.mark.parametrize(("root", "words"), [(".", "use --host or --port"), ("no", "not a folder")])
def test_a_taken_port_or_a_missing_folder_is_bad_input(lab, root, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = lab.cli("view", root, "--port", taken.getsockname()[1], status=2)

    assert words in refused.stderr
