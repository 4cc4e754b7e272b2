"""Calling a policy, a segmenter or a world model in a server, as if it were a plug-in.

Each episode has a connection of its own. If it is lost, so is whatever the server remembered, and
the whole episode is tried again.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from websockets import WebSocketException
from websockets.sync.client import ClientConnection, connect

from explore_cluster.base.errors import describe
from explore_cluster.fleet.protocol.handlers import Attempt
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.kinds.episodes.options import Served
from explore_workers.robot.episode.observation import Observation
from explore_workers.robot.errors import BadSetup, PluginFailed
from explore_workers.robot.openpi import SOCKET_OPTIONS, pack, unpack

_CONNECTION_TRIES, _PAUSE_SECONDS = 4, 0.5


class ServerLost(PluginFailed):
    retryable_infra_error = True


class _Client:
    def __init__(self, name: str, connection: ClientConnection, timeout: float) -> None:
        self._name, self._connection, self._timeout = name, connection, timeout

    def act(self, observation: Observation) -> Any:
        return self._ask(_request_of(observation), "actions")

    def segment(self, rgb: Any, thing: str) -> Any:
        return self._ask({"image": rgb, "prompt": thing}, "mask")["mask"]

    def predict(self, observation: Observation, commands: list[list[float]]) -> Any:
        request = _request_of(observation) | {"actions": np.array(commands)}
        return self._ask(request, "prediction")["prediction"]

    def _ask(self, request: Mapping[str, Any], wanted: str) -> Mapping[str, Any]:
        try:
            self._connection.send(pack(request))
            message = self._connection.recv(self._timeout)
        except TypeError as error:
            raise BadSetup(f"{self._name} cannot be sent the observation: {error}") from None
        except TimeoutError:
            raise ServerLost(f"{self._name} gave no answer in {self._timeout:g} s") from None
        except (OSError, WebSocketException) as error:
            raise ServerLost(f"{self._name} was lost: {describe(error)}") from None
        if isinstance(message, str):
            # The text is a traceback, which `explain` then shows.
            last_line = message.strip().rpartition("\n")[2]
            raise ServerLost(f"{self._name} failed: {last_line:.400}") from RuntimeError(message)
        try:
            reply = unpack(message)
        except (ValueError, TypeError, LookupError):
            reply = None
        if not isinstance(reply, dict) or wanted not in reply:
            got = f"; it has {list(reply)!r:.200}" if isinstance(reply, dict) else ""
            raise PluginFailed(f'the answer of {self._name} is not a dict with "{wanted}"{got}')
        return reply


@contextlib.contextmanager
def connect_service(
    role: str, table: Served, program: Program, attempt: Attempt
) -> Iterator[Callable[..., Any]]:
    """The function that stands for the plug-in of this role. A node's server is started for it."""
    name = f"the server {table.server}" if table.server else f"the server at {table.url}"
    with contextlib.ExitStack() as held:
        for tries_left in reversed(range(_CONNECTION_TRIES)):
            url, headers = _address(role, table, program, attempt)
            try:
                connection = held.enter_context(
                    connect(
                        url,
                        additional_headers=headers,
                        proxy=None if table.server else True,
                        open_timeout=table.timeout_seconds,
                        **SOCKET_OPTIONS,
                    )
                )
                connection.recv(table.timeout_seconds)  # What it says of itself.
                break
            except (OSError, WebSocketException) as error:
                if not tries_left or isinstance(error, TimeoutError):
                    raise ServerLost(f"{name} cannot be reached: {describe(error)}") from None
                time.sleep(_PAUSE_SECONDS)
        client = _Client(name, connection, table.timeout_seconds)
        others: dict[str, Any] = {"segmenter": client.segment, "world_model": client.predict}
        yield others.get(role, client.act)


def _address(
    role: str, table: Served, program: Program, attempt: Attempt
) -> tuple[str, dict[str, str]]:
    """The URL and headers. A `url` is read from the program's endpoint, which the node allowed."""
    if table.server:
        host, port = attempt.server(table.server)
        return f"ws://{host}:{port}", {}
    endpoint = program.models[role].endpoint
    assert endpoint
    headers = {"Authorization": f"Api-Key {key}"} if (key := endpoint.key()) else {}
    return re.sub("^http", "ws", endpoint.base_url), headers


def _request_of(observation: Observation) -> dict[str, Any]:
    native = observation.native
    fields = dict(native) if isinstance(native, Mapping) else {"state": native}
    return {"prompt": observation.instruction} | fields
