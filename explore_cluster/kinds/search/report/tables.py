"""What the terminal and the report both say of a search: its tables, as text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from explore_cluster.base.text import count, number, precise, shortened
from explore_cluster.kinds.search.experiment import DEFAULT_PROFILE
from explore_cluster.kinds.search.finalists import Standing
from explore_cluster.kinds.search.gates import GateResult
from explore_cluster.kinds.search.population import Outcome
from explore_cluster.kinds.search.report.result import SearchResult

PASSED, FAILED = "passed", "FAILED"
_LONGEST_REASON = 200


@dataclass(frozen=True)
class TextTable:
    """A table of text. A column whose name starts with > holds numbers, and is aligned right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def tally(result: SearchResult) -> str:
    proposed = result.outcomes[1:]
    invalid = sum(each.kind == "invalid" for each in proposed)
    failed = sum(each.has_failed for each in proposed) - invalid
    reused = sum(each.reused_from is not None for each in proposed)
    stop = "; stopped by patience" if result.stop_reason == "patience" else ""
    parts = f"{invalid:,} invalid, {failed:,} failed, {reused:,} seen before"
    if pruned := sum(each.pruned for each in proposed):
        parts += f", {pruned:,} pruned"
    return f"{count(len(proposed), 'iteration')}: {parts}{stop}."


def outcomes(listed: Sequence[Outcome]) -> TextTable:
    rows = [[o.candidate_id, precise(o.score), o.parent_id or "", o.summary] for o in listed]
    return TextTable(["candidate", ">score", "parent", "change"], rows)


def earnings(result: SearchResult) -> TextTable:
    """It is empty unless there were several models."""
    rows = [
        [
            each.model,
            *(f"{n:,}" for n in (each.proposals, each.failed, each.improved, each.new_bests)),
            f"{each.gain:.4g}",
            "unknown" if each.cost_usd is None else number(each.cost_usd),
            f"{each.gain / each.cost_usd:.4g}" if each.cost_usd else "–",
        ]
        for each in result.earnings
    ]
    counts = [">proposals", ">failed", ">beat parent", ">new bests"]
    columns = ["model", *counts, ">gain", ">cost, $", ">gain per $"]
    return TextTable(columns, rows if len(rows) > 1 else [])


def against_the_seed(result: SearchResult) -> TextTable:
    """The best finalist other than the seed beside the seed, at each stage, the last stage
    first."""
    rival = next((each for each in result.ranking if each.iteration), None)
    if rival is None:
        return TextTable([], [])
    stages = [
        ("final", result.final, result.seed_final, "no"),
        ("ranking", rival, result.seed_validation, "yes"),
    ]
    rows = [
        [stage, own.split, chose, precise(own.mean_score), precise(seed.mean_score)]
        for stage, own, seed, chose in stages
        if own and own.iteration and seed
    ]
    in_search = (precise(rival.search_score), precise(result.outcomes[0].score))
    rows.append(["search", "train", "yes", *in_search])
    return TextTable(["stage", "split", "used to choose", f">{rival.candidate_id}", ">seed"], rows)


def ranking(result: SearchResult) -> TextTable:
    ranked = result.ranking
    lows = [name for name in ranked[0].minimized if name != "source_bytes"]
    gated = any(each.gates or each.failure for each in ranked)
    rows = [
        [
            str(place),
            each.candidate_id,
            precise(each.search_score),
            precise(each.score),
            *(precise(each.minimized[name]) for name in lows),
            f"{each.source_bytes:,}",
            *([PASSED if each.passed else FAILED] if gated else []),
            each.summary,
        ]
        for place, each in enumerate(ranked, 1)
    ]
    again = ">again" if ranked[0].split == "train" else ">validation"
    figures = [">search", again, *(f">{name}" for name in lows), ">bytes"]
    return TextTable(
        [">rank", "candidate", *figures, *(["gates"] if gated else []), "change"], rows
    )


def gates(result: SearchResult) -> TextTable:
    rows = [
        [
            standing.candidate_id,
            rule(gate),
            gate.split if gate.profile == DEFAULT_PROFILE else f"{gate.split}, {gate.profile}",
            precise(gate.value),
            _interval(gate),
            PASSED if gate.passed else f"{FAILED}{f': {gate.problem}' if gate.problem else ''}",
        ]
        for standing in _judged(result)
        for gate in standing.gates
    ]
    return TextTable(["candidate", "gate", "on", ">value", "interval", "result"], rows)


def pass_rates(standings: Sequence[Standing | None]) -> TextTable:
    """By task, hardest first. It is empty where no cell passed, as passing then means nothing."""
    shown = list({each.iteration: each for each in standings if each}.values())
    rates = {task: [s.pass_rates[task] for s in shown] for s in shown[:1] for task in s.pass_rates}
    tasks = (
        sorted(rates, key=lambda task: sum(rates[task])) if any(map(any, rates.values())) else []
    )
    names = (f">{each.candidate_id if each.iteration else 'seed'}" for each in shown)
    rows = [[task, *(f"{rate:.0%}" for rate in rates[task])] for task in tasks]
    return TextTable([f"{shown[0].split} task" if shown else "task", *names], rows)


def pass_rate_sheets(result: SearchResult) -> list[TextTable]:
    sheets = [pass_rates([*result.ranking, result.seed_validation])]
    if result.final and result.final.split == "test":
        sheets.append(pass_rates([result.final, result.seed_final]))
    return [sheet for sheet in sheets if sheet.rows]


def failures(result: SearchResult) -> TextTable:
    """Grouped where their reasons differ only in numbers, commonest first."""
    found = [
        (o.candidate_id, o.kind.replace("scored", "failed"), o.reason)
        for o in result.outcomes
        if o.has_failed
    ]
    found += [(each.candidate_id, "failed again", each.failure) for each in _judged(result)]
    groups = defaultdict(list)
    for name, how, reason in found:
        if reason:
            groups[how, re.sub(r"\d+", "0", reason)].append((name, reason))
    rows = [
        [f"{len(group):,}", how, group[0][0], shortened(group[0][1], _LONGEST_REASON)]
        for (how, _), group in sorted(groups.items(), key=lambda each: -len(each[1]))
    ]
    return TextTable([">times", "how", "first", "reason"], rows)


def rule(gate: GateResult) -> str:
    if gate.max is None:
        return f"{gate.metric} ≥ {precise(gate.min)}"
    lower = "" if gate.min is None else f"{precise(gate.min)} ≤ "
    return f"{lower}{gate.metric} ≤ {precise(gate.max)}"


def _interval(gate: GateResult) -> str:
    if gate.interval is None or gate.level is None:
        return ""
    low, high = gate.interval
    return f"{low:.4g} to {high:.4g} ({gate.level * 100:g}% {gate.confidence}, n = {gate.samples})"


def _judged(result: SearchResult) -> list[Standing]:
    return [*result.ranking, *([result.final] if result.final else [])]
