"""Loads a search from a file or a mapping, and builds its proposer and tracks."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import validate
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.kinds.search import proposer_code, resume_policy, seeds
from explore_cluster.kinds.search.baseline import BaselineTrack
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.index import BASELINE, CONTENTS, EVALUATOR, SEARCH, SearchIndex
from explore_cluster.kinds.search.loading import located, read_fields
from explore_cluster.kinds.search.population import Outcome
from explore_cluster.kinds.search.proposal_pool import ProposerSetup
from explore_cluster.kinds.search.proposers import agent_secrets
from explore_cluster.kinds.search.proposers.agent import AgentProposer
from explore_cluster.kinds.search.proposers.command import CommandProposer
from explore_cluster.kinds.search.proposers.literals import literals_of
from explore_cluster.kinds.search.proposers.model import ModelProposer
from explore_cluster.kinds.search.proposers.mutate import mutate
from explore_cluster.kinds.search.proposers.python import PythonProposer
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult, Propose
from explore_cluster.kinds.search.scoring.grid import Grid
from explore_cluster.kinds.search.scoring.scorers import scoring_of
from explore_cluster.kinds.search.scoring.tasks import digest_of_suite, read_suite
from explore_cluster.kinds.search.track import SearchContext, SearchTrack
from explore_cluster.kinds.search.trees import Tree
from explore_cluster.kinds.source import Source
from explore_cluster.models.metering import check_price_for, check_prices, for_program
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.resume_policy import ResumePolicy
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest


class SearchDefinition:
    kind: KindName = "search"

    def __init__(
        self,
        source: Source,
        overrides: Sequence[str] = (),
        start_from: str | os.PathLike[str] | None = None,
        on_boundary: Callable[[Outcome], object] | None = None,
    ) -> None:
        self._source, self._overrides, self._start_from = source, overrides, start_from
        self.on_boundary = on_boundary or (lambda _: None)
        self.resume_policy: ResumePolicy = resume_policy.SearchResumePolicy(
            fields_to_compare=self._as_it_began
        )
        self._load(resume_policy.LATEST_RULES)

    def _load(self, rules: int) -> None:
        """Read the experiment, its seed, its variants and its tasks, under a version of `RULES`."""
        self.rules, first_release = rules, rules == 1
        self.origin, self.folder, fields = read_fields(self._source, self._overrides, rules)
        self.experiment = experiment = validate(SearchExperiment, fields, self.origin)
        self.name, self.longest_minutes = experiment.name, experiment.spend.max_minutes or math.inf
        with located(self.origin):
            if self._start_from is None:
                seed = seeds.read_source("source", experiment.source, self.folder)
            else:
                seed = seeds.champion_of(RunDirectory(self._start_from))
            self.seed = seed.without_modes() if first_release else seed
            scoring = scoring_of(experiment, self.folder, self.seed, first_release=first_release)
            self.variants: list[tuple[str, Tree]] = []
            for name, path in experiment.variants.items():
                tree = seeds.read_variant(name, path, self.folder, self.seed, scoring.program)
                self.variants.append((name, tree.without_modes() if first_release else tree))
            self.grid = Grid(experiment, read_suite(experiment, self.folder), scoring)
        self.contents: Fields = {
            "seed tree": self.seed.sha256,
            "evaluator": scoring.files.sha256 if scoring.files else scoring.bundle.code.digest(),
            "task list": digest_of_suite(self.grid.suite),
            "set of variants": [f"{name} {tree.sha256}" for name, tree in self.variants],
        }
        if not first_release:
            self.contents[resume_policy.RULES] = rules
        self.fields: Fields = experiment.model_dump(mode="json") | {CONTENTS: self.contents}

    def _as_it_began(self, stored: Fields) -> Fields:
        """Our fields, reloaded if the search began under earlier rules."""
        if (rules := resume_policy.rules_of(stored)) != self.rules:
            self._load(rules)
        return self.fields

    def changed_code(self, directory: RunDirectory, stored: Manifest) -> list[str]:
        scorer = stored.code.differences(self.grid.scoring.bundle.code)
        return scorer + proposer_code.changes(directory, self.experiment, self.folder)

    def prepare(self, resumed: RunDirectory | None) -> "PreparedSearch":
        if resumed and resume_policy.has_scores(resumed):
            self._as_it_began(resumed.read_manifest().experiment)
            resume_policy.check(resumed, self.experiment, self.fields)
        with located(self.origin):
            return PreparedSearch(self)


class PreparedSearch:
    def __init__(self, definition: SearchDefinition) -> None:
        self._definition, self._experiment = definition, definition.experiment
        experiment, scoring = definition.experiment, definition.grid.scoring
        self.handler, self.settings, self.bundle = scoring.handler, scoring.settings, scoring.bundle
        self.traits: Fields = {}
        self._bounds = seeds.bounds_of(experiment, definition.seed, scoring.program)
        self._agents_read = agent_secrets.data_of(experiment, definition.folder)
        self._proposer = self._set_up_proposer()
        for file in agent_secrets.held_out_files(experiment, definition.folder, definition.origin):
            agent_secrets.check_hidden(file, "the held-out tasks", self._agents_read)
        if name := experiment.scorer.gateway:
            limit = experiment.scorer.max_cost_usd_per_cell
            check_price_for("max_cost_usd_per_cell", limit, name, experiment.models[name])
        own = {name: experiment.models[name] for name in self._proposers_models()}
        check_prices(own | experiment.scorer_models, [experiment.spend])
        self.metering = Metering(
            experiment.spend,
            on_nodes=for_program(experiment.scorer_models),
            on_coordinator=for_program(own),
        )

    def first_routes(self) -> set[Route]:
        return {
            Route(self._definition.grid.scoring.queue, needs=self._experiment.resources.needs())
        }

    def waves(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> list[list[SearchTrack]]:
        definition, experiment = self._definition, self._experiment
        agent_secrets.check_hidden(directory.path, "every cell of the run", self._agents_read)
        restarts = resume_policy.set_aside_if_unscored(directory)
        resume_policy.clear_if_outdated(directory, definition.fields)
        proposer_code.record(directory, experiment, definition.folder)
        if files := definition.grid.scoring.files:
            files.write(directory / EVALUATOR, durable=False)  # A resume writes them again.
        context = SearchContext(definition.grid, lease, limiter, definition.on_boundary, restarts)
        index = self._seeded(SearchIndex(directory, SEARCH, experiment))
        search = SearchTrack(context, index, self._proposer)
        if not (experiment.wants_baseline and literals_of(definition.seed, self._bounds)):
            return [[search]]
        baseline = self._seeded(SearchIndex(directory, BASELINE, experiment))
        proposer = replace(self._proposer, name="mutate", propose=mutate, takes_turns=False)
        return [[search], [BaselineTrack(context, baseline, proposer, index)]]

    def _seeded(self, index: SearchIndex) -> SearchIndex:
        if not index.candidate_store.has(0):
            seed = self._definition.seed
            proposal = self._proposer.proposal_of(ProposalResult(seed, summary="the seed"), 0)
            index.candidate_store.put(proposal, seed)
        return index

    def _proposers_models(self) -> list[str]:
        options, kind = self._experiment.proposer, self._experiment.proposer_kind
        if options and kind in ("model", "agent"):
            return [*options.weights]
        return list(self._experiment.models) if kind == "python" else []

    def _set_up_proposer(self) -> ProposerSetup:
        experiment, folder = self._experiment, self._definition.folder
        options, kind = experiment.proposer, experiment.proposer_kind
        if options is None or kind is None:
            return ProposerSetup("variant", self._variant, self._bounds, bounded=False)
        propose: Propose = mutate
        if kind == "model":
            propose = ModelProposer(options, experiment.models)
        elif kind == "command":
            propose = CommandProposer(options, folder, self._bounds.seed, experiment.max_attempts)
        elif kind == "agent":
            table, data = experiment.models[options.model], [*self._agents_read.values()]
            limit = options.max_cost_usd_per_proposal
            check_price_for("max_cost_usd_per_proposal", limit, options.model, table)
            propose = agent = AgentProposer(
                options, table, folder, self._bounds.seed, data, experiment.max_attempts
            )
            self._agents_read |= {f"proposer.command: {p.name}": p for p in agent.named_files}
        elif kind == "python":
            gather(folder, {"proposer": str(options.plugin)}, (), ())  # Raises if it is missing.
            propose = PythonProposer(options, folder, experiment.models)
        elif not literals_of(self._bounds.seed, self._bounds):
            raise InputError(
                "proposer: mutate changes numbers, and the code that may change has none; "
                "choose another kind of proposer"
            )
        ignores_layout = self._definition.rules >= 3 and not experiment.counts_every_byte
        return ProposerSetup(
            kind, propose, self._bounds, ignores_layout, takes_turns=kind == "model"
        )

    def _variant(self, request: ProposalRequest) -> ProposalResult:
        name, tree = self._definition.variants[request.iteration - 1]
        return ProposalResult(tree, summary=name)
