"""The one way to the fleet's state: operations of the Lua script. lua/store.lua lists its keys."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import redis
from pydantic import BaseModel
from pydantic_core import to_json

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.fleet.protocol.settings import FleetSettings, read_settings
from explore_cluster.fleet.protocol.units import Grant
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import TaskSender
from explore_cluster.fleet.store.script import script_for
from explore_cluster.version import VERSION

# Releases that differ only in their last number work together.
PROTOCOL = VERSION.rpartition(".")[0]
OLDEST_SERVER = (6, 2)
RETRY_SECONDS = 0.1
MEMORY_REMEDY = "raise its maxmemory, or remove abandoned runs with `explore-cluster clear RUN`"
# A call is given up after failing this many times in a row while the server answers a ping.
_MOST_LONE_FAILURES = 10
# How a server says that it is no longer the primary, or cannot be one for now.
_NOT_PRIMARY = ("READONLY", "MASTERDOWN", "UNBLOCKED", "NOREPLICAS")
_WRONG_MODES = {
    "cluster": "is in cluster mode, and a fleet's scripts need all keys on one server; "
    "use a server with `cluster-enabled no`, which managed services call cluster mode disabled",
    "sentinel": "is a Sentinel; give the address of the primary that it watches",
}


class StoreError(ExploreClusterError):
    """Redis did not do what was asked."""


class Unreachable(StoreError):
    """Redis is away for now. The call may or may not have taken effect, and is safe to repeat."""


class Incompatible(InputError):
    """The fleet runs another version."""


class ScriptReply(BaseModel):
    grants: list[Grant] = []
    more: bool = False
    refused: str | None = None
    protocol: str | None = None
    blobs: list[bytes] = []
    """What the operation returned after its JSON."""


Answer = TypeVar("Answer", bound=ScriptReply)
Value = TypeVar("Value")


class Store:
    """One thread's connection to the fleet's Redis.

    `holder` names this process in the error that is raised if the fleet runs another version.
    """

    def __init__(self, address: Address, holder: str = "this command") -> None:
        self.address = address
        self.lease = read_settings(FleetSettings).lease_seconds
        self.task_sender = TaskSender(address)
        self._holder = holder
        self._client = address.connect()
        # Operations skip the client's pool and hooks, which add a sixth to a key's hand-over.
        self._connection: Any = self._client.connection_pool.make_connection()
        self._lock = threading.Lock()

    @classmethod
    def reach(cls, address: Address, holder: str = "this command") -> Self:
        """Connect now, or say why the address is no good."""
        store = cls(address, holder)
        try:
            with store.client() as client:
                server: Any = client.info("server")
            if tuple(map(int, str(server["redis_version"]).split(".")[:2])) < OLDEST_SERVER:
                raise StoreError(f"Redis at {address} is too old; use 6.2 or later, or Valkey")
            if (mode := server.get("server_mode", server.get("redis_mode"))) in _WRONG_MODES:
                raise StoreError(f"Redis at {address} {_WRONG_MODES[mode]}")
            store.call("dispatch", ScriptReply)
        except ExploreClusterError as error:
            store.close()
            raise InputError(str(error)) from None
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.task_sender.close()
        self._connection.disconnect()
        self._client.close()

    def call_with_retry(
        self,
        attempt: Callable[[], Value],
        while_waiting: Callable[[Unreachable], None] = lambda _: None,
    ) -> Value:
        """Repeat `attempt` through an outage of any length. Any other `StoreError` is raised."""
        lone_failures = 0
        while True:
            try:
                return attempt()
            except Unreachable as error:
                while_waiting(error)
                time.sleep(RETRY_SECONDS)
                lone_failures = lone_failures + 1 if self._answers() else 0
                if lone_failures >= _MOST_LONE_FAILURES:
                    raise StoreError(
                        f"Redis at {self.address} answers, but drops one request every time; "
                        "its proto-max-bulk-len may be too low, or the link too slow"
                    ) from error

    def call(
        self, operation: str, answer: type[Answer], /, *blobs: bytes, **given: object
    ) -> Answer:
        """Run an operation, and send the grants that it made."""
        reply = self.evaluate(operation, answer, *blobs, **given)
        self.send_grants(reply)
        return reply

    def send_grants(self, reply: ScriptReply) -> None:
        """Send the grants that an operation made, and those that it had no time to make."""
        self.task_sender.send_grants(reply.grants)
        with suppress(Unreachable):  # The next heartbeat carries on.
            while reply.more:
                reply = self.evaluate("dispatch", ScriptReply)
                self.task_sender.send_grants(reply.grants)

    def evaluate(
        self, operation: str, answer: type[Answer], /, *blobs: bytes, **given: object
    ) -> Answer:
        """Run an operation and nothing more."""
        present = {name: value for name, value in given.items() if value is not None}
        constants = {"protocol": PROTOCOL, "lease": round(self.lease * 1000)}
        script, arguments = script_for(operation), to_json(present | constants, exclude_none=True)
        with self._lock, self.client():
            new = int(not self._is_connected())
            try:
                raw = self._command("EVALSHA", script.sha, 0, operation, new, arguments, *blobs)
            except redis.exceptions.NoScriptError:
                raw = self._command("EVAL", script.text, 0, operation, 1, arguments, *blobs)
        reply = answer.model_validate_json(raw[0])
        if reply.refused == "protocol":
            raise Incompatible(
                f"{self._holder} runs Explore Cluster {VERSION}, but the fleet at {self.address} "
                f"runs {reply.protocol}.x; install the same version on both"
            )
        if len(raw) > 1:
            reply.blobs = raw[1:]
        return reply

    @contextmanager
    def client(self) -> Iterator[redis.Redis]:
        """The raw client, for reads. Its errors become ours."""
        try:
            yield self._client
        except (redis.RedisError, OSError) as error:
            explained = self._explain(error)
            if isinstance(explained, Unreachable):
                # After a failover, only a new connection reaches the new primary.
                self._connection.disconnect()
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise explained from None

    def _answers(self) -> bool:
        with suppress(Unreachable):
            self.evaluate("ping", ScriptReply)
            return True
        return False

    def _is_connected(self) -> bool:
        connection = self._connection
        try:
            stale = connection.is_connected and connection.can_read()
        except redis.ConnectionError:  # The server closed it while it was idle.
            stale = True
        if stale:
            connection.disconnect()
        return bool(connection.is_connected)

    def _command(self, *words: object) -> Any:
        connection = self._connection
        try:
            connection.send_command(*words)
            return connection.read_response()
        except redis.ResponseError:
            raise
        except BaseException:  # The answer may yet come, and be taken for the next one's.
            connection.disconnect()
            raise

    def _explain(self, error: Exception) -> StoreError:
        where, cause = f"Redis at {self.address}", self.address.scrub(str(error)).rstrip(".")
        if isinstance(error, redis.AuthenticationError):
            return Unreachable(f"{where} refused the login; check the URL's user and password")
        if isinstance(error, redis.exceptions.OutOfMemoryError) or "OOM command" in cause:
            return StoreError(f"{where} is out of memory; {MEMORY_REMEDY}")
        if "MISCONF" in cause:
            return Unreachable(f"{where} cannot write to its disk; free some space there")
        if "invalid bulk length" in cause:
            return StoreError(f"{where} takes no value of that size; raise its proto-max-bulk-len")
        demoted = (redis.ReadOnlyError, redis.exceptions.MasterDownError)
        if isinstance(error, demoted) or any(word in cause for word in _NOT_PRIMARY):
            return Unreachable(
                f"{where} takes no writes, as it is a replica or is failing over; "
                "if that lasts, give the primary's address"
            )
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return Unreachable(
                f"{where} is not trusted: {cause}; check the host name and this clock, and "
                "for a private authority end the URL with ?ssl_ca_certs=FILE"
            )
        passing = (redis.ConnectionError, redis.TimeoutError, OSError)
        if isinstance(error, passing) or cause.startswith(("BUSY", "LOADING")):
            return Unreachable(
                f"cannot reach {where}: {cause}; check the URL, and that the server is running"
            )
        return StoreError(f"{where} refused a command: {cause}; run `explore-cluster doctor`")
