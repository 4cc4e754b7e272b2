"""A server that a fleet of 0.1 has used. The fields are those that 0.1 writes."""

import json
import time

import pytest

from explore_cluster.fleet.store.connection import Incompatible
from explore_cluster.fleet.store.survey import survey_fleet
from tests.support.scripts import Scripts

SPEC = {"name": "lab", "incarnation": "old", "host": "here", "pid": 1, "version": "0.1.0"}
SPEC |= {"slots": 1, "queues": ["default"], "owns": ["arm"], "lease": 5000, "inbox": "unused"}
SPEC |= {"consuming": True, "leaving": False, "waiting": None, "accepts": {}, "refuses": {}}


def leave_a_fleet(server, seconds_ago):
    then = round((time.time() - seconds_ago) * 1000)
    quarantine = {"node": "lab", "token": "1", "since": then}
    server.client.hset("xc:fleet", mapping={"protocol": "0.1", "era": 1, "pulse": then})
    server.client.sadd("xc:nodes", "lab")
    server.client.hset("xc:node:lab", mapping={"spec": json.dumps(SPEC), "heard": then})
    server.client.hset("xc:node:lab", "drained", 1)
    server.client.hset("xc:owners", "arm", "lab")
    server.client.hset("xc:quarantine", "arm", json.dumps(quarantine))


def test_an_older_fleet_that_is_idle_but_alive_is_not_taken_over(server):
    leave_a_fleet(server, seconds_ago=0)

    with pytest.raises(Incompatible, match=r"runs 0\.1\.x"):
        Scripts(server)


def test_drains_owners_and_quarantines_outlast_an_upgrade(server):
    scripts = Scripts(server)
    server.client.flushall()
    leave_a_fleet(server, seconds_ago=61)

    fleet = survey_fleet(scripts.store)
    reply = scripts.heartbeat("lab", owns=["arm"])

    assert (fleet.nodes["lab"].state, fleet.owners) == ("lost", {"arm": "lab"})
    assert (reply.drained, reply.quarantined) == (True, {"arm": "1"})
