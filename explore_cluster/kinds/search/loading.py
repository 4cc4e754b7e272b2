"""From an optimize file, or a mapping, to its fields."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import InputError
from explore_cluster.kinds.search.openevolve_config import import_config
from explore_cluster.kinds.search.resume_policy import LATEST_RULES
from explore_cluster.kinds.source import Source, plugin_name, read_source

log = logging.getLogger(__name__)


def read_fields(
    source: Source, overrides: Sequence[str], rules: int
) -> tuple[str, Path, dict[str, Any]]:
    """Read an optimize file. Returns its name for errors, the folder of its paths, and its
    fields."""
    named = _with_plugins_named(source) if isinstance(source, Mapping) else source
    origin, folder, fields = read_source(named, overrides)
    with located(f"{origin}: openevolve_config"):
        ignored = import_config(fields, folder, rules)
        if ignored and rules == LATEST_RULES:  # Else it was read before, with this warning.
            name = fields["openevolve_config"]
            log.warning("These keys of %s are ignored: %s.", name, ", ".join(ignored))
    return origin, folder, fields


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _with_plugins_named(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(given)
    for table, option in [("scorer", "evaluator"), ("proposer", "plugin")]:
        own = fields.get(table)
        if isinstance(own, Mapping) and option in own:
            fields[table] = {**own, option: plugin_name(own[option], f"{table}.{option}")}
    return fields
