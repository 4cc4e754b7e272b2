"""`compare` for searches: those that differ only in `seed` are replicates of one setting."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, JsonValue
from rich.console import RenderableType

from explore_cluster.base.text import count, number, precise, shortened
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.index import CONTENTS
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.kinds.search.resume_policy import BY_CONTENT, RULES
from explore_cluster.reports.comparison import (
    FEWEST_REPLICATES,
    Estimate,
    Pair,
    clear_winner,
    judge_pairs,
)
from explore_cluster.reports.results import ComparedRuns
from explore_cluster.reports.terminal import line, table
from explore_cluster.runs.resume_policy import EXECUTION_FIELDS
from explore_cluster.runs.storage.manifest import Manifest

_NO_SETTING = (*BY_CONTENT, *EXECUTION_FIELDS, "seed", "name", "max_new_iterations", "spend")
_LONGEST_VALUE = 40


class ComparedRun(NamedTuple):
    manifest: Manifest
    experiment: SearchExperiment
    result: SearchResult

    @property
    def score(self) -> float | None:
        """Of the tree that it leaves its user with, on cells that did not choose that tree."""
        result = self.result
        kept = result.final if result.champion_candidate_id else result.seed_final
        return kept.mean_score if kept else None


class Setting(BaseModel):
    name: str
    """The options in which it differs from the others."""
    runs: list[Path]
    score: Estimate | None
    """Of the champions in the final stage. A search that has none counts with its seed."""
    cells: float
    cost_usd: float | None
    """Means for a search. The cost is None if a call had no price."""


class ComparedSearches(ComparedRuns):
    winner: str | None
    settings: list[Setting]
    pairs: list[Pair]

    def _parts(self) -> Iterator[RenderableType]:
        columns = ["setting", ">searches", ">score", ">95% interval", ">cells", ">cost, $"]
        yield table(columns, map(_row, self.settings))
        yield line(f"\n{self.verdict}", "bold")


def compare_searches(runs: Sequence[ComparedRun]) -> ComparedSearches:
    groups = _by_setting(runs)
    scores = {
        name: [run.score for run in group if run.score is not None]
        for name, group in groups.items()
    }
    pairs = judge_pairs(scores)
    objection = next(_objections(runs, groups), None)
    winner = None if objection else clear_winner([*groups], pairs)
    verdict = "Cannot tell: no setting beats every other beyond chance. More seeds would help."
    if winner:
        p_value = max(pair.p_holm for pair in pairs if winner in (pair.first, pair.second))
        verdict = f"The best setting is {winner} (p = {p_value:.2g})."
    return ComparedSearches(
        runs=[run.result.run_dir for run in runs],
        verdict=f"No winner: {objection}." if objection else verdict,
        winner=winner,
        settings=[_setting(name, group, scores[name]) for name, group in groups.items()],
        pairs=pairs,
    )


def _setting(name: str, group: Sequence[ComparedRun], scores: list[float]) -> Setting:
    spends = [run.result.spend for run in group]
    priced = not any(each.unpriced_calls for each in spends)
    return Setting(
        name=name,
        runs=[run.result.run_dir for run in group],
        score=Estimate.of(scores, 0) if scores else None,
        cells=fmean(each.scoring_cells for each in spends),
        cost_usd=fmean(each.cost_usd for each in spends) if priced else None,
    )


def _row(setting: Setting) -> list[str]:
    score, cost = setting.score, setting.cost_usd
    return [
        setting.name,
        str(len(setting.runs)),
        precise(score.iqm if score else None),
        f"{precise(score.low)} to {precise(score.high)}" if score and score.low is not None else "",
        number(setting.cells),
        "unknown" if cost is None else number(cost),
    ]


def _by_setting(runs: Sequence[ComparedRun]) -> dict[str, list[ComparedRun]]:
    options = [dict(_options(run.experiment.model_dump(mode="json"))) for run in runs]
    names = sorted({name for own in options for name in own})
    differing = [name for name in names if len({own.get(name) for own in options}) > 1]
    groups = defaultdict(list)
    for run, own in zip(runs, options, strict=True):
        groups[tuple((name, own[name]) for name in differing if name in own)].append(run)
    named: dict[str, list[ComparedRun]] = {}
    for place, (values, group) in enumerate(groups.items(), 1):
        name = ", ".join(f"{key} = {shortened(value, _LONGEST_VALUE)}" for key, value in values)
        name = name or ("the rest" if differing else "all")
        named[f"{name} ({place})" if name in named else name] = group
    return named


def _options(fields: dict[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if (dotted := prefix + name) in _NO_SETTING:
            continue
        if isinstance(value, dict):
            yield from _options(value, f"{dotted}.")
        else:
            yield dotted, json.dumps(value, ensure_ascii=False)


def _objections(runs: Sequence[ComparedRun], groups: dict[str, list[ComparedRun]]) -> Iterator[str]:
    first = _yardstick(runs[0])
    for run in runs:
        where = run.result.run_dir
        for name, value in _yardstick(run).items():
            if value != first.get(name):
                yield f"{runs[0].result.run_dir} and {where} differ in their {name}"
        if not run.result.completed:
            yield f"{where} has not finished; resume it"
        if run.score is None:
            yield f"{where} has no champion, and no final score for its seed"
    if len(groups) == 1:
        yield "the searches have the same settings, so the table shows only their spread"
    for name, group in groups.items():
        if len({run.experiment.seed for run in group}) < len(group):
            yield f"two searches with {name} have the same seed; give each its own"
        if len(group) < FEWEST_REPLICATES:
            yield f"{name} has {count(len(group), 'seed')}, and a verdict needs {FEWEST_REPLICATES}"


def _yardstick(run: ComparedRun) -> dict[str, object]:
    """What must be the same for two searches' scores to be comparable."""
    contents, experiment = run.manifest.experiment[CONTENTS], run.experiment
    assert isinstance(contents, dict)
    return {name: value for name, value in contents.items() if name != RULES} | {
        "[scorer]": experiment.scorer.model_dump(exclude={"evaluator", "preload"}),
        "profiles": experiment.profiles,
        "scorer's models": {
            name: each.model_dump(include={"model", "replies", "temperature", "reasoning_effort"})
            for name, each in experiment.scorer_models.items()
        },
    }
