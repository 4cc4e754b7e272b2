"""Verifying arms: totals from their records, and credit from a fresh ledger."""

from explore_cluster.base.text import count
from explore_cluster.crews.history import SELECTOR, SelectorFile
from explore_cluster.crews.log import CREW_LOG, read_crew_log
from explore_cluster.kinds.arms.inheritance import inherited
from explore_cluster.kinds.arms.ledger import MemoryLedger, claims_of, credit
from explore_cluster.kinds.arms.objective import Objective
from explore_cluster.kinds.arms.origins import check_item_file
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.report.replicates import (
    StoredReplicate,
    experiment_of,
    stored_replicates,
)
from explore_cluster.kinds.arms.state import EpochSummary, ReplicateState
from explore_cluster.kinds.arms.totals import Totals
from explore_cluster.reports.checks import Verified, check_artifact, check_track
from explore_cluster.runs.storage.directory import RunDirectory, damaged, read_stored
from explore_cluster.runs.storage.manifest import Manifest


class VerifiedArms(Verified):
    epochs: int = 0
    records: int = 0
    artifacts: int = 0

    def sentence(self) -> str:
        epochs, records = count(self.epochs, "epoch"), count(self.records, "record")
        checked = f"{epochs}, {records} and {count(self.artifacts, 'artifact')}"
        return f"Verified {checked}: hashes, totals, credit and spend all agree."


def verify_arms(directory: RunDirectory, manifest: Manifest) -> VerifiedArms:
    counts, artifacts = VerifiedArms(), set[str]()
    experiment = experiment_of(directory, manifest)
    for replicate in stored_replicates(directory, manifest):
        check_track(replicate.history, replicate.checkpoint, manifest, "arm")
        totals = _recount(replicate, manifest, experiment.objective, artifacts)
        counts.epochs += replicate.checkpoint.epoch
        counts.records += totals.record_count + totals.skipped_count
    for name in sorted(artifacts):
        check_artifact(directory / name)
    counts.artifacts = len(artifacts)
    if experiment.crews:
        _check_crews(directory, passed=manifest.status == "passed")
    return counts


def _check_crews(directory: RunDirectory, *, passed: bool) -> None:
    """Check the crew log and `selector.json`. Reading the log checks each decision in it."""
    crew_log = read_crew_log(directory)
    if not passed:
        return
    if crew_log is None:
        raise damaged(directory / CREW_LOG, "is missing or empty")
    expected = crew_log.history.selector_file(crew_log.history.events_sha256())
    if read_stored(SelectorFile, directory / SELECTOR) != expected:
        raise damaged(directory / SELECTOR, f"does not agree with {CREW_LOG}")


def _recount(
    replicate: StoredReplicate, manifest: Manifest, objective: Objective | None, artifacts: set[str]
) -> Totals:
    history, checkpoint = replicate.history, replicate.checkpoint
    ledger, totals, minutes = MemoryLedger(), Totals(), (0.0, 0.0)
    item_files = set[str]()
    if checkpoint.epoch:
        ledger.first_seen(claims_of(0, inherited(history.directory, manifest)))
    for epoch in range(1, checkpoint.epoch + 1):
        entries = list(history.entries(epoch, UnitEntry))
        records = [record for entry in entries for record in entry.records]
        stored = [(record.raw_value, record.novel_value) for record in records]
        new_keys = credit(ledger, epoch, entries, for_router=False).new_keys
        for record, paid in zip(records, stored, strict=True):
            if paid != (record.raw_value, record.novel_value):
                how = f"gives item {record.item_id!r:.80} other credit than a fresh ledger does"
                raise damaged(history.epoch_path(epoch), how)
            artifacts.update((record.artifacts or {}).values())
        point = history.summary(epoch, EpochSummary).point
        minutes = point.elapsed_minutes, point.requested_worker_minutes
        totals.add(entries, new_keys, point.elapsed_minutes)
        totals.rank(entries, epoch, objective)
        item_files.update(digest for entry in entries for digest in entry.item_files or ())
        if point != totals.point(epoch, *minutes):
            raise damaged(history.epoch_path(epoch), "has totals that its records do not add up to")
        del entries, records  # or two epochs would be in memory while the next is read
    for digest in sorted(item_files):
        check_item_file(history.directory, digest)
    state = ReplicateState.of(checkpoint, history)
    if state.totals != totals or (checkpoint.seconds / 60, state.worker_minutes) != minutes:
        raise damaged(history.checkpoint_path, "has totals that the records do not add up to")
    return totals
