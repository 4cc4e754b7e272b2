"""From a `crew` table to what chooses its crews."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.plugins import PinnedModules, load_plugin
from explore_cluster.crews.decisions import CrewChoice, CrewState, Provenance
from explore_cluster.crews.options import SELECTOR_MODEL, CrewOptions
from explore_cluster.crews.policies import BUILT_IN, Pool
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.models.table import Hosted, Table
from explore_cluster.runs.spend.reservations import Account, LimiterChannel
from explore_cluster.runs.tracks import RunFailure


class Selector(Protocol):
    """Chooses an arm's crews, by a built-in policy, a user's function or a model."""

    provenance: Provenance

    def choose(self, pool: Pool, channel: LimiterChannel, account: Account) -> CrewChoice:
        """Choose a crew. Any call to a model is charged to `account`, through `channel`."""


class BuiltInSelector:
    def __init__(self, policy: str, size: int) -> None:
        backend = "heuristic" if policy == "agent" else None
        self.provenance = Provenance(policy=policy, size=size, backend=backend)

    def choose(self, pool: Pool, channel: LimiterChannel, account: Account) -> CrewChoice:
        return CrewChoice(
            state=CrewState.of(pool), choice=sorted(BUILT_IN[self.provenance.policy](*pool))
        )


class CustomSelector:
    """A user's own policy function. It runs in the coordinator, and nodes never get its code."""

    def __init__(self, name: str, size: int, folder: Path) -> None:
        bundle = gather(folder, {"policy": name}, (), ())
        self._name, self._modules = name, PinnedModules(folder, bundle.origins, bundle.contents)
        try:
            with self._modules.active():
                self._policy = load_plugin(name)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {name} raised {describe(error)}; mend that") from None
        if not callable(self._policy):
            raise InputError(f"{name} should be a function of ({', '.join(Pool._fields)})")
        self.provenance = Provenance(policy=name, size=size, code_sha256=bundle.code.digest())

    def choose(self, pool: Pool, channel: LimiterChannel, account: Account) -> CrewChoice:
        try:
            with self._modules.active():
                crew = self._policy(list(pool.live), *pool[1:])
        except (Exception, SystemExit) as error:
            problem = f"the policy {self._name}({', '.join(Pool._fields)}) raised {describe(error)}"
            raise RunFailure(problem, trace_of(error)) from None
        if flaw := pool.flaw_in(crew):
            raise RunFailure(f"the policy {self._name} returned no crew, as {flaw}; mend it")
        return CrewChoice(state=CrewState.of(pool), choice=sorted(crew))


def make_selector(
    options: CrewOptions, folder: Path, models: Mapping[str, Table], *, confirmatory: bool
) -> Selector:
    """An `InputError` begins with the name of the option that is at fault."""
    if name := options.model_among(models):
        return _model_backend(options, name, models, confirmatory)
    if options.policy in BUILT_IN:
        return BuiltInSelector(options.policy, options.size)
    try:
        return CustomSelector(options.policy, options.size, folder)
    except InputError as error:
        raise InputError(f"policy: {error}") from None


def _model_backend(
    options: CrewOptions, name: str, models: Mapping[str, Table], confirmatory: bool
) -> Selector:
    from explore_cluster.crews.model_backend import ModelBackend

    if (table := models.get(name)) is None:
        raise InputError(f"model: there is no [models.{options.model or SELECTOR_MODEL}]; add it")
    if isinstance(table, Hosted) and (problem := table.endpoint.key_problem()):
        raise InputError(f"model: for models.{name}, {problem}; export the key in it")
    backend = ModelBackend(options, name, table)
    if confirmatory and backend.provenance.exploratory:
        raise InputError(
            f"backend: the weights of models.{name} cannot be pinned, as no server reports their "
            "digest, so it is exploratory and a confirmatory run refuses it; start a server that "
            "does, such as Ollama, use the heuristic, or remove confirmatory"
        )
    return backend
