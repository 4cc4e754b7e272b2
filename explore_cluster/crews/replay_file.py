"""The crew replay file."""

from collections import Counter
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from explore_cluster.base.inputs import Options, suggest
from explore_cluster.crews.churn import MAX_STEP, Churn
from explore_cluster.crews.options import MAX_NODES, CrewOptions
from explore_cluster.crews.roster import ChurnKind
from explore_cluster.models.table import Tables
from explore_cluster.runs.caps import Caps

MAX_EVENTS = 2_000_000

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


def _name_nodes(given: object) -> object:
    if type(given) is not int:
        return given
    if not 1 <= given <= MAX_NODES:
        raise ValueError(f"give from 1 to {MAX_NODES:,} nodes, not {given:,}")
    return [f"node-{number:0{len(str(given))}}" for number in range(1, given + 1)]


class ListedEvent(Options):
    t: int = Field(ge=0, le=MAX_STEP)
    """The step at which it happens."""

    kind: ChurnKind
    """What happens."""

    node: _Name
    """The node that it happens to."""


class ReplayFile(CrewOptions):
    seed: int = 0
    """The random seed of the policy, and of generated churn."""

    nodes: Annotated[
        list[_Name],
        Field(max_length=MAX_NODES),
        BeforeValidator(_name_nodes, json_schema_input_type=list[_Name] | int),
    ] = []
    """Every node's name, or how many there are."""

    absent: list[_Name] = []
    """The nodes that are not live at the start."""

    events: list[ListedEvent] | None = None
    """A listed schedule. Events of one step happen in the order of the list."""

    churn: Churn | None = None
    """A generated schedule."""

    recorded: str | None = Field(default=None, min_length=1, pattern=r"^[^\x00]*$")
    """A run's directory, whose nodes, arms and churn are the schedule."""

    confirmatory: bool = False
    """Refuse a model whose weights cannot be pinned."""

    fingerprint_salt: str = ""
    """A secret, without which anyone can test a guess at a node's name against its fingerprint."""

    models: Tables = {}
    """What the `model` backend may ask, by name."""

    spend: Caps = Caps()
    """Caps on those calls."""

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        given = [name for name in ("events", "churn", "recorded") if vars(self)[name] is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} are each a schedule; keep one of them")
        if self.recorded and (self.nodes or self.absent):
            raise ValueError("a recorded run has its own nodes; remove nodes and absent")
        if not (self.recorded or self.nodes):
            raise ValueError('nodes: this is required; list their names, like ["a", "b"]')
        if not given:
            raise ValueError("there is no schedule; add events, a [churn] table or recorded")
        known = Counter(self.nodes)
        for name, times in known.items():
            if times > 1:
                raise ValueError(f'nodes: "{name}" stands {times} times; list it once')
        for name in self.absent:
            _check_known("absent", name, known)
        self._check_events(known)
        self._check_churn(known)
        return self

    def _check_events(self, known: Collection[str]) -> None:
        latest = 0
        for index, event in enumerate(self.events or ()):
            _check_known(f"events[{index}].node", event.node, known)
            if event.t < latest:
                raise ValueError(
                    f"events[{index}].t: out of order, as t = {event.t} comes after t = {latest}; "
                    "sort the events by t"
                )
            latest = event.t

    def _check_churn(self, known: Collection[str]) -> None:
        for name in self.churn.nodes if self.churn else ():
            _check_known("churn.nodes", name, known)
        if self.churn and (events := self.churn.expected_events(self.nodes)) > MAX_EVENTS:
            raise ValueError(
                f"churn: it would make about {events:,.0f} events, and the limit is "
                f"{MAX_EVENTS:,}; lower steps"
            )


def _check_known(where: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(
            f'{where}: unknown node "{name:.80}"; add it to nodes, or {suggest(name, known)}'
        )
