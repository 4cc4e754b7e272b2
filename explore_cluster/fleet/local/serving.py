"""A fleet's server, for `serve`. It has passwords, and TLS if other machines can reach it."""

import contextlib
import errno
import ipaddress
import logging
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil
import redis

from explore_cluster.base.child import Child
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.files import write_atomically
from explore_cluster.base.locks import take_lock
from explore_cluster.fleet.local.cluster import SERVER_OPTIONS
from explore_cluster.fleet.local.credentials import NODE_USER, Credentials
from explore_cluster.fleet.local.installing import require_server
from explore_cluster.fleet.local.last_words import last_words
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.store.address import Address, is_loopback

_HOST_NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?")
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_GRACE_SECONDS = 30  # to write the last of its data
_LOCK_PATIENCE_SECONDS = 3
_WATCH_SECONDS = 0.25

log = logging.getLogger(__name__)


class Listener(NamedTuple):
    ip: str
    """The address that the server binds."""
    port: int
    name: str
    """The host in its URL."""

    @property
    def encrypted(self) -> bool:
        return not (is_loopback(self.ip) and is_loopback(self.name))


def serve(
    folder: Path, host: str, port: int, advertise: str | None, on_ready: Callable[[Address], None]
) -> None:
    """Serve until interrupted. A server that dies is started again, with its data."""
    program = require_server("a fleet")
    ip = _resolve(host)
    name = _checked(advertise, "--advertise") if advertise else _own_name(host, ip)
    os.umask(0o077)  # The server inherits it, so its data is private too.
    folder = folder.absolute()
    with _lock(folder) as lock:
        listener = Listener(ip, _claim_port(ip, port), name)
        credentials = Credentials(folder / "private")
        command = [program, *SERVER_OPTIONS, *_options(listener, credentials)]
        login = NODE_USER, credentials.password(NODE_USER)
        authority = credentials.authority() if listener.encrypted else None
        nearby = Address.of_server(_LOOPBACK_OF.get(ip, ip), listener.port, *login, authority)
        address = Address.of_server(name, listener.port, *login, authority)
        server = _start(command, folder, lock, nearby)
        try:
            write_atomically(folder / "url", f"{address.url}\n".encode())
            on_ready(address)
            while True:
                time.sleep(_WATCH_SECONDS)
                if not server.alive:
                    log.warning("The server %s; starting it again.", server.close())
                    server = _start(command, folder, lock, nearby)
        finally:
            server.close()


def _lock(folder: Path) -> BinaryIO:
    """The server inherits the lock, so its successor waits until it has written its last."""
    try:
        (folder / "redis").mkdir(parents=True, exist_ok=True)
        lock = take_lock(folder / "redis" / ".lock", _LOCK_PATIENCE_SECONDS)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; name a folder for the server") from None
    if lock is None:
        raise InputError(f"a server already runs in {folder}; its URL is in {folder / 'url'}")
    return lock


def _options(listener: Listener, credentials: Credentials) -> list[str]:
    options = ["--bind", listener.ip, "--aclfile", str(credentials.write_users())]
    options += ["--tcp-keepalive", "30"]  # keeps idle connections open through a firewall
    # A node has dozens of connections. The server lowers this to fit its limit on open files.
    options += ["--maxclients", "65000"]
    if not listener.encrypted:
        return [*options, "--port", str(listener.port)]
    names = filter(_HOST_NAME.fullmatch, [socket.gethostname(), "localhost"])
    hosts = dict.fromkeys([listener.name, listener.ip, *names, *_own_addresses()])
    pem = str(credentials.write_certificate(h for h in hosts if h not in _LOOPBACK_OF))
    options += ["--tls-port", str(listener.port), "--tls-auth-clients", "no"]
    return [*options, "--tls-cert-file", pem, "--tls-key-file", pem]


def _start(command: Sequence[str], folder: Path, lock: BinaryIO, address: Address) -> Child:
    """Returns once the server has loaded its data, and has let a node's user in."""
    path = folder / "server.log"
    with path.open("ab") as output:
        server = Child(
            command,
            environment=child_environment(),
            output=output,
            folder=folder / "redis",
            inherits=[lock.fileno()],
            grace=_GRACE_SECONDS,
        )
    with contextlib.ExitStack() as unless_ready, address.connect() as client:
        unless_ready.callback(server.close)
        while server.alive:
            try:
                client.ping()
            except redis.RedisError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise ExploreClusterError(
                        f"the server's certificate is not valid here: {error}; check this clock"
                    ) from None
                time.sleep(0.02)
            else:
                unless_ready.pop_all()
                return server
    raise ExploreClusterError(f"the server did not start; {last_words(path)}")


def _checked(host: str, option: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(host.strip("[]")))
    if not _HOST_NAME.fullmatch(host):
        raise InputError(f"{option} {host}: give a host's name or address, with no port")
    return host


def _resolve(host: str) -> str:
    host = _checked(host, "--host")
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host} has no address; {_every_address(host)}") from None
    ip = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
    if is_loopback(ip) and not is_loopback(host):  # Debian gives a machine's own name 127.0.1.1.
        raise InputError(
            f"--host {host} is {ip} here, which no other machine reaches; {_every_address(host)}"
        )
    return ip


def _every_address(host: str) -> str:
    return f"if others know this machine by it, use --host 0.0.0.0 --advertise {host}"


def _own_name(host: str, ip: str) -> str:
    """The host for the URL. A machine's own name often means nothing to its neighbours."""
    if ip not in _LOOPBACK_OF:
        return _checked(host, "--host")
    outward = (a for a in _own_addresses() if not is_loopback(a) and (":" in a) == (":" in ip))
    return next(outward, _LOOPBACK_OF[ip])


def _own_addresses() -> list[str]:
    """Those of the interfaces that are up, except IPv6's link-local ones."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return [
        each.address
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if name in up and each.family in (socket.AF_INET, socket.AF_INET6)
        if "%" not in each.address
    ]


def _claim_port(ip: str, port: int) -> int:
    """Prove that the port is free, so that our password goes to no other program on it."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    try:
        with socket.create_server((ip, port), family=family) as trial:
            return int(trial.getsockname()[1])
    except OSError as error:
        remedy = _every_address(ip) if error.errno == errno.EADDRNOTAVAIL else "use another --port"
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on {ip}, port {port}: {cause}; {remedy}") from None
