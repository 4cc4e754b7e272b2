"""Checking a run directory by working out again all that can be worked out."""

from explore_cluster.reports.checks import Verified
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.spend.audit import check_spend
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, damaged
from explore_cluster.runs.storage.manifest import digest_of


def verify(directory: RunDirectory) -> Verified:
    """Raises `DamagedRunError`, which names the first bad file."""
    reader = reader_of(directory)
    manifest = reader.manifest
    hashes = digest_of(manifest.experiment), manifest.code.digest()
    if hashes != (manifest.experiment_sha256, manifest.code_sha256):
        raise damaged(
            directory / MANIFEST, "holds an experiment or code that does not match its hash"
        )
    audited = check_spend(directory, manifest)
    found = reader.verify()
    found.journal_entries, found.spend = audited.journal_entries, audited.spend
    return found
