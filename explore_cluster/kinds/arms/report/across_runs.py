"""`compare` for runs of arms: each arm of each run is a contender."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType

from explore_cluster.base.text import count
from explore_cluster.kinds.arms.experiment import Arm, ArmsExperiment
from explore_cluster.kinds.arms.inheritance import STARTED_FROM
from explore_cluster.kinds.arms.report.comparison import Comparison, compare
from explore_cluster.kinds.arms.report.findings import FindingSummary, findings_table
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.kinds.arms.report.result import ArmsResult, measure_columns
from explore_cluster.reports.results import ComparedRuns
from explore_cluster.reports.terminal import line, table
from explore_cluster.runs.storage.manifest import Manifest

_MOST_ROWS = 20


class ComparedRun(NamedTuple):
    manifest: Manifest
    experiment: ArmsExperiment
    result: ArmsResult
    findings: list[FindingSummary]


class ComparedArms(ComparedRuns):
    winner: str | None
    comparison: Comparison
    """Its arms are named `RUN:ARM`."""
    by_arm: dict[str, Comparison]
    """If the runs have several arms: each that they all have, against itself in the others."""
    new_findings: list[FindingSummary]
    """Those of the last run that no earlier one had."""
    gone_findings: list[FindingSummary]
    """Those of an earlier run that the last does not have."""

    def _parts(self) -> Iterator[RenderableType]:
        columns = measure_columns(self.comparison)
        yield table(
            ["arm", *(f">{name}" for name in columns), ">replicates", ">errors"],
            (
                [
                    arm.arm_key,
                    *(shown(arm) for shown in columns.values()),
                    *(f"{n:,}" for n in (arm.replicates, arm.error_count)),
                ]
                for arm in self.comparison.arms
            ),
        )
        yield line(f"\n{self.verdict}", "bold")
        yield from (line(f"Arm {key} alone: {each.verdict}") for key, each in self.by_arm.items())
        for state, findings in [("New in", self.new_findings), ("Gone from", self.gone_findings)]:
            yield line(f"\n{state} {self.runs[-1].name}: {count(len(findings), 'finding')}", "bold")
            if findings:
                yield findings_table(findings[:_MOST_ROWS])
            if (more := len(findings) - _MOST_ROWS) > 0:
                yield line(f"and {more:,} more; --json has them all", "dim")
        if self.gone_findings:
            yield line(
                "A finding may be gone by chance; `rerun` tells whether it is mended.", "dim"
            )


def compare_arms(runs: Sequence[ComparedRun]) -> ComparedArms:
    every = {key for run in runs for key in run.experiment.arms}
    shared = [k for k in runs[0].experiment.arms if all(k in run.experiment.arms for run in runs)]
    comparison = _comparison(runs, every)
    earlier = {f.signature(): f for run in runs[:-1] for f in run.findings}
    latest = {f.signature(): f for f in runs[-1].findings}
    return ComparedArms(
        runs=[run.result.run_dir for run in runs],
        verdict=comparison.verdict,
        winner=comparison.winner,
        comparison=comparison,
        by_arm={key: _comparison(runs, [key]) for key in shared if len(every) > 1},
        new_findings=[f for key, f in latest.items() if key not in earlier],
        gone_findings=[f for key, f in earlier.items() if key not in latest],
    )


def _comparison(runs: Sequence[ComparedRun], keys: Collection[str]) -> Comparison:
    root = os.path.commonpath([run.result.run_dir for run in runs])
    arms, results = dict[str, Arm](), list[ArmResult]()
    for run in runs:
        name = os.path.relpath(run.result.run_dir, root)
        arms |= {f"{name}:{key}": arm for key, arm in run.experiment.arms.items() if key in keys}
        results += (
            each.model_copy(update={"arm_key": f"{name}:{each.arm_key}"})
            for each in run.result.arms
            if each.arm_key in keys
        )
    merged = {"arms": arms, "replicates": min(run.experiment.replicates for run in runs)}
    objection = None
    if any(run.experiment.objective != runs[0].experiment.objective for run in runs):
        objection = "No winner: the runs have different objectives."
        merged |= {"objective": None, "winner_by": "endpoint"}
    elif len({run.experiment.winner_by for run in runs}) > 1:
        objection = "No winner: the runs differ in winner_by."
    elif len({str(run.manifest.traits.get(STARTED_FROM)) for run in runs}) > 1:
        objection = "No winner: the runs did not start level, as --from gave one what another saw."
    comparison = compare(
        runs[0].experiment.model_copy(update=merged),
        results,
        finished=all(run.manifest.status == "passed" for run in runs),
        objection=objection,
    )
    if any(run.manifest.extension_caveat() for run in runs):
        comparison.verdict += (
            " A run was extended after it had passed, which makes a false winner likelier."
        )
    return comparison
