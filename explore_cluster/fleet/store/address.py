"""A Redis URL, in the forms that redis-py, Celery and people need. Only `url` shows a password."""

import ipaddress
import os
import re
import ssl
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.fleet.protocol.settings import FleetSettings, read_settings

# Longer than any of our scripts or blocking reads, and shorter than a lease.
SOCKET_TIMEOUT = 3.0

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_ca_data", "ssl_cert_reqs", "ssl_check_hostname")
_PARTS = ("host", "port", "path", "db", "username", "password", "connection_class")
_EXAMPLE = (
    "write it like redis://:PASSWORD@host:6379/0, rediss://… or unix:///path/to/socket, "
    "and percent-encode any / ? # @ in the password"
)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Address:
    def __init__(self, url: str) -> None:
        self.url = url.strip().replace("redis+socket://", "unix://", 1)
        try:
            self._parts: dict[str, Any] = parse_url(self.url)  # type: ignore[no-untyped-call]
            split = urlsplit(self.url)
        except ValueError:
            raise InputError(f"the Redis URL is not valid; {_EXAMPLE}") from None
        self._scheme = split.scheme
        # An @ after the host means that part of a password was taken for something else.
        if "@" in split.path + split.query + split.fragment and self._scheme != "unix":
            raise InputError(f"the Redis URL is not valid; {_EXAMPLE}")
        if not (self._parts.get("host") or self._parts.get("path")):
            raise InputError(f"the Redis URL names no server; {_EXAMPLE}")
        if self._scheme != "unix" and split.path.strip("/") and "db" not in self._parts:
            raise InputError(f"the Redis URL's database is not a number; {_EXAMPLE}")
        options = _TLS_OPTIONS if self._scheme == "rediss" else ()
        for name in self._parts.keys() - {*_PARTS, *options}:
            hint = "it needs rediss://" if name in _TLS_OPTIONS else suggest(name, ["db", *options])
            raise InputError(f"the Redis URL has an unknown option {name}; {hint}")
        for name in filter(self._parts.get, _TLS_FILES):
            if not os.access(self._parts[name], os.R_OK):
                raise InputError(
                    f"the Redis URL's {name} is {self._parts[name]}, which this user cannot read "
                    "here; copy the file to this machine, or correct the path"
                )
        if authority := self._parts.get("ssl_ca_data"):
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=authority)
            except (ssl.SSLError, TypeError):
                raise InputError(
                    "the Redis URL's ssl_ca_data is not a whole certificate; "
                    "copy the URL again, as one line and in quotes"
                ) from None

    @classmethod
    def given(cls, url: str | None) -> "Address | None":
        """The address in `url`, or else in the environment, if there is one."""
        secret = read_settings(FleetSettings, redis_url=url or None).redis_url
        return cls(secret.get_secret_value()) if secret else None

    @classmethod
    def of_socket(cls, path: object) -> "Address":
        return cls("unix://" + quote(str(path)))

    @classmethod
    def of_server(
        cls, host: str, port: int, user: str, password: str, authority: str | None
    ) -> "Address":
        """With `authority`, a certificate in PEM, it uses TLS. redis-py reads such a URL too."""
        rest = f"{user}:{quote(password, safe='')}@{_host_and_port(host, port)}/0"
        if authority is None:
            return cls(f"redis://{rest}")
        return cls(f"rediss://{rest}?{urlencode({'ssl_ca_data': authority.strip()}, safe='/')}")

    def __str__(self) -> str:
        """The server and database, with no credentials."""
        db = self._parts.get("db", 0)
        if self._scheme == "unix":
            return f"unix://{quote(self._parts['path'])}" + (f"?db={db}" if db else "")
        return f"{self._scheme}://{self._host_and_port()}/{db}"

    @property
    def has_password(self) -> bool:
        return "password" in self._parts

    @property
    def host(self) -> str | None:
        """None for a Unix socket."""
        return self._parts.get("host")

    @property
    def remote(self) -> bool:
        """Whether other machines could use it too."""
        return self.host is not None and not is_loopback(self.host)

    @property
    def encrypted(self) -> bool:
        return self._scheme == "rediss"

    def without_login(self) -> "Address":
        options = {name: self._parts[name] for name in _TLS_OPTIONS if name in self._parts}
        return Address(f"{self}?{urlencode(options)}" if options else str(self))

    def scrub(self, text: str) -> str:
        """The text without the password: as it was typed, as it is, or as Celery is given it."""
        password = self._parts.get("password", "")
        in_query = re.findall("[?&]password=([^&]*)", self.url)
        forms = {urlsplit(self.url).password or "", *in_query, password, quote(password, safe="")}
        for form in sorted(filter(None, forms), key=len, reverse=True):
            text = text.replace(form, "***")
        return text

    def connect(self) -> redis.Redis:
        """A client that never repeats a call: callers know which calls are safe to repeat."""
        pool = redis.ConnectionPool(
            socket_timeout=SOCKET_TIMEOUT,
            socket_connect_timeout=SOCKET_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            **self._parts,
        )
        return redis.Redis.from_pool(pool)

    def broker_settings(self) -> dict[str, object]:
        """The Celery settings that reach the same server."""
        user, password = (quote(self._parts.get(n, ""), safe="") for n in ("username", "password"))
        login = f"{user}:{password}@" if user or password else ""
        db = self._parts.get("db", 0)
        if self._scheme == "unix":
            url = f"redis+socket://{login}{quote(self._parts['path'])}?virtual_host={db}"
        else:
            url = f"redis://{login}{self._host_and_port()}/{db}"
        tls = {"ssl_cert_reqs": "required"} | {
            name: self._parts[name] for name in _TLS_OPTIONS if name in self._parts
        }
        return {"broker_url": url, "broker_use_ssl": tls if self.encrypted else None}

    def _host_and_port(self) -> str:
        return _host_and_port(self._parts["host"], self._parts.get("port", 6379))


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
