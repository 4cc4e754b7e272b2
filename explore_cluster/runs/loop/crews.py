"""The boundary loop's interface to crews. A confined track runs only on its crew's nodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.resources import Needs
from explore_cluster.fleet.store.survey import BlockedReason, Fleet
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.tracks import Track


@dataclass(frozen=True)
class CrewAssignment:
    crew: Sequence[str] = ()
    blocked_reason: BlockedReason | None = None
    """Why there is no crew."""


class Crews(Protocol):
    def assign(
        self, fleet: Fleet, tracks: Sequence[Track], queues: Collection[str]
    ) -> Mapping[str, CrewAssignment]:
        """The crew of each unfinished confined track, by its `share`. It must not block."""

    def finish(self) -> None:
        """Called once every track has finished, if the run is about to pass."""


@runtime_checkable
class Crewed(Protocol):
    """What a `Prepared` also implements if its kind of run supports crews."""

    crew_nodes: int
    """The most nodes that crews take at once."""

    def crews(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> Crews | None: ...


def crew_nodes(prepared: object) -> int:
    return prepared.crew_nodes if isinstance(prepared, Crewed) else 0


def pinned_outside(
    fleet: Fleet, crew: Collection[str], keys: Sequence[str]
) -> BlockedReason | None:
    """Why a unit cannot start, if a node outside its crew owns one of its keys."""
    for key in keys:
        if (owner := fleet.owners.get(key)) and owner not in crew:
            return BlockedReason(
                reason=f"{key} belongs to node {owner}, which is not in the crew; drain a member "
                "so that the crew is rebuilt, or run the arm without a crew"
            )
    return None


def too_large_for(fleet: Fleet, crew: Collection[str], needs: Needs) -> BlockedReason | None:
    members = [fleet.nodes[name] for name in crew if name in fleet.nodes]
    if members and all(node.shortfall(needs) for node in members):
        return BlockedReason(
            reason=f"no node of the crew has room for a unit that needs {needs}; put that in "
            "[resources], so that only such nodes are chosen"
        )
    return None
