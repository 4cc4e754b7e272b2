"""Run directories written straight to disk, in shapes and sizes that would take long to run."""

from explore_cluster.fleet.protocol.program import Code
from explore_cluster.kinds.arms.experiment import ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.items import ItemJob, JobMember
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.kinds.arms.sightings import sightings_for_head
from explore_cluster.kinds.arms.state import EpochHead, ReplicateState
from explore_cluster.kinds.arms.variants import SpecChoice
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest, digest_of, now
from explore_cluster.runs.tracks import Checkpoint, Folded, Stop

BEGAN = 1_700_000_000_000


def entry(
    novel=0, *, family="f", node="n", at=0, seconds=1, error=None, spec=None, item=None, **fields
):
    """A unit that began `at` seconds into the run."""
    fields = {"item_id": "i", "raw_value": novel + 1, "duration_minutes": seconds / 60} | fields
    if error is not None:
        fields["execution_status"] = "adapter_error"
        fields["adapter_error"] = {"type": "ValueError", "message": error}
    record = Record(
        family=family, novel_value=novel, is_variant=bool(spec), variant_spec_id=spec, **fields
    )
    began = BEGAN + round(at * 1000)
    job = item and ItemJob("a", "arms/a/0", 1, [JobMember(item, 7)]).encoded()
    return UnitEntry(records=[record], node=node, attempt=1, began=began, seconds=seconds, job=job)


class StoredRun:
    """`arms` maps each key to its options. By default an arm has ten minutes."""

    has_sightings = True
    """If not, its epochs are as the first release wrote them."""

    def __init__(self, path, arms, *, status="passed", error=None, reason=None, **fields):
        self.path, self.directory = path, RunDirectory(path)
        arms = {key: {"budget_minutes": 10} | options for key, options in arms.items()}
        experiment = ArmsExperiment(adapter="a:A", arms=arms, **fields)
        self.objective = experiment.objective
        written, code = experiment.model_dump(mode="json"), _no_code()
        manifest = Manifest(
            run_id="stored",
            kind="arms",
            name=experiment.name,
            started_at=now(),
            status=status,
            error=error,
            reason=reason,
            traits={},
            experiment=written,
            experiment_sha256=digest_of(written),
            code=code,
            code_sha256=code.digest(),
        )
        self.directory.write_manifest(manifest)
        (path / ".lock").touch()

    def add(self, arm, replicate, epochs, *, stop="budget_exhausted", warnings=()):
        """Write a replicate from each epoch's entries. An epoch takes a minute, on two slots."""
        history = History(self.directory, replicate_folder(arm, replicate))
        state, head, epoch = ReplicateState(), "", 0
        for epoch, entries in enumerate(epochs, 1):
            state.totals.add(entries, 0, epoch)
            state.worker_minutes = 2 * epoch
            specs = {e.records[0].variant_spec_id: e.records[0].family for e in entries}
            state.totals.rank(entries, epoch, self.objective)
            summary = EpochHead(
                sightings=sightings_for_head(self.directory, entries)
                if self.has_sightings
                else None,
                point=state.totals.point(epoch, epoch, state.worker_minutes),
                variants=[SpecChoice(spec_id=s, family=f, gain=1) for s, f in specs.items() if s],
                warnings=list(warnings),
            )
            head = history.write_epoch(epoch, head, Folded(summary, entries, state))
        ending = {"stop": Stop(reason=stop), "finished": True} if stop else {}
        history.write_checkpoint(
            Checkpoint(epoch=epoch, head=head, seconds=60 * epoch, state=state, **ending)
        )


def contest(path, endpoints, *, options=(), stop="budget_exhausted", **fields):
    """A run in which each replicate finds its endpoint in one epoch."""
    arms = {key: dict(options).get(key, {}) for key in endpoints}
    run = StoredRun(path, arms, replicates=max(map(len, endpoints.values())), **fields)
    for key, values in endpoints.items():
        for replicate, value in enumerate(values):
            run.add(key, replicate, [[entry(value)]], stop=stop)
    return run


def _no_code():
    return Code(plugins={}, modules={}, included={}, installed={}, requirements=[])
