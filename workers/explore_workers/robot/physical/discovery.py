"""Finding this user's robot servers, even if their profiles were since moved or broken.

The state folder depends on the shell's HOME and XDG_STATE_HOME, so servers are also looked for
among the processes. Nothing here asks a server anything, as it may be hung.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from explore_cluster.base.locks import is_locked
from explore_workers.robot.physical.place import LOCK, UNHELD, robots_folder

SERVER_MODULE = "explore_workers.robot.physical.server"
_NAME_LINE = re.compile(r"""^[ \t]*["']?name["']?[ \t]*=[ \t]*["']+([\w.-]+)["']""", re.MULTILINE)
_FIRST_TABLE = re.compile(r"^[ \t]*\[", re.MULTILINE)
_PROFILE_CHARACTERS_READ = 2**16


class Server(NamedTuple):
    folder: Path
    profile: Path | None = None
    """The file that it was started with. Known only if its process can be seen."""
    running: bool = True

    @property
    def name(self) -> str:
        return unquote(self.folder.name)


def find_servers() -> list[Server]:
    """The servers that are running, and those that died without first stopping their arm."""
    found = {_real(server.folder): server for server in (*_in_state_folder(), *_in_processes())}
    return sorted(found.values(), key=lambda server: server.name)


def surely_meant(target: str, servers: list[Server]) -> list[Server]:
    """The servers that were started with this profile, or have this name in our state folder."""
    names, path, ours = {target, _name_in(target)}, _real(target), _real(robots_folder())
    return [
        server
        for server in servers
        if (server.profile and _real(server.profile) == path)
        or (server.name in names and _real(server.folder.parent) == ours)
    ]


def possibly_meant(target: str, servers: list[Server]) -> list[Server]:
    """The servers that `target` might mean.

    The match is loose because it is for `robot stop`: stopping the wrong robot does less harm than
    missing the right one.
    """
    sure = surely_meant(target, servers)
    if any(server.running for server in sure):
        return sure
    written = _name_in(target)
    if named := [server for server in servers if server.name in (target, written)]:
        return named
    if written:  # It is the profile of a robot that is not running.
        return []
    return [s for s in servers if s.profile and s.profile.name == Path(target).name]


def _in_state_folder() -> Iterator[Server]:
    with contextlib.suppress(OSError):
        for folder in robots_folder().iterdir():
            with contextlib.suppress(OSError):
                running = is_locked(folder / LOCK)
                if running or (folder / UNHELD).exists():
                    yield Server(folder, running=running)


def _in_processes() -> Iterator[Server]:
    for process in Path("/proc").iterdir():
        with contextlib.suppress(OSError):
            if process.name.isdigit() and process.stat().st_uid == os.geteuid():
                match os.fsdecode((process / "cmdline").read_bytes()).split("\0")[2:-1]:
                    case ["-m", module, _, profile, _, folder] if module == SERVER_MODULE:
                        yield Server(Path(folder), Path(profile))


def _name_in(profile: str) -> str | None:
    """The robot's name in a profile, found by pattern so that a TOML error cannot hide it."""
    with contextlib.suppress(OSError):
        if Path(profile).is_file():
            with Path(profile).open(encoding="utf-8-sig", errors="replace") as file:
                top, *_ = _FIRST_TABLE.split(file.read(_PROFILE_CHARACTERS_READ), maxsplit=1)
            if line := _NAME_LINE.search(top):
                return line[1]
    return None


def _real(path: str | Path) -> str:
    try:
        return os.path.realpath(path)
    except OSError:  # The working folder has been deleted.
        return str(path)
