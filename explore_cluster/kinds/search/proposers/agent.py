"""The `agent` proposer: a command that runs in the sandbox, and calls its model by the gateway."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from explore_cluster.base.errors import InputError
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.protocol.sandboxing import is_turned_off
from explore_cluster.kinds.search.experiment import Proposer
from explore_cluster.kinds.search.index import SEARCH
from explore_cluster.kinds.search.proposers.agent_history import HistoryFiles
from explore_cluster.kinds.search.proposers.command import arguments_of, program_of, with_retries
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult
from explore_cluster.kinds.search.trees import Tree
from explore_cluster.models.client import Models
from explore_cluster.models.errors import ModelUnavailable
from explore_cluster.models.table import Hosted, Script
from explore_cluster.runs.spend.reservations import Account
from explore_cluster.runs.tracks import RunFailure

if TYPE_CHECKING:
    from explore_cluster.models.gateway.server import Gateway

_RUN_AGENT = "explore_workers.scorer.agent:run_agent"


@dataclass(frozen=True)
class AgentJob:
    """One start of an agent, for the code that owns its sandbox."""

    command: list[str]
    variables: dict[str, str]
    tree: Path
    """A copy of the parent's tree."""
    executable: list[str]
    readable: list[Path]
    options: Proposer
    gateway: "Gateway"


class AgentProposer:
    def __init__(
        self,
        options: Proposer,
        table: Hosted | Script,
        folder: Path,
        seed: Tree,
        data: list[Path],
        tries: int,
    ) -> None:
        if is_turned_off():
            raise InputError(
                "proposer.kind: with the sandbox turned off, an agent could read the real key and "
                'spend past the caps; turn it on, or use kind = "command"'
            )
        self._options, self._table, self._tries = options, table, tries
        self._history, self._data = HistoryFiles(), [path.resolve() for path in data]
        first, *rest = options.command or []
        # The sandbox's own `python` is the product's, with its packages.
        program = first if first in ("python", "python3") else program_of(first, folder)
        self.named_files: list[Path] = []
        self._command = [*map(self._reachable, [program, *arguments_of(rest, folder, seed)])]

    def __call__(self, request: ProposalRequest) -> ProposalResult:
        return with_retries(lambda: self._try(request), self._tries)

    def _reachable(self, word: str) -> str:
        """The word as the sandbox needs it. A file that it names becomes readable there."""
        if not (word.startswith("/") and os.path.isfile(word)):  # noqa: PTH113
            return word
        # The last link stays where it can be followed: a virtual environment's Python is one.
        path = Path(word).parent.resolve() / Path(word).name
        if not any(map(path.is_relative_to, [*self._data, Path("/usr/bin")])):
            path = path.resolve()
        self.named_files.append(path.resolve())
        return str(path)

    def _try(self, request: ProposalRequest) -> ProposalResult:
        request.check()
        options, name = self._options, self._options.model
        models = Models({name: self._table}, request.channel, Account(track=SEARCH), "proposal")
        limits = options.max_calls_per_proposal, options.max_cost_usd_per_proposal
        try:
            with (
                models[name].gateway(*limits, per="proposal") as gateway,
                tempfile.TemporaryDirectory(prefix="explore-") as made,
            ):
                job = self._prepare(Path(made).resolve(), request, gateway)
                result: ProposalResult = load_plugin(_RUN_AGENT)(job)
        except ModelUnavailable as outage:
            raise RunFailure(str(outage)) from None
        if gateway.limit:  # What it had edited by then may be half done.
            result = ProposalResult(invalid=gateway.limit, evidence=result.evidence)
        return replace(result, transcript=gateway.transcript.encoded())

    def _prepare(self, folder: Path, request: ProposalRequest, gateway: "Gateway") -> AgentJob:
        history, context = folder / "history", request.context(self._options.instructions)
        request.tree.write(folder / "parent", durable=False)
        self._history.link_into(history, request)
        for member in context.population:
            member.source = member.source and history / member.candidate_id / "source"
        (folder / "context.json").write_bytes(context.model_dump_json().encode())
        variables = request.variables(folder / "context.json") | {"EXPLORE_HISTORY": str(history)}
        return AgentJob(
            self._command,
            variables,
            folder / "parent",
            sorted(request.tree.executable),
            [folder, *self.named_files],
            self._options,
            gateway,
        )
