"""Checking what an adapter returned, and making records of it."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path

from pydantic import JsonValue
from pydantic_core import to_json

from explore_cluster.base.plain import Malformed, converted, kind_of, plain_text
from explore_cluster.kinds.arms.items import DEFAULT_FAMILY, Fields, Identity, text_of
from explore_cluster.kinds.arms.records import Record

MAX_RECORD_MIB = 8
_MAX_KEYS = 1_000_000
_LARGEST_NUMBER = 1e100  # Sums of anything below this stay finite.

KeepFile = Callable[[Path], str]


def read_records(
    returned: object, identity: Identity, minutes: float, keep: KeepFile
) -> list[Record]:
    """Validate the record or records that `execute` returned.

    `minutes` is how long the call took. A record that reports no duration gets an equal share.
    """
    listed = returned if isinstance(returned, list | tuple) else [returned]
    if not listed:
        raise TypeError("the list of records is empty; return at least one")
    return [read_record(each, identity, minutes / len(listed), keep) for each in listed]


def read_record(
    returned: object, identity: Identity, minutes: float, keep: KeepFile, *, accepted: bool = False
) -> Record:
    if not isinstance(returned, Mapping):
        raise TypeError(f"a record is a dict, not {kind_of(returned)}")
    given = dict(returned)
    keys = _observation_keys(given.pop("observation_keys", None))
    fields = converted(given, "record", describe_others=True)
    assert isinstance(fields, dict)

    def take(name: str, default: JsonValue = None) -> JsonValue:
        value = fields.pop(name, None)
        return default if value is None else value

    duration, spec_id = take("duration_minutes"), take("variant_spec_id", identity.variant_spec_id)
    record = Record(
        item_id=text_of(take("item_id", identity.item_id)),
        family=text_of(take("family", identity.family)) or DEFAULT_FAMILY,
        is_variant=bool(take("is_variant", identity.is_variant)),
        variant_spec_id=None if spec_id is None else text_of(spec_id),
        observation_keys=keys,
        weighted_flags=_flags(take("weighted_flags")),
        accepted=bool(take("accepted", accepted)),
        duration_minutes=minutes if duration is None else _duration(duration),
        duration_reported=duration is not None,
        retryable_infra_error=bool(take("retryable_infra_error")),
        follow_ups=_follow_ups(take("follow_ups")),
        artifacts=_artifacts(take("artifacts"), keep),
    )
    record.private = fields
    _check_size(record)
    return record


def _observation_keys(given: object) -> list[str]:
    where = "record.observation_keys"
    if callable(to_list := getattr(given, "tolist", None)):
        given = to_list()
    if given is None:
        return []
    if isinstance(given, (str, bytes, Mapping)) or not isinstance(given, Iterable):
        raise Malformed(f"{where} must be a list, not {kind_of(given)}")
    keys, room = [], MAX_RECORD_MIB * 2**20
    for key in islice(given, _MAX_KEYS + 1):
        keys.append(_key(key, where))
        if (room := room - len(keys[-1])) < 0:
            raise Malformed(f"{where} is over the size limit of {MAX_RECORD_MIB} MiB; hash them")
    if len(keys) > _MAX_KEYS:
        raise Malformed(f"{where} is over the size limit of {_MAX_KEYS} keys")
    return sorted(keys) if isinstance(given, set | frozenset) else keys


def _key(key: object, where: str) -> str:
    if type(key) is str and key.isascii():
        return key
    if isinstance(key, bytes | bytearray):
        raise Malformed(f"{where} holds bytes; decode them, or use .hex()")
    if isinstance(key, float) and key != key:
        raise Malformed(f"{where} holds NaN")
    return plain_text(str(key), where)


def _number(value: JsonValue, where: str) -> float:
    if not isinstance(value, int | float) or abs(value) > _LARGEST_NUMBER:
        raise Malformed(f"{where} must be a number below {_LARGEST_NUMBER:g}, not {value!r:.40}")
    return float(value)


def _duration(value: JsonValue) -> float:
    if (minutes := _number(value, "record.duration_minutes")) < 0:
        raise Malformed(f"record.duration_minutes may not be negative, as {minutes} is")
    return minutes


def _flags(given: JsonValue) -> dict[str, float]:
    if given and not isinstance(given, dict):
        raise Malformed(f"record.weighted_flags must map names to numbers, not be {kind_of(given)}")
    flags = given if isinstance(given, dict) else {}
    return {
        name: _number(weight, f"record.weighted_flags.{name}") for name, weight in flags.items()
    }


def _follow_ups(given: JsonValue) -> list[Fields] | None:
    if given is None:
        return None
    items = [item for item in given if isinstance(item, dict)] if isinstance(given, list) else None
    if items != given:
        raise Malformed("record.follow_ups must be a list of items, each a dict")
    return items


def _artifacts(given: JsonValue, keep: KeepFile) -> dict[str, str] | None:
    if given is None:
        return None
    if not isinstance(given, dict):
        raise Malformed(f"record.artifacts must map names to paths, not be {kind_of(given)}")
    kept = {}
    for name, path in given.items():
        if not isinstance(path, str):
            raise Malformed(f"record.artifacts.{name} must be a path, not {kind_of(path)}")
        try:
            kept[name] = keep(Path(path))
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            raise Malformed(f"record.artifacts.{name} cannot be kept: {why}: {path}") from None
    return kept


def _check_size(record: Record) -> None:
    if len(to_json(vars(record))) > MAX_RECORD_MIB * 2**20:
        fields = record.exported()
        largest = max(fields, key=lambda name: len(to_json(fields[name])))
        raise Malformed(
            f"record.{largest} takes the record over the size limit of {MAX_RECORD_MIB} MiB; "
            "put large data in a file, and name it in artifacts"
        )
