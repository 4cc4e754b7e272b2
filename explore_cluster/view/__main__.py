"""The viewer as a run's child: it serves the run's directory on a socket that it inherits."""

import socket
import sys
from pathlib import Path

from explore_cluster.fleet.store.address import Address
from explore_cluster.view.server import serve
from explore_cluster.view.site import Site

if __name__ == "__main__":
    _run_dir, _descriptor = sys.argv[1:]
    serve(Site(Path(_run_dir), Address.given(None)), socket.socket(fileno=int(_descriptor)), None)
