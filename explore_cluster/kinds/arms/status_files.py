"""The files that a replicate rewrites each epoch for people and agents to read."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from explore_cluster.base.files import as_file_name, write_atomically
from explore_cluster.kinds.arms.catalog import Spec, WatchedCatalog
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import ReplicateState, SeedSketch
from explore_cluster.runs.storage.directory import RunDirectory

_SAMPLE_SIZE = 24
_LONGEST_SAMPLE = 500


class StatusFiles:
    """Writes them in `folder`, which is the run directory itself when there is one replicate."""

    def __init__(self, directory: RunDirectory, folder: str, arm: str, replicate: int) -> None:
        self._directory, self._folder, self._arm = directory, folder, arm
        self._heading = {"arm": arm, "replicate": replicate}

    def post(self, name: str, content: Mapping[str, object]) -> None:
        path = self._directory / f"{self._folder}/{name}_{as_file_name(self._arm)}.json"
        fields = {**self._heading, **content}
        write_atomically(path, to_json(fields, indent=1) + b"\n", durable=False)


def sample_keys(samples: dict[str, list[str]], entries: Sequence[UnitEntry]) -> None:
    """Keep a few observation keys of each family, from its latest records that found any."""
    for record in (record for entry in entries for record in entry.records):
        known = samples.get(record.family, [])
        if record.observation_keys and (record.novel_value > 0 or len(known) < _SAMPLE_SIZE):
            latest = record.observation_keys[-_SAMPLE_SIZE:]
            short = [key for key in latest if len(key) <= _LONGEST_SAMPLE]
            samples[record.family] = list(dict.fromkeys(short + known))[:_SAMPLE_SIZE]


def frontier_requests(
    state: ReplicateState,
    epoch: int,
    families: Mapping[str, SeedSketch],
    pending: Mapping[str, list[Spec]],
    catalog: WatchedCatalog | None,
) -> dict[str, object]:
    """The file that tells people and agents which families most need new specs.

    It is as of the boundary of `epoch`, with the gains of the next epoch.
    """
    return {
        "epoch": epoch,
        "total_seen_keys": state.totals.seen_keys,
        "pending_total": sum(map(len, pending.values())),
        "how_to_respond": _how_to_respond(catalog),
        "catalog": str(catalog.path) if catalog else None,
        "catalog_problem": catalog.problem if catalog else None,
        "specs_without_seed": [s.spec_id for f in pending if f not in families for s in pending[f]],
        "families": [
            {
                "family": family,
                "gain": gain,
                "seed_item_id": families[family].item_id,
                "seed_text": families[family].text,
                "pending_count": len(pending.get(family, ())),
                "observation_keys": sorted(state.sample_keys.get(family, ())),
            }
            for family, gain in state.router.ranked(families, epoch + 1)
        ],
    }


def _how_to_respond(catalog: WatchedCatalog | None) -> str:
    spec = (
        '{"specs": [{"spec_id": a new id, "seed_family": a family below, "intent": why, '
        '"ops": what the adapter compiles}]}'
    )
    if catalog is None:
        return f"This arm has no variant_catalog. Give a later run one that holds {spec}."
    when = "A later run will use them." if catalog.frozen else "The next epoch can take them."
    command = "explore-cluster catalog add CATALOG FILE"
    return f"Write {spec} to a file, and run `{command}` with the catalog below. {when}"
