"""What a node tells Redis at each beat, how often, and what it hears back."""

from pydantic import BaseModel

from explore_cluster.fleet.store.connection import ScriptReply, Store
from explore_cluster.fleet.store.survey import NodeSpec

_BEAT_SECONDS = 0.25
# In a fleet that would send more than this, each node beats less often, down to 5 times a lease.
# In a larger one still, a node with no news makes up to 4 of those mere keepalives.
_FLEET_BEATS_A_SECOND = 200


class Conflict(BaseModel):
    node: str
    host: str
    pid: int
    key: str | None = None


class HeartbeatReply(ScriptReply):
    conflict: Conflict | None = None
    quarantined: dict[str, str] = {}
    programs: dict[str, str] = {}
    worth_preparing: dict[str, bool] = {}
    granted_gpus: dict[str, bool] = {}
    gpus_wanted: bool = False
    renewed_units: dict[str, str] = {}
    kept_alive: bool = False
    busy: int = 0
    worked: int = 0
    """When a grant of the node last began or ended. Only one that exits when idle is told."""
    fleet_size: int = 1
    drained: bool = False
    stalled: bool = False
    full: bool = False
    """Redis is out of memory, which is why the node's Celery has taken no task yet."""
    longest_lease: int = 0


def beat_interval(fleet_size: int, lease: float) -> float:
    return max(_BEAT_SECONDS, min(fleet_size / _FLEET_BEATS_A_SECOND, lease / 5))


def keepalives_between_beats(fleet_size: int, lease: float) -> int:
    spacing = min(fleet_size / _FLEET_BEATS_A_SECOND, lease)
    return max(0, round(spacing / beat_interval(fleet_size, lease)) - 1)


class HeartbeatSender:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._told: tuple[NodeSpec, dict[str, str]] | None = None
        self._keepalives_left = 0

    def send(
        self, spec: NodeSpec, confirmed: dict[str, str], renewals: object, last: HeartbeatReply
    ) -> HeartbeatReply:
        """After a keepalive, what Redis did not say again stays as in the `last` reply."""
        longest_lease = max(spec.lease, last.longest_lease)
        usual = {"node": spec.name, "renewals": renewals, "longest_lease": longest_lease}
        if self._keepalives_left and self._told == (spec, confirmed):
            self._keepalives_left -= 1
            reply = self._store.call(
                "keepalive", HeartbeatReply, **usual, incarnation=spec.incarnation
            )
            if reply.kept_alive:
                return last.model_copy(
                    update=reply.model_dump(include={"renewed_units", "busy", "worked"})
                )
        self._keepalives_left = 0
        reply = self._store.call(
            "heartbeat",
            HeartbeatReply,
            spec.model_dump_json().encode(),
            **usual,
            drained=last.drained or None,
            confirmed=confirmed,
        )
        # Servers take turns on GPUs by each reply.
        if not (spec.gpus or reply.conflict or reply.drained or reply.stalled):
            self._told = spec, confirmed
            self._keepalives_left = keepalives_between_beats(reply.fleet_size, self._store.lease)
        return reply
