"""A sidecar is a process that lives as long as its node, and controls the node's device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from explore_cluster.base.files import write_atomically


class PostedLease(BaseModel):
    fence: int
    keys: list[str]
    until: float
    """The monotonic time at which the unit's work is suspended, unless the lease is renewed."""


@dataclass(frozen=True)
class SidecarChannel:
    """Files through which a sidecar and the node's one slot inform each other, without Redis."""

    folder: Path

    def post_lease(self, lease: PostedLease | None) -> None:
        self._post("lease", lease.model_dump_json() if lease else None)

    def lease(self) -> PostedLease | None:
        """The lease of the unit that ran last, unless it was lost."""
        text = self._read("lease")
        return PostedLease.model_validate_json(text) if text else None

    def post_wait(self, reason: str | None) -> None:
        """Say what the device waits for. Meanwhile the node takes no unit, and no time counts."""
        self._post("wait", reason)

    def wait(self) -> str | None:
        return self._read("wait")

    def _post(self, name: str, text: str | None) -> None:
        if text is None:
            (self.folder / name).unlink(missing_ok=True)
        else:
            write_atomically(self.folder / name, text.encode(errors="replace"), durable=False)

    def _read(self, name: str) -> str | None:
        try:
            return (self.folder / name).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None


class Sidecar(Protocol):
    def start(self, sidecar_channel: SidecarChannel) -> None:
        """Called before the node joins the fleet."""

    def check(self) -> None:
        """Called at each heartbeat. An exception stops the node."""

    def interrupt(self) -> None:
        """Called at Ctrl-C, on a thread of its own. The node then stops without draining."""

    def close(self, *, drained: bool) -> None:
        """Called once the node's work has stopped."""
