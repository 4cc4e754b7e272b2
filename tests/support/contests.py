"""A search's finalists and verdict with no fleet: the product's own rules, on made-up rewards."""

from functools import cache

from explore_cluster.kinds.search import finalists
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.population import Member, Proposal
from explore_cluster.kinds.search.scoring.grid import Grid
from explore_cluster.kinds.search.scoring.scores import ScoredCell, ScoreReport
from explore_cluster.kinds.search.scoring.tasks import read_suite

CRASH = {"kind": "crash", "message": ""}


def splits(**sizes):
    return {split: [f"{split}-{n}" for n in range(size)] for split, size in sizes.items()}


def searched(reward, candidates=3, sizes=None, scorer=(), **fields):
    """Arguments for `decide`. `reward(iteration, stage, position)` is None for a crash."""
    scorer = {"kind": "python", "evaluator": "a:b"} | dict(scorer)
    experiment = SearchExperiment.model_validate({"source": "s", "scorer": scorer} | fields)
    grid = Grid(experiment, read_suite(experiment, None), None)

    def cell(position, value):
        return ScoredCell(
            position=position,
            reward=value,
            failure=CRASH if value is None else None,
            score=value,
            passed=value is not None and experiment.scorer.passes(value),
            node="n",
        )

    @cache
    def report(stage, iteration):
        cells = [cell(each, reward(iteration, stage, each)) for each in grid.positions(stage)]
        return ScoreReport(candidate_id="", tree_sha256="", stage=stage, cells=cells)

    members = [
        Member.of(
            Proposal(iteration=n, proposer="", source_bytes=sizes[n] if sizes else 1),
            report("search", n),
        )
        for n in range(candidates + 1)
    ]
    return experiment, members, report


def judged(*arguments, **fields):
    """The verdict, from only those reports that the contest asked for."""
    experiment, members, report = searched(*arguments, **fields)
    scored = {("search", each.iteration) for each in members}
    while True:
        verdict, owed = finalists.decide(
            experiment, members, lambda *step: report(*step) if step in scored else None
        )
        if not owed:
            return verdict
        scored.update(owed)
