"""A policy as the loop calls it, whether it is a plug-in or in a server."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explore_cluster.base.errors import describe
from explore_cluster.base.methods import Method
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.kinds.episodes.options import PolicyTable
from explore_workers.robot.episode.observation import Observation
from explore_workers.robot.errors import BadSetup, PluginFailed, RobotFault


@dataclass(frozen=True)
class Policy:
    name: str
    function: Callable[[Observation], Any]
    action_horizon: int | None
    on_reset: Method | None = None

    def reset(self, **context: object) -> None:
        if self.on_reset:
            self._call(functools.partial(self.on_reset, **context))

    def act(self, observation: Observation) -> Any:
        return self._call(self.function, observation)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """An exception gives no score, as we cannot tell a bug from a GPU that has run out."""
        try:
            return function(*arguments)
        except (BadSetup, RobotFault, PluginFailed):
            raise
        except Exception as error:
            failure = PluginFailed(f"the policy {self.name} raised {describe(error)}")
            failure.retryable_infra_error = getattr(error, "retryable_infra_error", False)
            raise failure from error


def load_policy(name: str, table: PolicyTable, load: Callable[[], Any]) -> Policy:
    """Import a plug-in. A class is made into its one instance, which serves all later episodes."""
    try:
        made = load()
        keywords = table.options | {k: v for k, v in data_keyword().items() if _takes(made, k)}
        if inspect.isclass(made):
            made, keywords = made(**keywords), {}
        inspect.signature(made).bind(None, **keywords)
        reset = Method(made.reset) if hasattr(made, "reset") else None
    except Exception as error:
        raise BadSetup(
            f"policies.{name}: {table.plugin} cannot be loaded, and called with an observation: "
            f"{describe(error)}"
        ) from error
    return Policy(name, functools.partial(made, **keywords), table.action_horizon, reset)


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    return keyword in inspect.signature(function).parameters
