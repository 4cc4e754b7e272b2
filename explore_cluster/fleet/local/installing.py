"""Finding and installing the programs that we need besides Python: a server, and bubblewrap."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from explore_cluster.base.errors import ExploreClusterError, InputError

_SERVERS = ("valkey-server", "redis-server")
_INSTALLERS = ("micromamba", "mamba", "conda")

log = logging.getLogger(__name__)


def find_server() -> str | None:
    return _find(_SERVERS, "valkey-server")


def find_bubblewrap() -> str | None:
    return _find(("bwrap",), "bubblewrap")


def require_server(user: str = "a local cluster") -> str:
    if server := find_server():
        return server
    raise InputError(
        f"{user} needs valkey-server or redis-server, and neither is installed; "
        "run `explore-cluster setup`, or name a fleet with --redis"
    )


def install_server() -> str:
    """The server's path, after installing it from conda-forge if it is missing."""
    if server := find_server():
        return server
    installer = _install("valkey-server")
    if server := find_server():
        return server
    what = (
        f"{installer} could not install a server" if installer else "no Redis server is installed"
    )
    raise ExploreClusterError(f"{what}; run: {_system_command()}")


def install_bubblewrap() -> None:
    """Install it from conda-forge, if it is missing and that can be done."""
    if sys.platform == "linux" and not find_bubblewrap():
        _install("bubblewrap")


def sandbox_remedy() -> str:
    """What would give this machine bubblewrap's sandbox."""
    if sys.platform != "linux":
        return "run this node on Linux"
    if not find_bubblewrap():
        manager = "dnf" if shutil.which("dnf") else "apt-get"
        return f"run `explore-cluster setup` or `sudo {manager} install bubblewrap`"
    return (
        "let bubblewrap 0.7 or later make user namespaces (Ubuntu 24.04 needs its AppArmor "
        "profile), or use Linux 5.13 or later with Landlock enabled"
    )


def _find(programs: tuple[str, ...], package: str) -> str | None:
    for folders in (None, _prefix(package) / "bin"):
        for name in programs:
            if path := shutil.which(name, path=folders):
                return os.fspath(Path(path).absolute())
    return None


def _install(package: str) -> str | None:
    """Try to install a package, and return the installer that was tried, if there is one."""
    installer = next(filter(None, map(shutil.which, _INSTALLERS)), None)
    if installer:
        prefix = _prefix(package)
        log.info("Installing %s from conda-forge into %s", package, prefix)
        shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = [installer, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
        subprocess.run([*command, package], stdin=subprocess.DEVNULL, stdout=2, check=False)
    return installer


def _prefix(package: str) -> Path:
    return platformdirs.user_data_path("explore-cluster") / "programs" / package


def _system_command() -> str:
    if sys.platform == "darwin":
        return "brew install valkey"
    return "sudo dnf install valkey" if shutil.which("dnf") else "sudo apt-get install redis-server"
