"""The `candidates` folder: each iteration's tree, proposal and reports, and their hashes."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.base.files import write_atomically
from explore_cluster.kinds.search.population import Proposal, candidate_id
from explore_cluster.kinds.search.scoring.scores import Stage
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.models.transcript import TRANSCRIPT
from explore_cluster.runs.storage.directory import (
    RunDirectory,
    damaged,
    read_stored,
    reading,
    write_stored,
)

PROPOSAL = "proposal.json"
ERROR = "error.json"
REPORTS: dict[Stage, str] = {
    "search": "report.json",
    "validation": "validation.json",
    "final": "final.json",
}


class InvalidProposal(BaseModel):
    """The contents of `error.json`: why a proposal was invalid, and the proposer's output."""

    reason: str
    evidence: str


class CandidateStore:
    def __init__(self, directory: RunDirectory, folder: str) -> None:
        self._directory, self.folder = directory, folder

    def relative(self, iteration: int, name: str) -> str:
        return f"{self.folder}/{candidate_id(iteration)}/{name}"

    def path(self, iteration: int, name: str) -> Path:
        return self._directory / self.relative(iteration, name)

    def has(self, iteration: int) -> bool:
        return self.path(iteration, PROPOSAL).exists()

    def put(self, proposal: Proposal, tree: Tree | None, transcript: bytes = b"") -> None:
        """Save a proposal and its tree. `proposal.json` is written last, and marks the save
        complete."""
        iteration = proposal.iteration
        if self.has(iteration):
            raise FileExistsError(self.path(iteration, PROPOSAL))
        shutil.rmtree(self.path(iteration, ""), ignore_errors=True)
        if tree:
            tree.write(self.path(iteration, "source"))
        if transcript:
            write_atomically(self.path(iteration, TRANSCRIPT), transcript)
        if proposal.invalid:
            invalid = InvalidProposal(reason=proposal.invalid, evidence=proposal.evidence)
            write_stored(self.path(iteration, ERROR), invalid)
            proposal = proposal.model_copy(update={"evidence": ""})
        write_stored(self.path(iteration, PROPOSAL), proposal)

    def proposal(self, iteration: int) -> Proposal:
        proposal = read_stored(Proposal, self.path(iteration, PROPOSAL))
        if proposal.iteration != iteration:
            raise damaged(self.path(iteration, PROPOSAL), f"is of iteration {proposal.iteration}")
        return proposal

    def tree(self, iteration: int) -> Tree:
        """Raises `DamagedRunError` unless it is exactly the tree that was proposed."""
        proposal = self.proposal(iteration)
        folder, hashes = self.path(iteration, "source"), proposal.files
        for path in hashes:
            if not (folder / path).is_file():
                raise damaged(folder / path, "is missing")
        try:
            with reading(folder):
                # A copied run directory may have lost its file modes, so take them from the
                # proposal.
                tree = Tree(Tree.read(folder).files, proposal.executable)
        except BadTree as error:
            raise damaged(folder, f"was changed: {error}") from None
        for path, digest in tree.hashes.items():
            if digest != hashes.get(path):
                how = "was changed" if path in hashes else "was added"
                raise damaged(folder / path, f"{how} after the candidate was saved")
        return tree
