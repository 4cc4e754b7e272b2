"""Reading a stored run's spend from its journal. It writes nothing, so the run may be going."""

from explore_cluster.runs.spend.journal import JOURNAL, JournalEntry, read_journal
from explore_cluster.runs.spend.totals import SpendTotals
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, damaged
from explore_cluster.runs.storage.manifest import Manifest


def with_latest_spend(directory: RunDirectory, manifest: Manifest) -> Manifest:
    """The manifest with its spend read from the journal, which is ahead of it in a run that is
    going or was killed."""
    if manifest.status != "running":
        return manifest
    totals = SpendTotals()
    read_journal(directory / JOURNAL, manifest.journal_entries, totals.fold)
    return totals.stamp(manifest)


def check_spend(directory: RunDirectory, manifest: Manifest) -> Manifest:
    """Add the journal up afresh. Raises `DamagedRunError` unless the manifest agrees."""
    totals, path = SpendTotals(), directory / JOURNAL

    def compare() -> None:
        if totals.count == manifest.journal_entries and totals.stamp(manifest) != manifest:
            raise damaged(directory / MANIFEST, f"has a spend that {JOURNAL} does not add up to")

    def fold(entry: JournalEntry) -> None:
        totals.fold(entry)
        compare()

    compare()
    length = read_journal(path, manifest.journal_entries, fold)
    more = totals.count > manifest.journal_entries or (
        path.exists() and path.stat().st_size > length
    )
    if more and manifest.status == "passed":
        raise damaged(path, "has grown since the run passed")
    return totals.stamp(manifest)
