"""The files that units keep, as they arrive in the run directory piece by piece."""

import shutil
from collections import defaultdict
from collections.abc import Iterable

from explore_cluster.base.files import move_durably, sha256_of, write_in_place
from explore_cluster.fleet.protocol.handlers import ARTIFACTS, KEPT_FILE_NAME, MAX_KEPT_MIB
from explore_cluster.fleet.store.blobs import Piece
from explore_cluster.runs.storage.directory import RunDirectory

_INCOMING = "incoming"


class Artifacts:
    """Assembles artifacts. Each is named for its hash, so pieces may repeat or come from many
    units."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory

    def write(self, pieces: Iterable[Piece]) -> None:
        """Write pieces of files, and return once they are on disk."""
        by_name = defaultdict(list)
        for piece in pieces:
            if KEPT_FILE_NAME.fullmatch(piece.name) and 0 <= piece.offset < MAX_KEPT_MIB * 2**20:
                by_name[piece.name].append((piece.offset, piece.body))
        for name, parts in by_name.items():
            if not (self._directory / f"{ARTIFACTS}/{name}").exists():
                write_in_place(self._directory / f"{_INCOMING}/{name}", parts)

    def complete(self, name: str, size: int) -> bool:
        """Put a file that a result names in its place. Returns False if it has not come whole."""
        target = self._directory / f"{ARTIFACTS}/{name}"
        partial = self._directory / f"{_INCOMING}/{name}"
        if target.exists():
            return True
        if size == 0:
            write_in_place(partial, [])
        if not partial.exists():
            return False
        whole = name.startswith(sha256_of(partial))
        if whole:
            move_durably(partial, target)
        return whole

    def discard_incomplete(self) -> None:
        """Remove the pieces of attempts that gave no result. Call it once no unit is left."""
        shutil.rmtree(self._directory / _INCOMING, ignore_errors=True)
