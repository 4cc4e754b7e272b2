"""The viewer over plain HTTP on loopback."""

import asyncio
import contextlib
import http.client
import re
import socket
import threading
from urllib.parse import urljoin, urlsplit

from tornado.httpserver import HTTPServer

from explore_cluster.view.server import application
from explore_cluster.view.site import Site
from tests.support.pages import ParsedPage
from tests.support.waiting import wait_for


class Reply(ParsedPage):
    def __init__(self, origin, path, headers=()):
        self.origin, self.path, self.links, self._href = origin, path, [], None
        with contextlib.closing(http.client.HTTPConnection(urlsplit(origin).netloc)) as connection:
            connection.request("GET", path, headers=dict(headers))
            answer = connection.getresponse()
            self.status, self.headers, self.body = answer.status, answer.headers, answer.read()
        super().__init__(self)

    def read_text(self, encoding):
        return self.body.decode(encoding, "replace")

    def handle_starttag(self, tag, attributes):
        super().handle_starttag(tag, attributes)
        self._href = dict(attributes).get("href") if tag == "a" else None

    def handle_data(self, data):
        super().handle_data(data)
        if self._href and self._tag == "a":
            self.links.append((data, self._href))

    @property
    def listed(self):
        """The rows of a list, without its head."""
        return self.rows["rows"][1:]

    def follow(self, text):
        href = next(href for words, href in self.links if words == text)
        return settled(self.origin, urljoin(self.path, href))


def settled(origin, path, headers=()):
    """The page once its run has been read."""
    return wait_for(lambda: (r := Reply(origin, path, headers)).status != 202 and r, path)


def url_of(command):
    """The URL that a command printed for its viewer."""
    command.wait_to_say("The viewer is at")
    return re.search(r"The viewer is at (\S+)/", command.stderr)[1]


@contextlib.contextmanager
def serving(root, token=None):
    """Serve from a thread of this process, and give the origin."""
    listener, stop = socket.create_server(("127.0.0.1", 0)), threading.Event()
    listener.setblocking(False)

    async def serve():
        server = HTTPServer(application(Site(root, None), token))
        server.add_socket(listener)
        await asyncio.to_thread(stop.wait)
        server.stop()
        await server.close_all_connections()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stop.set()
        thread.join()
