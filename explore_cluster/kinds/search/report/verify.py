"""Verifying a search: every hash, and every outcome from its proposal and report."""

from explore_cluster.base.text import count
from explore_cluster.kinds.search.candidate_store import REPORTS
from explore_cluster.kinds.search.index import SEARCH, SearchIndex, SearchState
from explore_cluster.kinds.search.population import Member
from explore_cluster.reports.checks import Verified, check_artifact, check_track
from explore_cluster.runs.storage.directory import damaged
from explore_cluster.runs.storage.manifest import Manifest


class VerifiedSearch(Verified):
    candidates: int = 0
    reports: int = 0
    artifacts: int = 0

    def sentence(self) -> str:
        candidates, reports = count(self.candidates, "candidate"), count(self.reports, "report")
        checked = f"{candidates}, {reports} and {count(self.artifacts, 'artifact')}"
        return f"Verified {checked}: hashes, scores and spend all agree."


def verify_search(indexes: list[SearchIndex], manifest: Manifest) -> VerifiedSearch:
    found, artifacts = VerifiedSearch(), set[str]()
    for index in indexes:
        history, checkpoint = index.history, index.history.read_checkpoint()
        if index.folder == SEARCH or (history.directory / index.folder).exists():
            check_track(history, checkpoint, manifest, "search")
        index.load(checkpoint).check_files()
        found.candidates += len(index.members)
        found.reports += _recount(index, artifacts)
        if checkpoint.epoch and _best_in(index.stored_state()) != _best_in(
            SearchState.of(index.members)
        ):
            raise damaged(history.checkpoint_path, "names a best that its epochs do not")
    for name in sorted(artifacts):
        check_artifact(indexes[0].history.directory / name)
    found.artifacts = len(artifacts)
    return found


def _best_in(state: SearchState) -> dict[str, object]:
    return state.model_dump(exclude={"seed_is_finalist"})


def _recount(index: SearchIndex, artifacts: set[str]) -> int:
    reports = 0
    for (stage, iteration), (epoch, summary) in index.committed.items():
        proposal, report = index.candidate_store.proposal(iteration), index.report(stage, iteration)
        if report and report.tree_sha256 != proposal.tree_sha256:
            raise damaged(
                index.candidate_store.path(iteration, REPORTS[stage]), "is of another tree"
            )
        if stage == "search" and summary.member != Member.of(proposal, report):
            raise damaged(index.history.epoch_path(epoch), "has a score that its report does not")
        if report:
            reports += 1
            artifacts.update(name for cell in report.cells for name in cell.files.values())
            artifacts.update(cell.transcript for cell in report.cells if cell.transcript)
    return reports
