"""The fleet's Lua operations, called as nodes and coordinators would, with no Celery."""

import tempfile

from pydantic import ConfigDict

from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.units import AttemptOutcome, PlanOptions, Unit
from explore_cluster.fleet.slot.lease import SlotReply
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.encoding import submissions
from explore_cluster.fleet.store.survey import NodeSpec, survey_fleet


class AnyReply(SlotReply):
    model_config = ConfigDict(extra="allow")


class Scripts:
    def __init__(self, server, lease_seconds=3600):
        self.store = Store(Address(server.url))
        self.store.lease = lease_seconds
        self._client = server.client
        self.owners = {}  # run -> its coordinator's token
        self._longest_leases = {}  # node -> what it has been told
        self.call("restart_private")  # so that nothing waits for nodes to reconnect

    def call(self, operation, *blobs, **given):
        reply = step = self.store.evaluate(operation, AnyReply, *blobs, **given)
        while step.more:
            step = self.store.evaluate("dispatch", AnyReply)
            reply.grants += step.grants
        return reply

    def heartbeat(
        self,
        name,
        *,
        slots=1,
        lease=None,
        accepts=("program",),
        confirmed=(),
        renewals=None,
        **fields,
    ):
        usual = {"incarnation": name, "host": "here", "pid": 1, "version": "0", "inbox": "unused"}
        usual |= {"queues": ["default"], "owns": [], "consuming": True, "leaving": False}
        spec = NodeSpec(
            **usual | fields,
            name=name,
            slots=slots,
            lease=round((lease or self.store.lease) * 1000),
            accepts=dict.fromkeys(accepts, True),
            refuses={},
        )
        content = spec.model_dump_json().encode()
        longest = max(spec.lease, self._longest_leases.get(name, 0))
        reply = self.call(
            "heartbeat",
            content,
            node=name,
            confirmed=dict(confirmed),
            longest_lease=longest,
            renewals=renewals,
        )
        self._longest_leases[name] = getattr(reply, "longest_lease", 0)
        return reply

    def keepalive(self, name, renewals, incarnation=None):
        """The units that were renewed, or None if the node must send a whole heartbeat."""
        reply = self.call(
            "keepalive",
            node=name,
            incarnation=incarnation or name,
            longest_lease=self._longest_leases[name],
            renewals=renewals,
        )
        return reply.renewed_units if hasattr(reply, "kept_alive") else None

    def scrape(self, lease):
        """What a monitor with this lease does."""
        with Store(self.store.address) as monitor:
            monitor.lease = lease
            survey_fleet(monitor)

    def open_run(self, run, owner=None, owners=()):
        self.owners[run] = owner or self.owners.get(run, run)
        names = {"run": run, "owner": self.owners[run], "program": "program"}
        about = {"host": "here", "pid": 1, "place": run}
        self.call("open", **names, coordinator=about, owners=dict(owners))
        self.call("publish", b"{}", **names)

    def submit(self, run, keys_by_position, plan="plan", share="arm", resources=(), **plan_options):
        """Each unit's payload is its id. `resources` has those of some positions."""
        plan, plan_options = (
            f"{run}.{plan}",
            PlanOptions(run=run, label={"run": run}, share=share, **plan_options),
        )
        units = {
            position: Unit(
                label="item",
                payload=f"{plan}:{position}",
                keys=keys,
                timeout=1,
                resources=dict(resources).get(position),
            )
            for position, keys in keys_by_position.items()
        }
        names = {"run": run, "owner": self.owners.get(run, run), "plan": plan}
        replies = [
            self.call("submit", *content, **arguments, **names, plan_options=plan_options)
            for content, arguments in submissions(units, Resources())
        ]
        grants = [grant for reply in replies for grant in reply.grants]
        return AnyReply(grants=grants, refused=replies[-1].refused)

    def begin(self, grant, claimant="slot"):
        names = {"unit": grant.unit, "token": grant.token, "claimant": claimant}
        return self.call("begin", **names, incarnation=grant.node)

    def commit(self, grant, claimant="slot", *, body=b"", fails=False, **more):
        outcome = (
            AttemptOutcome(status="error", retry=True) if fails else AttemptOutcome(status="ok")
        )
        names = {"unit": grant.unit, "token": grant.token, "claimant": claimant, "node": grant.node}
        return self.call("commit", body, **names, outcome=outcome, **more)

    def end_lease(self, unit):
        """Move a lease's deadline into the past. The next heartbeat reaps it."""
        self._write("ZADD", "xc:leases", "XX", 0, unit)
        self._client.hdel("xc:fleet", "reaped")

    def shorten_quiet(self, seconds):
        """As if so much of a quiet period had passed."""
        for field in ("quiet_since", "quiet_until"):
            self._write("HINCRBY", "xc:fleet", field, -seconds * 1000)

    def _write(self, *command):
        """A script that has deleted something may write to a full server."""
        self._client.eval("redis.call('DEL', 'none'); redis.call(unpack(ARGV))", 0, *command)


def batch_results(bodies):
    """What a runner leaves of a batch whose units gave these texts."""
    with tempfile.TemporaryFile() as file:
        file.truncate(batch.SIZE)
        results = batch.BatchBuffer(file.fileno())
    for body in bodies:
        results.add(0.0, body.encode())
    return results.read()[1]
