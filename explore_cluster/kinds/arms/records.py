"""Records, and the entries in which an epoch's file keeps them."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from explore_cluster.fleet.protocol.units import Setback
from explore_cluster.kinds.arms.items import Fields, Identity, ItemJob

_MOST_WARNINGS, _LONGEST_WARNING = 5, 400

ExecutionStatus = Literal["ok", "adapter_error", "timeout", "crashed", "skipped"]
RecordKind = Literal["standalone", "shared_prefix", "episode_suffix"]
Stage = Literal["group_validation", "prepare", "execute", "legacy_execute", "release", "group"]


class AdapterError(BaseModel):
    type: str
    message: str


class Record(BaseModel):
    item_id: str
    family: str
    is_variant: bool = False
    variant_spec_id: str | None = None

    observation_keys: list[str] = Field(default_factory=list)
    weighted_flags: dict[str, float] = Field(default_factory=dict)
    accepted: bool = False
    duration_minutes: float = 0
    duration_reported: bool = False
    """Whether the adapter reported the duration. If not, we measured it."""
    retryable_infra_error: bool = False
    follow_ups: list[Fields] | None = None
    artifacts: dict[str, str] | None = None
    """Paths in the run directory."""
    private: Fields = Field(default_factory=dict)
    """The adapter's other fields."""

    execution_status: ExecutionStatus = "ok"
    adapter_error: AdapterError | None = None

    record_kind: RecordKind = "standalone"
    execution_group_id: str | None = None
    seed_item_id: str | None = None
    prefix_reused: bool | None = None
    checkpoint_ref: str | None = None
    episode_stage: Stage | None = None
    episode_release_error: AdapterError | None = None
    unexecuted_item_ids: list[str] | None = None

    raw_value: float = 0
    novel_value: float = 0

    @classmethod
    def of_error(cls, identity: Identity, kind: str, message: str, **more: object) -> Self:
        error = {
            "execution_status": "adapter_error",
            "adapter_error": {"type": kind, "message": message},
        }
        return cls.model_validate(identity._asdict() | error | more)

    @classmethod
    def skipped(cls, job: ItemJob) -> list[Self]:
        identities = (Identity.of(member.item) for member in job.members)
        return [cls(**each._asdict(), execution_status="skipped") for each in identities]

    @property
    def failed(self) -> bool:
        return self.execution_status not in ("ok", "skipped")

    @property
    def warnings(self) -> list[str]:
        """The adapter's `warnings` for the operator. Unless that is a list, it is an ordinary
        field."""
        given = self.private.get("warnings")
        return [text for text in given if isinstance(text, str)] if isinstance(given, list) else []

    def exported(self) -> dict[str, JsonValue]:
        """The adapter's fields and ours, side by side. Where names collide, ours win."""
        ours = self.model_dump(exclude={"private", "duration_reported"}, exclude_none=True)
        ours["variant_spec_id"] = self.variant_spec_id
        reserved = {*ours, "adapter_error"}  # Readers take that name for the sign of an error.
        return ours | {name: value for name, value in self.private.items() if name not in reserved}


RECORDS = TypeAdapter(list[Record])


class UnitEntry(BaseModel):
    """What came of one unit, or of an item that was refused before it became one."""

    records: list[Record]
    node: str | None = None
    attempt: int = 0
    began: int | None = None
    """Milliseconds since 1970, on Redis's clock."""
    seconds: float = 0
    setbacks: list[Setback] = Field(default_factory=list)
    traceback: str | None = None
    output: str | None = None
    """The end of what the unit printed, if `keep_output` keeps it."""
    job: str | None = None
    """The unit's payload, which has its items and their seeds. Read it with `origins.job_of`."""
    item_files: list[str] | None = None
    """If the items are large, the hashes of the files that hold them in the job's place."""
    refused_item: Fields | None = None
    """What could be read of an item that became no unit."""
    owned_keys: list[str] | None = None
    """Those of the unit's keys that a node owned, which usually stand for a device."""


def warnings_of(entries: Iterable[UnitEntry]) -> list[str]:
    """An epoch's first few distinct warnings, so that an adapter cannot bloat the run's summary."""
    texts = (text for entry in entries for record in entry.records for text in record.warnings)
    return [*dict.fromkeys(text[:_LONGEST_WARNING] for text in texts)][:_MOST_WARNINGS]
