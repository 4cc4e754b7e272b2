"""The scorer that runs an OpenEvolve evaluator.

The evaluator runs in the sandbox. This module, in the runner, decides whether a candidate goes on
to the next stage of the cascade.
"""

from collections.abc import Collection, Mapping

from pydantic import JsonValue

from explore_cluster.kinds.search.scoring.cells import Cell, ScorerSettings
from explore_workers.scorer.score import Score, ScorerBroken, numbers_in
from explore_workers.scorer.scoring_sandbox import CandidateFailed, ScoringSandbox

_STAGES = ("evaluate_stage1", "evaluate_stage2", "evaluate_stage3")
_FITNESS = "combined_score"


def evaluate(settings: ScorerSettings, cell: Cell, sandbox: ScoringSandbox) -> Score:
    program = cell.program or (next(iter(cell.tree)) if len(cell.tree) == 1 else None)
    if program not in cell.tree:
        raise ScorerBroken("the tree's main file is not known; name it as the scorer's program")
    thresholds = settings.options.cascade_thresholds
    metrics: dict[str, JsonValue] = {}
    artifacts: dict[str, bytes] = {}
    for number, function in enumerate(_functions(settings, sandbox)):
        if number > len(thresholds) or (number and not fitness(metrics) >= thresholds[number - 1]):
            break
        if settings.options.timeout_per_stage:
            sandbox.restart_clock()
        try:
            returned = sandbox.request("evaluate", function, program, settings.converts_numbers)
        except CandidateFailed as failed:
            # The evaluator and the candidate share a process, so either may have raised.
            failed.kind = "evaluator" if failed.kind == "exception" else failed.kind
            raise
        if not isinstance(returned.value, dict):
            raise CandidateFailed("evaluator", f"{function} returned no metrics")
        metrics |= returned.value
        artifacts |= returned.artifacts
    words = [f"{name}: {value}" for name, value in metrics.items() if isinstance(value, str)]
    reward = fitness(metrics, settings.options.feature_dimensions)
    return Score(reward, numbers_in(metrics), "\n".join(words), artifacts)


def fitness(metrics: Mapping[str, JsonValue], features: Collection[str] = ()) -> float:
    """`combined_score`, else the mean of the numeric metrics that are not booleans or `features`.

    As in OpenEvolve, features count if nothing else does, and towards a stage's threshold.
    """
    numbers = numbers_in(metrics)
    if _FITNESS in numbers:
        return numbers[_FITNESS]
    if _FITNESS in metrics:
        raise CandidateFailed("evaluator", f"{_FITNESS} is {metrics[_FITNESS]!r:.60}, not a number")
    names = [name for name in numbers if not isinstance(metrics[name], bool)]
    scores = [numbers[name] for name in [n for n in names if n not in features] or names]
    if not scores:
        raise CandidateFailed("evaluator", f"the evaluator reported no number: {metrics!r:.400}")
    return sum(scores) / len(scores)


def _functions(settings: ScorerSettings, sandbox: ScoringSandbox) -> list[str]:
    """Import the evaluator, and return the functions to run in order."""
    try:
        defined = sandbox.request("import_evaluator", settings.evaluator).value
    except CandidateFailed as failed:
        raise ScorerBroken(f"{settings.evaluator} cannot be imported: {failed}") from failed
    assert isinstance(defined, list)
    stages: list[str] = []
    for stage in _STAGES if settings.options.cascade else ():
        if stage not in defined:
            break
        stages.append(stage)
    if not stages and "evaluate" not in defined:
        raise ScorerBroken(f"{settings.evaluator} has no function evaluate(program_path); add it")
    return stages or ["evaluate"]
