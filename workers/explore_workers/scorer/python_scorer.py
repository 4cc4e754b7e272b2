"""The `python` scorer: the user's function runs in the runner, outside the sandbox."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from explore_cluster.base.errors import describe
from explore_cluster.base.inputs import suggest
from explore_cluster.base.methods import Method
from explore_cluster.base.plain import kind_of
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.models.client import Model
from explore_cluster.models.errors import ContextOverflow, ModelError
from explore_cluster.models.reply import Reply
from explore_workers.scorer.inside import add_error_lines
from explore_workers.scorer.score import (
    Score,
    ScorerBroken,
    as_bytes,
    as_number,
    as_text,
    numbers_in,
)
from explore_workers.scorer.scoring_sandbox import CandidateFailed, ScoringSandbox

KEYWORDS = ("candidate", "task", "attempt", "seed", "options", "models")
_FIELDS = ("reward", "metrics", "feedback", "artifacts")


class WatchedModel:
    """A model that records its outages, so that one is never scored even if the scorer hides it."""

    def __init__(self, model: Model, sandbox: ScoringSandbox) -> None:
        self._model, self._sandbox = model, sandbox

    def complete(self, *arguments: Any, **keywords: Any) -> Reply:
        try:
            return self._model.complete(*arguments, **keywords)
        except ContextOverflow:  # The candidate's output may be the cause, so this is no outage.
            raise
        except ModelError as error:
            self._sandbox.outage = error
            raise


class WatchedModels(dict[str, WatchedModel]):
    def __missing__(self, name: str) -> WatchedModel:
        raise ScorerBroken(f"the experiment has no [models.{name}]; {suggest(str(name), self)}")


class PythonScorer:
    """Calls the user's scoring function, and decides whether an error is the candidate's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise ScorerBroken("the scorer is async; make it a function that calls asyncio.run")
        self._data = data_keyword()
        try:
            self._method = Method(function)
            self._method.check(0, [*KEYWORDS, *self._data])
        except TypeError as error:
            offered = f"the keywords on offer are {', '.join(KEYWORDS)}, and with [data], data"
            raise ScorerBroken(f"the scorer cannot be called: {error}; {offered}") from None

    def __call__(self, **context: object) -> Score:
        try:
            return _read(self._method(**context, **self._data))
        except (CandidateFailed, ScorerBroken):
            raise
        except (Exception, SystemExit) as error:
            # A module that this node lacks, or its full disk, says nothing about the candidate.
            if getattr(error, "retryable_infra_error", isinstance(error, ImportError | OSError)):
                raise ScorerBroken(f"the scorer raised {describe(error)}") from error
            add_error_lines(error)
            raise CandidateFailed("evaluator", describe(error), trace_of(error)) from None


def _read(returned: Any) -> Score:
    fields = returned if isinstance(returned, Mapping) else {"reward": returned}
    if unknown := [str(name) for name in fields if name not in _FIELDS]:
        raise TypeError(f'the scorer returned "{unknown[0]}"; {suggest(unknown[0], _FIELDS)}')
    reward = as_number(fields.get("reward"))
    if reward is None:
        raise TypeError(f"the reward is {kind_of(fields.get('reward'))}; return a number")
    given, artifacts = (_table(fields, name) for name in ("metrics", "artifacts"))
    metrics, feedback = numbers_in(given), fields.get("feedback")
    words = [as_text(feedback)] if hasattr(feedback, "tolist") or feedback else []
    words += [
        f"{name}: {as_text(value)}"
        for name, value in given.items()
        if name not in metrics and value is not None
    ]
    contents = {name: as_bytes(each) for name, each in artifacts.items()}
    return Score(reward, metrics, "\n".join(words), contents)


def _table(fields: Mapping[str, Any], name: str) -> dict[str, object]:
    """A field of the scorer's result as a dict. Any other value becomes `{name: value}`."""
    given: Any = fields.get(name)
    if hasattr(given, "items"):  # A pandas Series has that too.
        return {str(key): value for key, value in given.items()}
    return {name: given} if hasattr(given, "tolist") or given else {}
