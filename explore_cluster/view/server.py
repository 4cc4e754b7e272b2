"""The viewer's HTTP server: who may ask, and what a browser may do with the answer."""

import asyncio
import hmac
import ipaddress
import logging
import os
import secrets
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlencode

from tornado.httpserver import HTTPServer
from tornado.web import Application, Finish, RequestHandler, StaticFileHandler

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.reports.contents import IMAGE_TYPES, VIDEO_TYPES
from explore_cluster.reports.html.page import Paragraph
from explore_cluster.view.run import NotFound
from explore_cluster.view.screen import Screen, render
from explore_cluster.view.site import Site

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src 'self' data:; media-src 'self' data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_FILE_POLICY = "sandbox; default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"
_LARGEST_TEXT = 16 * 2**20
_COOKIE_DAYS = 30


class _Guarded(RequestHandler):
    policy = _PAGE_POLICY

    @property
    def site(self) -> Site:
        site: Site = self.settings["site"]
        return site

    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", self.policy)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cross-Origin-Resource-Policy", "same-origin")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-cache")

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        return os.fsdecode(value)

    def prepare(self) -> None:
        if (token := self.settings["token"]) is None:
            # Another site could point its own name at loopback, and its scripts then read us.
            if not _is_loopback(self.request.host_name):
                self.refuse(403, "The viewer answers only to localhost and loopback addresses.")
            return
        cookie = self.settings["cookie"]
        given = self.get_query_argument("token", None)
        if not hmac.compare_digest(
            os.fsencode(given or self.get_cookie(cookie, "")), token.encode()
        ):
            self.refuse(403, "The viewer needs its token. Open the URL that it printed.")
        if given:
            self.set_cookie(cookie, token, expires_days=_COOKIE_DAYS, httponly=True, samesite="Lax")
            rest = {n: v for n, v in self.request.query_arguments.items() if n != "token"}
            # Two slashes at its start would name another host.
            path = "/" + self.request.path.lstrip("/\\")
            self.redirect(f"{path}?{urlencode(rest, doseq=True)}".removesuffix("?"))

    def refuse(self, status: int, why: str) -> NoReturn:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise Finish(f"{why}\n".encode(errors="backslashreplace"))


class _Pages(_Guarded):
    def initialize(self, page: Callable[..., Screen]) -> None:
        self._page = page

    async def get(self, *names: str) -> None:
        query = {
            name: self.get_query_argument(name, strip=False)
            for name in self.request.query_arguments
        }
        status, html = await asyncio.to_thread(self._render, names, query)
        self.set_status(status)
        self.write(html)

    def _render(self, names: tuple[str, ...], query: dict[str, str]) -> tuple[int, bytes]:
        try:
            screen = self._page(*names, query)
        except NotFound as error:
            screen = _failure(404, "Not found", error)
        except InputError as error:
            screen = _failure(400, "This cannot be shown", error)
        except (ExploreClusterError, OSError) as error:
            screen = _failure(409, "The run cannot be read", error)
        known = self.request.headers.get("X-Known-Version")
        return screen.status, render(screen, self.site.tabs, known)


class _Home(_Guarded):
    def get(self) -> None:
        self.redirect(self.site.first_page)


class _Script(_Guarded, StaticFileHandler):
    pass


class _Files(_Guarded, StaticFileHandler):
    """Users' files. Pictures and videos are served as such, and all others as text or downloads."""

    policy = _FILE_POLICY

    SUPPORTED_METHODS = ("GET",)

    async def get(self, run: str, path: str) -> None:  # type: ignore[override]
        try:
            file = await asyncio.to_thread(self.site.file, run, path)
        except (NotFound, ExploreClusterError, OSError) as error:
            self.refuse(404, str(error))
        await super().get(os.path.realpath(file).lstrip("/"))

    def compute_etag(self) -> None:
        """Tornado would hash the whole file, and remember that for good."""

    def get_content_type(self) -> str:
        assert self.absolute_path
        path = Path(self.absolute_path)
        if media := (IMAGE_TYPES | VIDEO_TYPES).get(path.suffix.lower()):
            return media
        with path.open("rb") as file:
            is_text = b"\0" not in file.read(1024) and self.get_content_size() <= _LARGEST_TEXT
        return "text/plain; charset=utf-8" if is_text else "application/octet-stream"


def application(site: Site, token: str | None) -> Application:
    """Without a token, it answers only requests that name loopback as their host."""

    def nowhere(_: object) -> Screen:
        raise NotFound("The viewer has no such page.")

    routes: list[Any] = [
        (r"/", _Pages, {"page": lambda _: site.runs()})
        if site.first_page == "/"
        else (r"/", _Home),
        (r"/fleet", _Pages, {"page": lambda _: site.fleet()}),
        (r"/runs/([^/]+)/([a-z]*)", _Pages, {"page": site.run}),
        (r"/runs/([^/]+)/files/(.+)", _Files, {"path": "/"}),
        (r"/(live\.js)", _Script, {"path": str(Path(__file__).parent / "static")}),
        (r".*", _Pages, {"page": nowhere}),
    ]
    # Cookies are not kept apart by port, so each viewer names its own.
    cookie = f"explore-cluster-{secrets.token_hex(4)}"
    return Application(routes, site=site, token=token, cookie=cookie, log_function=lambda _: None)


def token_for(address: str) -> str | None:
    """A new token, unless only this machine can reach the address."""
    return None if _is_loopback(address) else secrets.token_urlsafe(24)


def serve(site: Site, listener: socket.socket, token: str | None) -> None:
    """Serve until interrupted."""
    logging.getLogger("tornado.general").setLevel(logging.ERROR)
    # A request takes the GIL back after each system call, while a long reading competes for it.
    sys.setswitchinterval(0.0005)
    listener.setblocking(False)

    async def forever() -> None:
        HTTPServer(application(site, token)).add_socket(listener)
        await asyncio.Event().wait()

    asyncio.run(forever())


def _failure(status: int, title: str, error: Exception) -> Screen:
    return Screen(title, notices=[Paragraph(str(error), "bad")], status=status)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
