"""Running an episode group: items that share their beginning.

The adapter runs the shared part (the prefix) once, and then each item's own part (its suffix). It
is then asked to release the prefix's handle, even if a step failed.
"""

import copy
from collections.abc import Mapping
from typing import Any

from explore_cluster.base.plain import Malformed, kind_of, plain_text
from explore_cluster.kinds.arms.items import Identity, JobMember
from explore_cluster.kinds.arms.records import Record
from explore_workers.adapter.calls import AdapterCalls, is_retryable
from explore_workers.adapter.reading import read_record


class EpisodeGroup:
    def __init__(self, calls: AdapterCalls) -> None:
        self._calls, self._members = calls, calls.job.members
        self._identities = [Identity.of(member.item) for member in self._members]

    def run(self) -> list[Record]:
        seed = self._members[0]
        items = copy.deepcopy([member.item for member in self._members])
        prepared = None
        try:
            prepared = self._call("prepare_episode_group", seed, copy.deepcopy(seed.item), items)
            records = [] if prepared is None else [self._prefix(prepared)]
        except BaseException as error:
            records = [self._calls.failure(error, self._identities[0], "prepare")]
            records[0].unexecuted_item_ids = [each.item_id for each in self._identities]
        if not records:
            return self._fall_back()
        records[0].record_kind = "shared_prefix"
        if prepared is not None and not records[0].failed:
            for member, identity in zip(self._members, self._identities, strict=True):
                if not self._calls.should_stop:
                    records.append(self._suffix(prepared["handle"], member, identity))
        if isinstance(prepared, Mapping) and "handle" in prepared:
            self._release(prepared["handle"], records[0])
        for record in records:
            record.execution_group_id = self._calls.job.group
            record.seed_item_id = self._identities[0].item_id
            record.prefix_reused = len(records) > 2  # The prefix, and more than one suffix.
            record.checkpoint_ref = records[0].checkpoint_ref
        return records

    def _prefix(self, prepared: object) -> Record:
        if not isinstance(prepared, Mapping):
            raise TypeError(
                f"prepare_episode_group returned {kind_of(prepared)}, not a dict or None"
            )
        if missing := [name for name in ("handle", "prefix_record") if name not in prepared]:
            raise TypeError(f"prepare_episode_group returned no {' and no '.join(missing)}")
        reference, seed = prepared.get("checkpoint_ref"), self._identities[0]
        if not (reference is None or isinstance(reference, str)):
            raise TypeError(f"checkpoint_ref must be text, not {kind_of(reference)}")
        identity = Identity(item_id=f"{seed.item_id.strip()}:shared-prefix", family=seed.family)
        try:
            record = self._read(prepared["prefix_record"], identity, accepted=True)
            record.checkpoint_ref = reference and plain_text(reference, "checkpoint_ref")
        except (Malformed, TypeError) as error:
            raise TypeError(f"prefix_record: {error}") from None
        return record.model_copy(update=identity._asdict() | {"item_id": record.item_id})

    def _suffix(self, handle: object, member: JobMember, identity: Identity) -> Record:
        try:
            returned = self._call("execute_episode", member, handle, member.item)
            record = self._read(returned, identity).model_copy(update=identity._asdict())
        except BaseException as error:
            record = self._calls.failure(error, identity, "execute")
        record.record_kind = "episode_suffix"
        return record

    def _release(self, handle: object, prefix: Record) -> None:
        try:
            self._call("release_episode_group", self._members[0], handle)
        except BaseException as error:
            prefix.episode_release_error = self._calls.note(error)
            prefix.episode_stage = prefix.episode_stage or "release"
            prefix.retryable_infra_error |= is_retryable(error)

    def _fall_back(self) -> list[Record]:
        """Run each item whole with `execute`, because the adapter prepared no prefix."""
        records: list[Record] = []
        lineage = {"seed_item_id": self._identities[0].item_id, "prefix_reused": False}
        for member, identity in zip(self._members, self._identities, strict=True):
            if not self._calls.should_stop:
                own = self._calls.execute(member, "legacy_execute")
                records += (
                    record.model_copy(update=identity._asdict() | lineage) for record in own
                )
        return records

    def _read(self, returned: object, identity: Identity, *, accepted: bool = False) -> Record:
        calls = self._calls
        return read_record(returned, identity, calls.minutes, calls.keep, accepted=accepted)

    def _call(self, name: str, member: JobMember, /, *arguments: object) -> Any:
        group = self._calls.job.group
        return self._calls.call(name, *arguments, seed=member.seed, execution_group_id=group)
