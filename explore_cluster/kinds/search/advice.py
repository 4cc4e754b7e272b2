"""Warnings given early in a search, before much is spent: idle slots, options that can have no
effect, and a failing seed."""

import math
import re
from collections.abc import Iterator

from explore_cluster.base.inputs import suggest
from explore_cluster.base.text import count, precise, shortened
from explore_cluster.kinds.search.archive import feature_of
from explore_cluster.kinds.search.experiment import MAX_IN_FLIGHT, SearchExperiment
from explore_cluster.kinds.search.population import Member
from explore_cluster.kinds.search.pruning import FIRST_ROUND
from explore_cluster.kinds.search.scoring.scores import ScoreReport

_LONGEST_ERROR = 200
_OF_THE_ARCHIVE = {"islands", "features", "migration_interval", "migration_rate"}
_MISSING = re.compile(
    r"FileNotFoundError|No such file|not found|does not exist|exit status 127"
    r"|No module named|Cannot find module|Permission denied"
)
_OF_USERS_CODE = re.compile(r"\w(Error|Exception): ")
_NOT_SENT = (
    "If a file or module of yours did not reach the node, add it to code.include, and open it by a "
    "relative path"
)


def with_remedy(error: str) -> str:
    """Add a hint about `code.include` to an evaluator's error, if a missing file may be the
    cause."""
    if _OF_USERS_CODE.search(error) and _MISSING.search(error) and "code.include" not in error:
        return f"{error.rstrip('.')}. {_NOT_SENT}"
    return error


def on_slots(experiment: SearchExperiment, seed: ScoreReport, slots: int) -> Iterator[str]:
    cells, in_flight = len(seed.cells), experiment.iterations_in_flight
    idle = slots - cells * in_flight
    if idle > 0 and in_flight < min(MAX_IN_FLIGHT, experiment.last_iteration):
        enough = min(MAX_IN_FLIGHT, math.ceil(slots / cells))
        yield (
            f"At most {count(cells * in_flight, 'cell')} can run at once, which leaves "
            f"{count(idle, 'scorer slot')} idle. In a new run, iterations_in_flight = {enough} "
            "would fill them."
        )


def on_options(experiment: SearchExperiment, seed: Member) -> Iterator[str]:
    if experiment.prune and len(seed.task_scores) * experiment.attempts <= FIRST_ROUND:
        yield f"prune has no effect, as it needs more than {FIRST_ROUND} tasks × attempts."
    if (options := experiment.proposer) is None:
        return
    if options.parents != "diverse":
        if given := sorted(options.model_fields_set & _OF_THE_ARCHIVE):
            yield f'proposer.{given[0]} has no effect without parents = "diverse".'
        return
    for name in options.features if seed.score is not None else ():
        if feature_of(seed, name) is None:
            hint = suggest(name, [*seed.metrics, "source_bytes"])
            yield f"proposer.features: the seed reports no metric {name}; {hint}"


def on_seed(seed: ScoreReport) -> Iterator[str]:
    """Warn if the seed failed or reported an error.

    OpenEvolve's evaluators often catch a missing package or compiler, and merely score it as 0.
    """
    for cell in seed.cells:
        said = (line for line in cell.feedback.splitlines() if line.startswith("error: "))
        caught = next(said, "").removeprefix("error: ") or cell.artifacts.get("error")
        caught = caught or cell.artifacts.get("error_message")
        texts = (*cell.feedback.splitlines(), *cell.artifacts.values())
        caught = caught or next(filter(_MISSING.search, texts if not cell.score else ()), None)
        if error := cell.failure.message if cell.failure else caught:
            remedy = f" {_NOT_SENT}." if not cell.failure and _MISSING.search(error) else ""
            result = "failed" if cell.failure else f"scored {precise(cell.score)} with an error"
            yield (
                f"The seed {result} on node {cell.node}: {shortened(error, _LONGEST_ERROR)}. "
                f"If the node lacks something, every candidate will fare alike.{remedy}"
            )
            return
