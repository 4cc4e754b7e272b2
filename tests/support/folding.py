"""Records and epochs for tests of the pure parts of an arm."""

from explore_cluster.kinds.arms.ledger import MemoryLedger, credit
from explore_cluster.kinds.arms.records import Record, UnitEntry


def record(*keys, family="f", flags=(), **fields):
    usual = {"item_id": "i", "observation_keys": list(keys), "weighted_flags": dict(flags)}
    return Record(family=family, **usual | fields)


def failure(**fields):
    error = {"type": "OSError", "message": "no rig"}
    return record(execution_status="adapter_error", adapter_error=error, **fields)


def group(prefix, *suffixes):
    for each in (prefix, *suffixes):
        each.execution_group_id = "g"
        each.record_kind = "shared_prefix" if each is prefix else "episode_suffix"
    return UnitEntry(records=[prefix, *suffixes])


def entries(*units):
    """Each unit is a record, or a group."""
    return [unit if isinstance(unit, UnitEntry) else UnitEntry(records=[unit]) for unit in units]


def probes(*units, ledger=None):
    return credit(ledger or MemoryLedger(), 1, entries(*units)).samples
