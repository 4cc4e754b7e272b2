"""Finding the fleet and the run that an operator means."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.protocol.settings import URL_VARIABLE
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.runs.storage.directory import RunDirectory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    """The fleet, the run or both that a command is about."""

    address: Address | None
    """None for a run that is on no fleet now."""
    run_id: str | None = None
    directory: RunDirectory | None = None
    recorded: bool = False
    """The address comes from the directory, and so lacks any password or certificate."""

    @classmethod
    def find(cls, run: str | None, redis_url: str | None) -> "Target":
        """`run` is a directory, or the id of a run on the fleet that is named."""
        address = Address.given(redis_url)
        if run is not None and (Path(run).exists() or "/" in run or address is None):
            return cls._of_directory(RunDirectory(run), address)
        if address is None:
            raise InputError(
                f"no fleet is named; give --redis URL, set {URL_VARIABLE}, or name a run directory"
            )
        return cls(address, run)

    @classmethod
    def _of_directory(cls, directory: RunDirectory, given: Address | None) -> "Target":
        manifest, owner = directory.read_manifest(), directory.read_owner()
        if manifest.status == "passed" or owner is None:
            return cls(None, manifest.run_id, directory)
        if owner.private:
            address = Address(owner.redis) if directory.has_owner else None
            return cls(address, manifest.run_id, directory)
        return cls(given or Address(owner.redis), manifest.run_id, directory, recorded=not given)

    def connect(self) -> Store:
        if self.address is None:
            assert self.directory is not None
            status = self.directory.shown_status(self.directory.read_manifest())
            raise InputError(
                f"the run in {self.directory.path} is on no fleet now; its status is {status}"
            )
        try:
            return Store.reach(self.address)
        except InputError as error:
            if not self.recorded:
                raise
            raise InputError(
                f"{error}. A run's directory keeps no password or certificate, so if its fleet "
                f"needs one, give --redis URL or set {URL_VARIABLE}"
            ) from None

    @contextlib.contextmanager
    def consult(self) -> Iterator[Store | None]:
        """A connection for reading, or None if the run has stopped and only its directory is at
        hand."""
        store = None
        try:
            store = self.connect() if self.address else None
        except InputError as error:
            if self.directory is None or self.directory.has_owner:
                raise
            log.warning("Only the run's directory was read: %s.", error)
        with store or contextlib.nullcontext():
            yield store
