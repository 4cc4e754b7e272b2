"""`serve`, which puts a Python function behind openpi's protocol."""

import contextlib
import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, cast

from websockets import CloseCode, ConnectionClosed, Request, Response
from websockets.sync import server

from explore_workers.robot.openpi import SOCKET_OPTIONS, pack, unpack

__all__ = ["serve"]

log = logging.getLogger(__name__)


def serve(
    function: Callable[..., Any],
    port: int | str,
    *,
    host: str = "127.0.0.1",
    metadata: Mapping[str, object] | None = None,
) -> None:
    """Answer each request with `function(request)`, for ever. Call it once the model is loaded.

    The function returns a dict, or else a chunk, which is sent as `actions`. One call runs at a
    time. A class gets an instance for each connection, which is one episode.
    """
    # A node's check that the port is open is a connection with no handshake.
    logging.getLogger("websockets.server").setLevel(logging.CRITICAL)
    with ThreadPoolExecutor(1) as model_thread:

        def handle(connection: server.ServerConnection) -> None:
            with contextlib.suppress(ConnectionClosed):
                _converse(connection, function, metadata or {}, model_thread)

        with server.serve(
            handle, host, int(port), process_request=_health_check, **SOCKET_OPTIONS
        ) as listener:
            listener.serve_forever()


def _converse(
    connection: server.ServerConnection,
    function: Callable[..., Any],
    metadata: Mapping[str, object],
    model_thread: Executor,
) -> None:
    connection.send(pack(dict(metadata)))
    while True:
        request = connection.recv(decode=False)
        try:
            if inspect.isclass(function):
                function = cast(Any, model_thread.submit(function).result())
            reply = model_thread.submit(function, unpack(request)).result()
            packed = pack(dict(reply) if isinstance(reply, Mapping) else {"actions": reply})
        except Exception:
            log.exception("the served function failed")
            connection.send(traceback.format_exc())
            connection.close(CloseCode.INTERNAL_ERROR)
            return
        connection.send(packed)


def _health_check(connection: server.ServerConnection, request: Request) -> Response | None:
    return connection.respond(HTTPStatus.OK, "OK\n") if request.path == "/healthz" else None
