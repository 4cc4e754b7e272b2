"""From drafts to the units of a plan, and from the units' results back to entries."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import ValidationError

from explore_cluster.base.seeds import derived_seed
from explore_cluster.fleet.protocol.units import MAX_NAME, Result, Unit, label_of, private_key
from explore_cluster.kinds.arms.experiment import ArmsExperiment, Policy, replicate_folder
from explore_cluster.kinds.arms.groups import UnitDraft
from explore_cluster.kinds.arms.items import (
    JOB,
    MAX_TIMEOUT_SECONDS,
    Identity,
    Item,
    ItemJob,
    JobMember,
)
from explore_cluster.kinds.arms.records import RECORDS, Record, UnitEntry
from explore_cluster.kinds.arms.state import EpochNotes
from explore_cluster.runs.tracks import EpochResults

_MAX_NOTE = 400
_FAILURES = {"timeout": ("timeout", "TimeoutError"), "crashed": ("crashed", "RunnerCrash")}


class UnitBuilder:
    def __init__(
        self,
        experiment: ArmsExperiment,
        run: str,
        arm: str,
        replicate: int,
        policy: Policy,
        grouped: bool,
    ) -> None:
        self._experiment, self._arm, self._replicate = experiment, arm, replicate
        self._policy, self._grouped = policy, grouped
        self._folder = replicate_folder(arm, replicate)
        self._scope = f"{run}/{self._folder}"

    def units(self, epoch: int, drafts: Sequence[UnitDraft]) -> list[Unit]:
        repeats: Counter[str] = Counter()
        return [self._unit(epoch, draft, repeats) for draft in drafts if draft.refusal is None]

    def again(self, job: ItemJob) -> Unit:
        """A unit for an earlier job, with the same items, seeds and `epoch`."""
        draft = UnitDraft([Item.read(member.item) for member in job.members])
        return replace(self._unit(job.epoch, draft, Counter()), payload=job.encoded())

    def _unit(self, epoch: int, draft: UnitDraft, repeats: Counter[str]) -> Unit:
        experiment, first = self._experiment, draft.members[0]
        group = self._group_id(epoch, first.identity.item_id, repeats) if self._grouped else None
        keys: set[str] = set()
        members, timeout = [], 0.0
        for item in draft.members:
            name = item.identity.item_id
            repeat = repeats.get(name, 0)
            repeats[name] = repeat + 1
            seed = derived_seed(experiment.seed, self._replicate, epoch, name, repeat)
            members.append(JobMember(item.fields, seed))
            keys.update(self._keys(item))
            timeout += item.timeout or experiment.item_timeout_seconds
        job = ItemJob(self._arm, self._folder, epoch, members, group, self._policy)
        return Unit(
            label=label_of(first.identity.item_id),
            payload=job.encoded(),
            queue=first.queue,
            keys=sorted(keys),
            timeout=min(timeout, MAX_TIMEOUT_SECONDS),
            priority=draft.priority,
            resources=self._resources(draft.members) if self._grouped else first.resources,
        )

    def _resources(self, members: Sequence[Item]) -> dict[str, float | None] | None:
        """A group's items run in turn, so it needs the most that any of them does."""
        if not any(item.resources for item in members):
            return None
        usual = self._experiment.resources.model_dump()
        asked = [usual | (item.resources or {}) for item in members]
        return {name: max((each[name] for each in asked), key=lambda n: n or 0) for name in usual}

    def _group_id(self, epoch: int, name: str, repeats: Counter[str]) -> str:
        repeat = f":{repeats[name]}" if repeats[name] else ""
        return f"{self._arm}:{self._replicate}:{epoch}:{name}{repeat}"

    def _keys(self, item: Item) -> Sequence[str]:
        if item.keys or item.compiled or not self._experiment.serialize_families:
            return item.keys  # A variant's own key would exclude nothing, so it needs none.
        return [private_key(self._scope, f"family {item.identity.family}"[:MAX_NAME])]


def entries_of(
    epoch_results: EpochResults, notes: EpochNotes, owned: Collection[str]
) -> list[UnitEntry]:
    """An epoch's entries in fold order. `owned` are the keys that nodes own."""
    entries = [
        entry_of(unit, epoch_results.results.get(n), owned)
        for n, unit in enumerate(epoch_results.plan.units)
    ]
    for place, entry in notes.refused:
        entries.insert(place, entry)
    return entries


def entry_of(unit: Unit, result: Result | None, owned: Collection[str]) -> UnitEntry:
    if result is None:
        return UnitEntry(records=Record.skipped(JOB.validate_json(unit.payload)), job=unit.payload)
    return UnitEntry(
        records=_records(result) or [_failure(JOB.validate_json(unit.payload), result)],
        node=result.node,
        attempt=result.attempt,
        began=result.began + round(result.startup_seconds * 1000),
        seconds=result.seconds,
        setbacks=result.setbacks,
        traceback=result.trace,
        output=result.output,
        job=unit.payload,
        owned_keys=[key for key in unit.keys if key in owned] or None,
    )


def _records(result: Result) -> list[Record]:
    try:
        return RECORDS.validator.validate_json(result.body) if result.body else []
    except ValidationError:
        return []


def _failure(job: ItemJob, result: Result) -> Record:
    """The one record of a unit whose runner gave none."""
    status, kind = _FAILURES.get(result.status, _FAILURES["crashed"])
    identities = [Identity.of(member.item) for member in job.members]
    record = Record.of_error(
        identities[0],
        "MemoryError" if result.out_of_memory else kind,
        result.note[:_MAX_NOTE] or "the runner's answer could not be read",
        execution_status=status,
        duration_minutes=result.seconds / 60,
        retryable_infra_error=result.retry,
    )
    if job.group is not None:
        record.record_kind, record.episode_stage = "shared_prefix", "group"
        record.execution_group_id, record.seed_item_id = job.group, identities[0].item_id
        record.prefix_reused = False
        record.unexecuted_item_ids = [identity.item_id for identity in identities]
    return record
