"""Items, and the job that carries one of them, or a group, to a node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json

from explore_cluster.base.inputs import problems
from explore_cluster.base.plain import Malformed, converted, kind_of, plain
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.units import MAX_KEYS, MAX_NAME

DEFAULT_FAMILY = "general"
MAX_ITEM_MIB = 4
MAX_TIMEOUT_SECONDS = 30 * 86400
GROUP_METHODS = ("prepare_episode_group", "execute_episode", "release_episode_group")

Fields = dict[str, JsonValue]


class Identity(NamedTuple):
    """The fields that a record copies from its item."""

    item_id: str
    family: str
    is_variant: bool = False
    variant_spec_id: str | None = None

    @classmethod
    def of(cls, item: Mapping[str, JsonValue]) -> "Identity":
        spec = item.get("variant_spec")
        spec_id = spec.get("spec_id") if isinstance(spec, dict) else item.get("variant_spec_id")
        return cls(
            text_of(item.get("item_id")),
            text_of(item.get("family")) or DEFAULT_FAMILY,
            bool(item.get("is_variant")),
            None if spec_id is None else text_of(spec_id),
        )


@dataclass(slots=True)
class Item:
    """An item as an adapter gave it, and what we read from it."""

    fields: Fields
    identity: Identity
    queue: str = "default"
    keys: tuple[str, ...] = ()
    timeout: float | None = None
    size: int = 0
    """Bytes, as JSON."""
    resources: dict[str, float | None] | None = None
    compiled: bool = False
    """Whether it was compiled from a spec. If so, it does not get its family as a concurrency
    key."""
    flaw: str | None = None
    """Why it cannot run. Such an item keeps its place, and yields an error record."""
    compile_error: BaseException | None = None
    """The cause of the flaw, if the item stands for a spec that did not compile."""

    @classmethod
    def read(cls, given: Mapping[str, object]) -> "Item":
        try:
            fields = converted(given, "item")
            assert isinstance(fields, dict)
            if (size := len(to_json(fields))) > MAX_ITEM_MIB * 2**20:
                raise Malformed(f"the item is over the size limit of {MAX_ITEM_MIB} MiB")
            route = _queue(fields), _keys(fields)
            return cls(
                fields, Identity.of(fields), *route, _timeout(fields), size, _resources(fields)
            )
        except Malformed as error:
            names = ("item_id", "family", "is_variant", "variant_spec", "seed_item_id")
            legible = {name: _legible(given.get(name)) for name in names}
            return cls(legible, Identity.of(legible), flaw=str(error))


@dataclass(slots=True)
class JobMember:
    item: dict[str, Any]
    """It is plain JSON already, so it is not checked again."""
    seed: int


@dataclass(slots=True)
class ItemJob:
    """A unit's payload."""

    arm: str
    folder: str
    epoch: int
    members: list[JobMember]
    group: str | None = None
    """The id of the episode group, whose seed is the first member."""
    policy: Literal["record", "fatal"] = "record"

    def encoded(self) -> str:
        return JOB.serializer.to_json(self, exclude_defaults=True).decode()


JOB = TypeAdapter(ItemJob)


class AdapterSettings(BaseModel):
    """The options with which a runner makes the adapter of each arm."""

    shared: Fields
    by_arm: dict[str, Fields]


def text_of(value: JsonValue) -> str:
    return "" if value is None else str(value)


def _legible(value: object) -> JsonValue:
    try:
        return plain(value, "")
    except Malformed:
        return ascii(value)[:200]


def _queue(fields: Fields) -> str:
    queue = fields.get("queue") or "default"
    if not (isinstance(queue, str) and queue.strip() and len(queue) <= 100):
        raise Malformed(f"item.queue must be a name of up to 100 characters, not {queue!r:.60}")
    return queue.strip()


def _keys(fields: Fields) -> tuple[str, ...]:
    for name in ("concurrency_keys", "concurrency_key"):
        if (given := fields.get(name)) is None:
            continue
        listed = given if isinstance(given, list) else [given]
        if any(isinstance(key, list | dict) for key in listed):
            raise Malformed(f"item.{name} must hold text, not {kind_of(given)} of tables or lists")
        if keys := tuple(dict.fromkeys(filter(None, (text_of(key).strip() for key in listed)))):
            if len(keys) > MAX_KEYS or max(map(len, keys)) > MAX_NAME:
                raise Malformed(
                    f"item.{name} passes the limit of {MAX_KEYS} keys of {MAX_NAME} characters"
                )
            return keys
    return ()


def _timeout(fields: Fields) -> float | None:
    seconds = fields.get("timeout_seconds")
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or seconds <= 0:
        raise Malformed(f"item.timeout_seconds must be a number above 0, not {seconds!r:.60}")
    return min(seconds, MAX_TIMEOUT_SECONDS)


def _resources(fields: Fields) -> dict[str, float | None] | None:
    """A field of this name that has none of our options is the adapter's own."""
    given = fields.get("resources")
    if not isinstance(given, dict) or given.keys().isdisjoint(Resources.model_fields):
        return None
    try:
        return Resources.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise Malformed(f"item.resources: {problems(error)[0]}") from None
