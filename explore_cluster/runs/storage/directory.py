"""A run's directory: where its files are, and who may write them."""

import contextlib
import errno
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from explore_cluster.base.errors import DamagedRunError, InputError
from explore_cluster.base.files import inside, is_unfinished_write, make_folder, write_atomically
from explore_cluster.base.inputs import problems
from explore_cluster.base.locks import is_locked, take_lock
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.storage.manifest import FORMAT_VERSION, Manifest, Status
from explore_cluster.version import VERSION

MANIFEST = "manifest.json"
_LOCK = ".lock"
_OWNER = "owner.json"
_FRESH_SECONDS = 3
_STARTING_SECONDS = 5

Stored = TypeVar("Stored", bound=BaseModel)
ShownStatus = Status | Literal["interrupted"]


class Owner(BaseModel):
    """The last heartbeat of the run's latest coordinator."""

    host: str
    pid: int
    at: float
    redis: str
    """The server's address, without credentials."""
    private: bool
    active_seconds: float
    track_seconds: dict[str, float]


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._held: tuple[BinaryIO, os.stat_result] | None = None

    def __truediv__(self, relative: str) -> Path:
        """A writer asks anew for each write, as this is what notices that the run was moved."""
        self._check_lock_in_place()
        return inside(self.path, relative)

    def check_in_place(self) -> None:
        """Raise `OSError` if the run that this process is writing was moved or deleted."""
        self._check_lock_in_place()
        if not self.holds_run:
            raise self._gone()

    @property
    def holds_run(self) -> bool:
        return os.path.lexists(self.path / MANIFEST)

    @property
    def looks_like_run(self) -> bool:
        """Whether it has a manifest and another sign of a run. Other programs write manifest.json
        too."""
        return self.holds_run and any((self.path / name).exists() for name in (_LOCK, *KINDS))

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a run."""
        with self._as_bad_input():
            if self.holds_run and not self.looks_like_run:
                self._check_manifest_is_ours()
            elif self.path.exists():
                for entry in self.path.iterdir():
                    ours = entry.name in (_LOCK, MANIFEST) or is_unfinished_write(entry)
                    if not (ours or entry.name in ("lost+found", ".DS_Store") or self.holds_run):
                        raise InputError(
                            f"{self.path} holds other files ({entry.name}) and no run; "
                            "choose a new or empty --run-dir"
                        )

    def lock(self) -> BinaryIO:
        """Become the only writer, until the returned object is closed."""
        give_up = time.monotonic() + _STARTING_SECONDS
        with self._as_bad_input():
            make_folder(self.path)
            while (lock := take_lock(self / _LOCK, patience=0.3)) is None:
                owner = self.read_owner()
                fresh = owner is not None and abs(time.time() - owner.at) < _FRESH_SECONDS
                if fresh or time.monotonic() > give_up:
                    who = f", last heard as pid {owner.pid} on {owner.host}" if owner else ""
                    raise InputError(
                        f"{self.path} is owned by another coordinator{who}; "
                        "let it finish, stop it, or choose another --run-dir"
                    )
        self._held = lock, os.fstat(lock.fileno())
        return lock

    def coordinator(self) -> Coordinator:
        """Identify this process to the fleet as the holder of this directory's lock."""
        facts, host = (self / _LOCK).stat(), socket.gethostname()
        place = f"{host} {facts.st_dev} {facts.st_ino}"
        return Coordinator(host=host, pid=os.getpid(), place=place)

    @property
    def has_owner(self) -> bool:
        return is_locked(self / _LOCK)

    def shown_status(self, manifest: Manifest) -> ShownStatus:
        return (
            "interrupted"
            if manifest.status == "running" and not self.has_owner
            else manifest.status
        )

    def active_seconds(self, manifest: Manifest) -> float:
        owner = self.read_owner()
        return max(manifest.active_minutes * 60, owner.active_seconds if owner else 0)

    def read_manifest(self) -> Manifest:
        if not self.holds_run:
            raise InputError(
                f"{self.path} holds no run, for it has no {MANIFEST}; "
                "`explore-cluster list FOLDER` shows the runs in a folder"
            )
        path = self / MANIFEST
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has the newer format {fields['format_version']}, from Explore "
                    f"Cluster {fields.get('product_version')}; {VERSION} reads format "
                    f"{FORMAT_VERSION}, so upgrade"
                )
        return read_stored(Manifest, path)

    def write_manifest(self, manifest: Manifest) -> None:
        """A resumed run takes the present format, as older releases could misread the rest."""
        write_stored(
            self / MANIFEST, manifest.model_copy(update={"format_version": FORMAT_VERSION})
        )

    def read_owner(self) -> Owner | None:
        """The last heartbeat, or None if it is missing or a power loss left it empty."""
        with contextlib.suppress(DamagedRunError):
            return read_stored(Owner, self / _OWNER)
        return None

    def write_owner(self, owner: Owner) -> None:
        write_stored(self / _OWNER, owner, durable=False)

    def remove_owner(self) -> None:
        (self / _OWNER).unlink(missing_ok=True)

    def _check_lock_in_place(self) -> None:
        """Raise `OSError` if our lock file is no longer at the path.

        A write creates missing folders, so it could recreate a deleted run or land in another one.
        """
        if self._held is None or self._held[0].closed:
            return
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(self._held[1], (self.path / _LOCK).stat()):
                return
        raise self._gone()

    def _gone(self) -> OSError:
        what = "the run directory was moved or deleted while the run went on"
        return OSError(errno.ESTALE, what, str(self.path))

    def _check_manifest_is_ours(self) -> None:
        try:
            self.read_manifest()
        except DamagedRunError:
            raise InputError(
                f"{self.path} holds another program's {MANIFEST}; choose a new or empty --run-dir"
            ) from None

    @contextlib.contextmanager
    def _as_bad_input(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot use {self.path}: {error.strerror}; choose another --run-dir"
            ) from None


def read_stored(model: type[Stored], path: Path) -> Stored:
    with reading(path):
        return model.model_validate_json(path.read_bytes())


def write_stored(path: Path, content: BaseModel, *, durable: bool = True) -> None:
    write_atomically(path, content.model_dump_json(indent=1).encode() + b"\n", durable=durable)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read or parse a stored file into a `DamagedRunError`."""
    try:
        yield
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except OSError as error:
        raise DamagedRunError(f"{path} cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise damaged(path, f"is damaged ({problems(error)[0]})") from None


def damaged(path: Path, how: str) -> DamagedRunError:
    return DamagedRunError(f"{path} {how}; restore it from a copy, or start a new run")
