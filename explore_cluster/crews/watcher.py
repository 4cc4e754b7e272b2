"""From surveys of a fleet to churn: which nodes have joined, drained or died."""

from collections.abc import Collection

from explore_cluster.crews.roster import ChurnKind, Roster
from explore_cluster.fleet.protocol.resources import ONE_SLOT, Needs
from explore_cluster.fleet.store.survey import Fleet, Node

# After an outage of Redis every node is briefly silent. So silence counts as death only once we
# have surveyed without a gap for this many leases, or the node has been suspect for as long.
_DOUBT_LEASES = 0.4
_GATHERING_MS = 10_000


class ChurnWatcher:
    def __init__(self, program: str, lease_seconds: float, needs: Needs = ONE_SLOT) -> None:
        self._needs = needs
        self._program, self._doubt_ms = program, lease_seconds * 1000 * _DOUBT_LEASES
        self._watching_since = self._last_survey = 0
        self._incarnations: dict[str, str] = {}
        self._doubted_since: dict[str, int] = {}
        self._first_survey: int | None = None
        self._gathered = False
        self.queues: set[str] = set()
        """The queues that the run has asked for. A crew's node must serve them all."""

    def has_gathered(self, fleet: Fleet, queues: Collection[str] = ()) -> bool:
        """Whether nodes have had time to accept the run. Without this wait, the quickest would
        always be the first crew."""
        self._first_survey = self._first_survey or fleet.now
        serving = (node for node in fleet.nodes.values() if all(map(node.serves, queues)))
        self._gathered = (
            self._gathered
            or fleet.now - self._first_survey > _GATHERING_MS
            or not any(n.state == "starting" or self._is_judging(n) for n in serving)
        )
        return self._gathered

    def churn(
        self, fleet: Fleet, roster: Roster, queues: Collection[str]
    ) -> list[tuple[ChurnKind, str]]:
        """The joins and exits since the last survey.

        Crew members leave last, so that their crews are rebuilt from nodes that are still there.
        """
        self.queues.update(queues)
        if fleet.now - self._last_survey > self._doubt_ms:
            self._watching_since = fleet.now
        self._last_survey = fleet.now
        left = [(kind, name) for name in sorted(roster.live) if (kind := self._exit(fleet, name))]
        left.sort(key=lambda each: each[1] in roster.arm_of)
        fit = [name for name, node in fleet.nodes.items() if self._is_fit(node)]
        self._incarnations = {name: node.incarnation for name, node in fleet.nodes.items()}
        gone = {name for _, name in left}
        joined: list[tuple[ChurnKind, str]] = [("spawn", n) for n in fit if n not in roster.live]
        reborn: list[tuple[ChurnKind, str]] = [("spawn", n) for n in fit if n in gone]
        return joined + left + reborn

    def _exit(self, fleet: Fleet, name: str) -> ChurnKind | None:
        """How a node that was live has left, if it has."""
        since = self._doubted_since.pop(name, fleet.now)
        node = fleet.nodes.get(name)
        if node is None:  # Only a node that stops in good order is taken off the list.
            return "drain"
        if node.incarnation != self._incarnations.get(name, node.incarnation):
            return "kill"
        if self._is_fit(node) or self._is_judging(node):
            return None
        if node.working or node.state in ("draining", "drained", "stopped"):
            return "drain"
        if node.state == "lost":
            since = min(since, self._watching_since)
        if fleet.now - since >= self._doubt_ms:
            return "kill"
        self._doubted_since[name] = since
        return None

    def _is_fit(self, node: Node) -> bool:
        able = node.working and self._program in node.accepts and not node.shortfall(self._needs)
        return able and all(map(node.serves, self.queues))

    def _is_judging(self, node: Node) -> bool:
        return node.working and not node.has_judged(self._program)
