"""Verifying arms: totals from their records, and credit from a fresh ledger."""

from explore_cluster.base.text import count
from explore_cluster.crews.history import SELECTOR, SelectorFile
from explore_cluster.crews.log import RECORDING, read_recording
from explore_cluster.kinds.arms.ledger import FreshLedger, credit
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.report.replicates import (
    StoredReplicate,
    experiment_of,
    stored_replicates,
)
from explore_cluster.kinds.arms.state import ArmState, EpochSummary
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
    for replicate in stored_replicates(directory, manifest):
        check_track(replicate.history, replicate.checkpoint, manifest, "arm")
        totals = _recount(replicate, artifacts)
        counts.epochs += replicate.checkpoint.epoch
        counts.records += totals.record_count + totals.skipped_count
    for name in sorted(artifacts):
        check_artifact(directory / name)
    counts.artifacts = len(artifacts)
    if experiment_of(directory, manifest).crews:
        _check_crews(directory, passed=manifest.status == "passed")
    return counts


def _check_crews(directory: RunDirectory, *, passed: bool) -> None:
    """Reading the recording checks that each decision follows from the churn before it."""
    recording = read_recording(directory)
    if not passed:
        return
    if recording is None:
        raise damaged(directory / RECORDING, "is missing or empty")
    expected = recording.history.selector_file(recording.history.events_sha256())
    if read_stored(SelectorFile, directory / SELECTOR) != expected:
        raise damaged(directory / SELECTOR, f"does not agree with {RECORDING}")


def _recount(replicate: StoredReplicate, artifacts: set[str]) -> Totals:
    history, checkpoint = replicate.history, replicate.checkpoint
    ledger, totals, minutes = FreshLedger(), Totals(), (0.0, 0.0)
    for epoch in range(1, checkpoint.epoch + 1):
        entries = list(history.entries(epoch, UnitEntry))
        records = [record for entry in entries for record in entry.records]
        stored = [(record.raw_value, record.novel_value) for record in records]
        new_keys = credit(ledger, epoch, entries).new_keys
        for record, paid in zip(records, stored, strict=True):
            if paid != (record.raw_value, record.novel_value):
                how = f"gives item {record.item_id!r:.80} other credit than a fresh ledger does"
                raise damaged(history.epoch_path(epoch), how)
            artifacts.update((record.artifacts or {}).values())
        point = history.summary(epoch, EpochSummary).point
        minutes = point.elapsed_minutes, point.requested_worker_minutes
        totals.add(entries, new_keys, point.elapsed_minutes)
        if point != totals.point(epoch, *minutes):
            raise damaged(history.epoch_path(epoch), "has totals that its records do not add up to")
    state = ArmState.of(checkpoint, history)
    if state.totals != totals or (checkpoint.seconds / 60, state.worker_minutes) != minutes:
        raise damaged(history.checkpoint_path, "has totals that the records do not add up to")
    return totals
