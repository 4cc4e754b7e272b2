"""Verifying a search: every hash, and every outcome from its proposal and report."""

from explore_cluster.optimize.index import SEARCH, Index, State
from explore_cluster.optimize.population import Member
from explore_cluster.optimize.shelf import REPORTS
from explore_cluster.reports.verify import Verified, check_artifact, check_track
from explore_cluster.runs.directory import damaged
from explore_cluster.runs.manifest import Manifest
from explore_cluster.text import count


class VerifiedSearch(Verified):
    candidates: int = 0
    reports: int = 0
    artifacts: int = 0

    def sentence(self) -> str:
        candidates, reports = count(self.candidates, "candidate"), count(self.reports, "report")
        checked = f"{candidates}, {reports} and {count(self.artifacts, 'artifact')}"
        return f"Verified {checked}: hashes, scores and spend all agree."


def verify_search(indexes: list[Index], manifest: Manifest) -> VerifiedSearch:
    found, artifacts = VerifiedSearch(), set[str]()
    for index in indexes:
        history, checkpoint = index.history, index.history.read_checkpoint()
        if index.folder == SEARCH or (history.directory / index.folder).exists():
            check_track(history, checkpoint, manifest, "search")
        index.load(checkpoint).check_files()
        found.candidates += len(index.members)
        found.reports += _recount(index, artifacts)
        if checkpoint.epoch and _best_in(index.stored_state()) != _best_in(State.of(index.members)):
            raise damaged(history.checkpoint_path, "names a best that its epochs do not")
    for name in sorted(artifacts):
        check_artifact(indexes[0].history.directory / name)
    found.artifacts = len(artifacts)
    return found


def _best_in(state: State) -> dict[str, object]:
    return state.model_dump(exclude={"seed_is_finalist"})


def _recount(index: Index, artifacts: set[str]) -> int:
    reports = 0
    for (stage, iteration), (epoch, summary) in index.committed.items():
        proposal, report = index.shelf.proposal(iteration), index.report(stage, iteration)
        if report and report.tree_sha256 != proposal.tree_sha256:
            raise damaged(index.shelf.path(iteration, REPORTS[stage]), "is of another tree")
        if stage == "search" and summary.member != Member.of(proposal, report):
            raise damaged(index.history.epoch_path(epoch), "has a score that its report does not")
        if report:
            reports += 1
            artifacts.update(name for cell in report.cells for name in cell.files.values())
    return reports
