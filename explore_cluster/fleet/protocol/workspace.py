"""The files of a node."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from explore_cluster.fleet.protocol.sidecar import SidecarChannel

EXIT_SECONDS = 5
"""The time that a runner which is no longer needed has for its exit handlers."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    key_locks: Path
    """Shared by the user's nodes on this machine, so that two of them never drive one device."""
    sidecar_channel: SidecarChannel | None = None
    """Only a node with a sidecar has one."""

    @property
    def programs(self) -> Path:
        return self.root / "programs"

    def installation(self, program: str) -> Path:
        """Written last, and removed first: a program is accepted while this file exists."""
        return self.programs / program / "installation.json"

    def in_use(self, program: str) -> Path:
        """Each of the program's runners holds a shared lock on this file."""
        return self.programs / program / "in-use"

    def files(self, program: str) -> Path:
        return self.programs / program / "files"

    def fetched(self, program: str) -> Path:
        """Where the files of the program's plans are kept, by SHA-256."""
        return self.programs / program / "fetched"

    def scratch(self, program: str) -> Path:
        """Where sandboxes keep their files, so that those of a killed runner go with the run."""
        return self.programs / program / "scratch"

    def outbox(self, program: str, slot: int) -> Path:
        return self.programs / program / f"outbox-{slot}"

    def run_folder(self, run: str) -> Path:
        return self.root / "runs" / run

    @property
    def lease_board(self) -> Path:
        return self.root / ".leases"

    @property
    def leaving(self) -> Path:
        """It exists once the node has been told to stop."""
        return self.root / "leaving"

    def key_lock(self, key: str) -> Path:
        self.key_locks.mkdir(parents=True, exist_ok=True)
        return self.key_locks / hashlib.sha256(key.encode()).hexdigest()[:32]
