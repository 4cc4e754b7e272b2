"""A search with no fleet and no disk: the product's selection and pruning, on made-up scores."""

import random
from statistics import fmean

from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.likeness import tokens_changed
from explore_cluster.kinds.search.population import Member, candidate_id
from explore_cluster.kinds.search.proposers.edits import apply_reply
from explore_cluster.kinds.search.pruning import LEADERS, Race
from explore_cluster.kinds.search.scoring.scores import Position
from explore_cluster.kinds.search.selection import Selector
from explore_cluster.kinds.search.trees import Tree
from tests.support import landscapes


def experiment_of(proposer=(), **fields):
    usual = {"source": "s", "iterations": 1, "scorer": {"kind": "python", "evaluator": "a:b"}}
    return SearchExperiment.model_validate(usual | {"proposer": dict(proposer)} | fields)


def member(iteration, score, parent=0, **fields):
    usual = {"kind": "scored", "reason": None, "summary": "", "tree_sha256": str(iteration)}
    usual |= {"source_bytes": 1, "reused_from": None, "task_scores": {"task": score}}
    return Member(
        iteration=iteration,
        candidate_id=candidate_id(iteration),
        score=score,
        parent_id=candidate_id(parent) if iteration else None,
        **usual | {"metrics": {}, "feedback": ""} | fields,
    )


def evolve(experiment, problem, ask=None):
    """The members of a search of a landscape. `ask` takes the parent's text, and gives a reply."""
    chance = random.Random(f"{problem} {experiment.seed}")
    ask = ask or (lambda program: landscapes.edit(program, chance))
    selector, members, trees, first_with = Selector(experiment), [], [], {}

    def add(tree, parent):
        metrics = landscapes.measure(problem, tree.text("main.py"))
        trees.append(tree)
        about = {"reused_from": first_with.get(tree.sha256), "source_bytes": tree.size}
        about |= {"metrics": metrics, "tokens_changed": tokens_changed(trees[0], tree)}
        members.append(member(len(members), metrics["combined_score"], parent, **about))
        first_with.setdefault(tree.sha256, members[-1].candidate_id)

    add(Tree({"main.py": landscapes.SEED_PROGRAM.encode()}), 0)
    for iteration in range(1, experiment.iterations + 1):
        parent = selector.choose(iteration, members).parent.iteration
        add(apply_reply(ask(trees[parent].text("main.py")), trees[parent], ["main.py"]), parent)
    return members


def race(rewards, seed):
    """Score each candidate's list of rewards in rounds. Returns the scores that each one got."""
    positions = [Position("train", "default", str(task), 0) for task in range(len(rewards[0]))]
    scored, leaders = [], []
    for iteration, own in enumerate(rewards):
        rounds, scores = Race(positions, leaders, hash((seed, iteration))), {}
        while wanted := rounds.next_round(scores):
            scores |= {position: own[int(position.task)] for position in wanted}
        scored.append(scores)
        if len(scores) == len(positions):
            leaders = sorted([*leaders, scores], key=lambda each: -fmean(each.values()))[:LEADERS]
    return scored
