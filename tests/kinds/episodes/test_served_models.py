"""Policies and services in servers, which speak openpi's protocol."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import tomli_w

from explore_cluster import run_episodes
from explore_workers.robot.openpi import pack, unpack
from tests.support import corridor, slider
from tests.support.waiting import wait_for

MODELS = """\
import sys
import numpy as np
from explore_workers.robot.serving import serve

class Model:
    calls = 0

    def __call__(self, request):
        self.calls += 1
        if request["prompt"] == "Fail.":
            raise KeyError("observation/image")
        if "image" in request:
            return {"mask": request["image"][..., 0] > 0}
        if "actions" in request:
            return {"prediction": {"end": request["actions"][-1], "told": request["prompt"]}}
        if request["prompt"] == "Count.":
            return np.array([[self.calls]])
        return np.array([[0.1], [0.2]])

serve(Model, sys.argv[1])
"""


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-c", MODELS, str(port)]) as server:

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listens, "the server")
            yield f"ws://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def run(fleet, tmp_path):
    for module in (corridor, slider):
        shutil.copy(module.__file__, tmp_path)

    def run(**fields):
        (tmp_path / "episodes.toml").write_text(tomli_w.dumps(fields))
        return run_episodes(tmp_path / "episodes.toml", tmp_path / "run", redis_url=fleet)

    return run


def in_the_corridor(policy, **more):
    robot = {"driver": "gymnasium"}
    return {"tasks": [corridor.TASK], "robot": robot, "policies": {"pi": policy}} | more


def test_arrays_and_scalars_survive_a_message_and_objects_are_refused():
    message = {"image": np.arange(6, dtype=np.uint8).reshape(2, 3).T, "gain": np.float32(0.5)}
    back = unpack(pack(message))
    assert (back["image"].tolist(), back["image"].dtype) == (message["image"].tolist(), np.uint8)
    assert (back["gain"], type(back["gain"])) == (0.5, np.float32)
    with pytest.raises(ValueError, match="OBJECT"):
        unpack(pack({b"__ndarray__": True, b"data": bytes(8), b"dtype": "O", b"shape": [1]}))


def test_each_episode_has_a_connection_of_its_own_and_the_tasks_instruction(run, url):
    told = {corridor.TASK: "Count."}
    result = run(**in_the_corridor({"url": url}, seeds=[0, 1], instructions=told, videos="none"))
    assert [each.reward for each in result.episodes] == [sum(range(7))] * 2


def test_a_servers_error_is_tried_again_and_never_scored(run, url):
    result = run(**in_the_corridor({"url": url}, instructions={corridor.TASK: "Fail."}))
    assert [(each.success, each.attempt) for each in result.episodes] == [(None, 3)]
    assert (result.status, "KeyError: 'observation/image'" in result.error) == ("failed", True)


def test_a_program_calls_a_served_policy_segmenter_and_world_model(run, url, tmp_path):
    served = {"url": url}
    program = "print(segment('it').sum(), predict([[0.3]])); run_policy('pi', seconds=0.1)"
    result = run(
        tasks=["slide"],
        videos="all",
        robot={"driver": "slider:Slider", "options": {"folder": str(tmp_path)}},
        services={"policies": {"pi": served}, "segmenter": served, "world_model": served},
        script={"replies": [f"<python>{program}</python>"]},
    )
    (episode,) = result.episodes
    trace = (result.run_dir / episode.folder / "trace.json").read_text()
    assert "64 {'end': [0.3], 'told': 'Slide to 0.2.'}" in trace
    assert "eye: 8 pixels wide and 8 high" in trace
    assert (episode.success, (result.run_dir / episode.video).exists()) == (True, True)


def test_eight_slots_share_a_server_and_its_death_costs_no_episode(lab):
    shutil.copy(corridor.__file__, lab.folder)
    servers = {"pi": {"command": [sys.executable, "corridor.py", "{port}"]}}
    fields = in_the_corridor({"server": "pi"}, seeds=[*range(24)], servers=servers, videos="none")
    lab.write("episodes.toml", tomli_w.dumps(fields))
    calls = lab.write("calls", "")
    lab.environment["CORRIDOR_CALLS"] = str(calls)
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]  # Eight slots start slowly on two cores.
    running = lab.start(
        "episodes", "episodes.toml", "--run-dir", "run", "--local-slots", 8, "--json"
    )

    def callers():
        return [line.split()[0] for line in calls.read_text().splitlines()]

    def connections():
        (server,) = (each for each in lab.processes() if each.pid == int(callers()[0]))
        return sum(each.status == "ESTABLISHED" for each in server.net_connections())

    wait_for(lambda: calls.read_text().count(" 0\n") > 8 and connections() == 8, "eight callers")
    (first,) = set(callers())
    os.kill(int(first), signal.SIGKILL)
    lab.write("go", "")

    episodes = running.finish().json["episodes"]
    assert [(each["success"], each["steps"]) for each in episodes] == [(True, 6)] * 24
    assert sum(each["attempt"] == 2 for each in episodes) == 8
    assert len(set(callers())) == 2
