"""The handler of scoring cells.

Only the candidate's own success or failure becomes a cell's result. A broken scorer or an
infrastructure failure is an error of the attempt, which is retried and never scored.
"""

import contextlib
import math
import tempfile
from itertools import islice
from pathlib import Path

from explore_cluster.base.errors import ExploreClusterError, encodable
from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.fleet.protocol.handlers import (
    ARTIFACTS,
    KEPT_FILE_NAME,
    Attempt,
    HandlerContext,
    trace_of,
)
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.search.excerpts import excerpt, has_error
from explore_cluster.kinds.search.scoring.cells import (
    SCORER_ROLE,
    Cell,
    CellResult,
    Failure,
    ScorerSettings,
)
from explore_cluster.models.client import Models
from explore_cluster.models.metering import tables_of
from explore_cluster.models.transcript import TRANSCRIPT
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.spend.reservations import Account
from explore_workers.kernel.output import MAX_CHARACTERS, shorten
from explore_workers.scorer import inside, openevolve
from explore_workers.scorer.candidate import Candidate
from explore_workers.scorer.python_scorer import PythonScorer, WatchedModel, WatchedModels
from explore_workers.scorer.score import Score, ScorerBroken
from explore_workers.scorer.scoring_sandbox import CandidateFailed, ScoringSandbox

_MAX_METRICS, _MAX_NAME = 1000, 200


class ScorerHandler:
    def __init__(self, context: HandlerContext) -> None:
        self._settings = ScorerSettings.model_validate_json(context.program.settings)
        self._python_scorer = (
            PythonScorer(context.plugin(SCORER_ROLE)) if self._settings.kind == "python" else None
        )
        self._tables = tables_of(context.program)

    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        cell = Cell.model_validate_json(attempt.payload)
        models = Models(self._tables, attempt, Account(track=cell.track), "judge", in_unit=True)
        try:
            body = self._score(cell, attempt, models).model_dump_json(exclude_defaults=True)
            outcome = AttemptOutcome(status="ok")
        except (ScorerBroken, ExploreClusterError, OSError) as error:
            body, note = "", encodable(str(error))[:1000]
            outcome = AttemptOutcome(status="error", retry=True, note=note, trace=_trace(error))
        if models.exhausted:  # Even if the scorer caught the error: its judging was cut short.
            return AttemptOutcome(status="error", note=SPEND_EXHAUSTED), b""
        return outcome, body.encode()

    def _score(self, cell: Cell, attempt: Attempt, models: Models) -> CellResult:
        tree = {path: attempt.file(digest) for path, digest in cell.tree.items()}
        files = {f"{inside.TREE}/{path}": source for path, source in tree.items()}
        for path, digest in self._settings.files.items():
            files[f"{inside.EVALUATOR}/{path}"] = attempt.file(digest)
        executable = [f"{inside.TREE}/{path}" for path in cell.executable]
        executable += [f"{inside.EVALUATOR}/{path}" for path in self._settings.executable]
        options, gateway = self._settings.options, None
        if options.gateway:
            model = models[options.gateway]
            gateway = model.gateway(options.max_calls_per_cell, options.max_cost_usd_per_cell)
        sandbox = ScoringSandbox(options, files, executable, cell.seed, gateway)
        with gateway or contextlib.nullcontext(), contextlib.closing(sandbox):
            try:
                result = _result(self._run_scorer(cell, tree, sandbox, models), attempt)
            except CandidateFailed as failed:
                result = CellResult(failure=failed.failure())
        if sandbox.outage:
            raise sandbox.outage
        if gateway:
            if gateway.limit:  # Even if the scorer caught the failure.
                result.reward, result.failure = None, Failure(kind="limit", message=gateway.limit)
            result.metrics |= gateway.metrics()
            if calls := gateway.transcript.encoded():
                result.transcript = _keep(TRANSCRIPT, calls, attempt)
        result.stdout, result.seconds = sandbox.stdout, sandbox.seconds
        result.feedback = sandbox.anonymous(result.feedback)
        result.artifacts = {
            name: sandbox.anonymous(text) for name, text in result.artifacts.items()
        }
        result.unsandboxed = sandboxing.is_turned_off()
        return result

    def _run_scorer(
        self, cell: Cell, tree: dict[str, Path], sandbox: ScoringSandbox, models: Models
    ) -> Score:
        if self._python_scorer is None:
            return openevolve.evaluate(self._settings, cell, sandbox)
        return self._python_scorer(
            candidate=Candidate(tree, cell.program, sandbox),
            task=cell.task,
            attempt=cell.attempt,
            seed=cell.seed,
            options=cell.options,
            models=WatchedModels({name: WatchedModel(models[name], sandbox) for name in models}),
        )


def _result(score: Score, attempt: Attempt) -> CellResult:
    """Make a cell's result of a score, within the limits on its size.

    An artifact that is binary or long is kept as a file in the run directory.
    """
    if math.isfinite(score.reward):
        result = CellResult(reward=score.reward)
    else:
        message = f"the score is {score.reward}"
        result = CellResult(failure=Failure(kind="not_finite", message=message))
    finite = ((_name(n), value) for n, value in score.metrics.items() if math.isfinite(value))
    result.metrics = dict(islice(finite, _MAX_METRICS))
    result.feedback = _cut(encodable(score.feedback))
    for name, content in islice(score.artifacts.items(), inside.MAX_ARTIFACTS):
        text = _as_text(content)
        if text is not None:
            result.artifacts[_name(name)] = _cut(text)
        if text is None or len(text) > MAX_CHARACTERS:
            result.files[_name(name)] = _keep(name, content, attempt)
    return result


def _cut(text: str) -> str:
    is_long_error = len(text) > MAX_CHARACTERS and has_error(text)
    return excerpt(text, MAX_CHARACTERS) if is_long_error else shorten(text)


def _name(name: str) -> str:
    return encodable(name)[:_MAX_NAME]


def _as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _keep(name: str, content: bytes, attempt: Attempt) -> str:
    suffix = Path(name).suffix if KEPT_FILE_NAME.fullmatch("0" * 64 + Path(name).suffix) else ""
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:
        file.write(content)
        file.flush()
        return f"{ARTIFACTS}/{attempt.keep_file(Path(file.name))}"


def _trace(error: Exception) -> str:
    cause = error.__cause__
    return (cause.trace if isinstance(cause, CandidateFailed) else None) or trace_of(cause or error)
