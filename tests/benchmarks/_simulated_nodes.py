"""Nodes that send Redis what real ones do and run nothing, a thousand to a thread.

`fleet.py` compares their traffic with a real node's.
"""

import base64
import heapq
import itertools
import json
import random
import select
import socket
import time
from collections import deque

import hiredis
from pydantic_core import from_json, to_json

from explore_cluster.fleet.node.heartbeat import beat_interval, keepalives_between_beats
from explore_cluster.fleet.protocol.units import Grant
from explore_cluster.fleet.store.celery_app import RUN_TASK, inbox_key
from explore_cluster.fleet.store.connection import PROTOCOL
from explore_cluster.fleet.store.script import script_for
from explore_cluster.fleet.store.survey import NodeSpec
from explore_cluster.version import VERSION

SLOTS = 8
_UUID = "00000000-0000-4000-8000-000000000000"
_WORKER_HEARTBEAT_SECONDS = 2
_CANVAS = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))


class Simulation:
    """The event loop, and what the nodes have seen. `store` is a real connection."""

    def __init__(self, store, port):
        self.store, self.port = store, port
        self.poller, self.connections = select.epoll(), {}
        self.began = {}  # unit -> when a slot last began it
        self.commits = self.refusals = self.restarts = 0
        self._timers, self._order = [], itertools.count()
        self._working, self._worked = 0, 0.0
        self._constants = {"protocol": PROTOCOL, "lease": round(store.lease * 1000)}
        self._task = None
        with store.client() as client:
            for operation in ("heartbeat", "keepalive", "begin", "commit", "dispatch"):
                client.script_load(script_for(operation).text)

    def after(self, seconds, action, *arguments):
        due = time.monotonic() + seconds
        heapq.heappush(self._timers, (due, next(self._order), action, arguments))

    def run(self, seconds):
        end, timers = time.monotonic() + seconds, self._timers
        while (now := time.monotonic()) < end:
            while timers and timers[0][0] <= now:
                _, _, action, arguments = heapq.heappop(timers)
                action(*arguments)
            wait = min(timers[0][0] if timers else end, end) - time.monotonic()
            for descriptor, _ in self.poller.poll(max(0, wait), 1024):
                self.connections[descriptor].receive()

    def close(self):
        for connection in list(self.connections.values()):
            connection.close()
        self.poller.close()

    def count_working(self, change):
        self._working += change
        self._worked -= change * time.monotonic()

    @property
    def slot_seconds(self):
        """The time that slots have spent between a `begin`'s answer and their `commit`."""
        return self._worked + self._working * time.monotonic()

    def arguments(self, given):
        return to_json(given | self._constants)

    def task(self, grant):
        """A Celery message. The real sender makes the first, and the rest are copies."""
        if not self._task:
            self.store.task_sender.send_grants([Grant(**grant | {"node": "template"})])
            with self.store.client() as client:
                message = client.rpop(inbox_key("template"))
            self._task = message.split(json.loads(message)["body"].encode())
        body = json.dumps([[grant["unit"], grant["token"]], {}, _CANVAS])
        return base64.b64encode(body.encode()).join(self._task)


class _Connection:
    def __init__(self, simulation):
        self._simulation, self._reader, self._waiting = simulation, hiredis.Reader(), deque()
        self._socket = socket.create_connection(("127.0.0.1", simulation.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        simulation.connections[self._socket.fileno()] = self
        simulation.poller.register(self._socket, select.EPOLLIN)
        self._open = True

    def send(self, command, then=None):
        if self._open:
            self._waiting.append(then)
            self._socket.sendall(command)

    def receive(self):
        received = self._socket.recv(65536)
        assert received, "Redis closed a connection"
        self._reader.feed(received)
        while (answer := self._reader.gets()) is not False:
            if isinstance(answer, Exception):
                raise answer
            if then := self._waiting.popleft():
                then(answer)

    def close(self):
        self._open = False
        del self._simulation.connections[self._socket.fileno()]
        self._socket.close()


class SimulatedNode:
    """With too few `connections`, slots share those on which they send Celery's messages."""

    def __init__(self, simulation, name, connections):
        self.name, self._simulation, self._alive = name, simulation, True
        self._connections = [_Connection(simulation) for _ in range(connections)]
        self._heart, self._consumer, self._events, *others = self._connections
        self._free, self._senders = deque(others[:SLOTS]), itertools.cycle(others[SLOTS:][:9])
        self._tasks, self._held, self._claims = deque(), {}, itertools.count()
        self._programs, self._spec, self._longest_lease = None, b"", 0
        self._incarnation, self._keepalives_left, self._pause = name.rjust(16, "0"), 0, 0
        inbox = inbox_key(name)
        self._pop = _command("BRPOP", inbox, *(f"{inbox}\x06\x16{n}" for n in (3, 6, 9)), 1)
        self._published = _events(name)

    def start(self):
        self._simulation.after(random.random(), self._beat)
        self._simulation.after(random.random(), self._consume)
        self._simulation.after(random.random() * _WORKER_HEARTBEAT_SECONDS, self._worker_heartbeat)

    def die(self):
        self._alive = False
        self._simulation.count_working(-len(self._held))
        for connection in self._connections:
            connection.close()

    def _call(self, connection, operation, given, *blobs, then=None):
        def answered(answer):
            reply = from_json(answer[0])
            for grant in reply.get("grants", ()):
                push = _command("LPUSH", inbox_key(grant["node"]), self._simulation.task(grant))
                next(self._senders).send(push)
            if reply.get("more"):
                self._call(connection, "dispatch", {})
            if then:
                then(reply, *answer[1:])

        arguments = self._simulation.arguments(given)
        connection.send(
            _command("EVALSHA", script_for(operation).sha, 0, operation, 0, arguments, *blobs),
            answered,
        )

    def _beat(self):
        if self._programs is None:
            self._accept([])
        given = {"node": self.name, "longest_lease": self._longest_lease}
        given["renewals"] = [names | {"age": 100} for names in self._held.values()]
        if self._keepalives_left:
            given["incarnation"] = self._incarnation
            self._call(self._heart, "keepalive", given, then=self._kept_alive)
        else:
            given["confirmed"] = {}
            self._call(self._heart, "heartbeat", given, self._spec, then=self._beaten)

    def _kept_alive(self, reply):
        kept = "kept_alive" in reply
        self._keepalives_left = self._keepalives_left - 1 if kept else 0
        self._simulation.after(self._pause if kept else 0, self._beat)

    def _beaten(self, reply):
        self._longest_lease = reply["longest_lease"]
        fleet = reply["fleet_size"], self._simulation.store.lease
        programs = sorted(filter(None, reply["programs"].values()))
        restarts = reply["stalled"] and reply["busy"] == 0  # as a real node does with its Celery
        self._simulation.restarts += restarts
        if restarts or programs != self._programs:
            self._accept(programs, consuming=not restarts)
        elif not reply["stalled"]:
            self._keepalives_left = keepalives_between_beats(*fleet)
        self._pause = beat_interval(*fleet)
        self._simulation.after(self._pause, self._beat)

    def _accept(self, programs, *, consuming=True):
        spec = NodeSpec(
            name=self.name,
            incarnation=self._incarnation,
            host=socket.gethostname(),
            pid=10000,
            version=VERSION,
            slots=SLOTS,
            memory_mib=16384,
            queues=["default"],
            owns=[],
            lease=round(self._simulation.store.lease * 1000),
            inbox=inbox_key(self.name),
            consuming=consuming,
            leaving=False,
            accepts=dict.fromkeys(programs, True),
            refuses={},
        )
        self._programs = programs if consuming else []
        self._spec = spec.model_dump_json().encode()

    def _worker_heartbeat(self):
        if self._alive:
            self._events.send(self._published["worker-heartbeat"])
            self._simulation.after(_WORKER_HEARTBEAT_SECONDS, self._worker_heartbeat)

    def _consume(self, popped=None):
        self._consumer.send(self._pop, self._consume)
        if popped:
            self._tasks.append(from_json(base64.b64decode(from_json(popped[1])["body"]))[0])
            self._events.send(self._published["task-received"])
            self._begin()

    def _begin(self):
        if not (self._tasks and self._free):
            return
        slot, (unit, token) = self._free.popleft(), self._tasks.popleft()
        names = {"unit": unit, "token": token, "claimant": f"{next(self._claims):014x}"}

        def begun(reply, payload=None):
            if "work" not in reply:  # The task came twice.
                return self._end_task(slot)
            self._held[token] = names
            self._simulation.began[unit] = time.monotonic()
            self._simulation.count_working(1)
            item = from_json(payload)["members"][0]["item"]
            return self._simulation.after(item["sleep"], self._commit, slot, names, item)

        self._events.send(self._published["task-started"])
        self._call(slot, "begin", names | {"incarnation": self._incarnation}, then=begun)

    def _commit(self, slot, names, item):
        def committed(reply):
            self._simulation.commits += "committed" in reply
            self._simulation.refusals += "committed" not in reply
            self._end_task(slot)

        if not self._alive:
            return
        del self._held[names["token"]]
        self._simulation.count_working(-1)
        outcome = {"status": "ok", "retry": False, "note": "", "seconds": item["sleep"]}
        outcome |= {"startup_seconds": 0.0, "files": {}}
        record = {name: item[name] for name in ("item_id", "family")}
        record |= {"observation_keys": [item["item_id"]], "duration_minutes": item["sleep"] / 60}
        given = names | {"node": self.name, "outcome": outcome}
        self._call(slot, "commit", given, to_json([record]), then=committed)

    def _end_task(self, slot):
        self._events.send(self._published["task-succeeded"])
        self._free.append(slot)
        self._begin()


def _command(*words):
    return hiredis.pack_command(words)


def _events(node):
    """The command that publishes each of Celery's events. Nobody reads them, so they never vary."""
    host = f"{node}@{socket.gethostname()}"
    label = {"item": "i100", "arm": "main", "epoch": 1, "replicate": 0, "run": "r" * 33}
    received = {"uuid": _UUID, "name": RUN_TASK, "args": "()", "kwargs": repr(label)}
    received |= {"root_id": _UUID, "parent_id": _UUID, "retries": 0, "eta": None, "expires": None}
    alive = {"freq": 2.0, "active": SLOTS, "processed": 100, "loadavg": [0.25] * 3}
    alive |= {"sw_ident": "py-celery", "sw_ver": "5.7.0", "sw_sys": "Linux"}
    fields = {
        "task-received": received,
        "task-started": {"uuid": _UUID},
        "task-succeeded": {"uuid": _UUID, "result": "{'units': 1}", "runtime": 10 / 3},
        "worker-heartbeat": alive,
    }

    def publish(kind):
        event = {"hostname": host, "utcoffset": 0.0, "pid": 10000, "clock": 100, **fields[kind]}
        event |= {"timestamp": time.time(), "type": kind}
        key, body = ("task.multi", [event]) if "uuid" in event else ("worker.heartbeat", event)
        route = {"exchange": "celeryev", "routing_key": key}
        message = {
            "body": base64.b64encode(json.dumps(body).encode()).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": {"hostname": host},
            "properties": {"delivery_mode": 1, "delivery_info": route, "priority": 0}
            | {"body_encoding": "base64", "delivery_tag": _UUID},
        }
        return _command("PUBLISH", f"xc:celery:/0.celeryev/{key}", json.dumps(message))

    return {kind: publish(kind) for kind in fields}
