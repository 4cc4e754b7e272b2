"""The process in which a user's planner lives, so that it can be stopped and its crash survived.

It answers each `(name, argument)` on its pipe with what that method of `_Host` gives, or a `Fault`.
"""

import faulthandler
import inspect
import itertools
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import describe
from explore_cluster.base.methods import Method
from explore_cluster.base.plain import kind_of
from explore_cluster.base.plugins import PinnedModules, load_plugin
from explore_cluster.base.stacks import Frame
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.kinds.arms.items import Fields, Item


@dataclass(frozen=True)
class PlannerCode:
    plugin: str
    options: Fields
    folder: Path
    origins: Mapping[str, str]
    contents: Mapping[str, bytes]


@dataclass(frozen=True)
class ItemResult:
    """What `tell` gets for each item."""

    item: dict[str, Any]
    records: list[dict[str, Any]]


@dataclass(frozen=True)
class Fault:
    what: str
    trace: str | None


class _Junk(Exception):
    """A method returned what it may not."""


class _Host:
    planner: Any = None

    def __init__(self) -> None:
        self.method: object = None
        """The latest of the planner's that was called."""

    def start(self, code: PlannerCode) -> bool:
        """Returns whether the planner can be checkpointed."""
        PinnedModules(code.folder, code.origins, code.contents).install()
        self.planner = load_plugin(code.plugin)(**code.options)
        return all(callable(getattr(self.planner, name, None)) for name in ("state", "restore"))

    def ask(self, question: dict[str, Any]) -> list[Fields]:
        count, self.method = question.pop("count"), self.planner.ask
        given = Method(self.planner.ask)(count, **question, **data_keyword())
        if given is None:
            return []
        if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
            raise _Junk(f"returned {kind_of(given)}; return a list of dicts")
        if len(listed := list(itertools.islice(given, count + 1))) > count:
            raise _Junk(f"returned more than the {count:,} items that it was asked for")
        return [_fields_of(each, number) for number, each in enumerate(listed, 1)]

    def tell(self, results: list[ItemResult]) -> None:
        if hasattr(self.planner, "tell"):
            self.planner.tell(results)

    def state(self, _: None) -> str:
        """As text, which keeps an infinite best-so-far and a generator's long integers."""
        self.method, state = self.planner.state, self.planner.state()
        try:
            return json.dumps(state, default=_as_list)
        except (TypeError, ValueError) as error:
            raise _Junk(f"returned what JSON cannot hold ({error})") from None

    def restore(self, state: str) -> None:
        self.planner.restore(json.loads(state))


def serve(descriptor: int, stacks: int, timeout: float) -> None:
    """`stacks` is a file, to which a crash or a hang writes the Python stack."""
    pipe, host = Connection(descriptor), _Host()
    faulthandler.enable(stacks)
    while (request := pipe.recv()) is not None:
        name, argument = request
        faulthandler.dump_traceback_later(timeout, exit=True, file=stacks)
        try:
            answer = getattr(host, name)(argument)
        except _Junk as junk:
            answer = Fault(str(junk), _definition_of(host.method))
        except BaseException as error:
            answer = Fault(f"raised {describe(error)}", trace_of(error))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        pipe.send(answer)


def _fields_of(given: object, number: int) -> Fields:
    if not isinstance(given, Mapping):
        raise _Junk(f"returned {kind_of(given)} as item {number}; an item is a dict")
    if (item := Item.read(given)).flaw:
        raise _Junk(f"returned an invalid item as item {number}: {item.flaw}")
    return item.fields


def _as_list(value: object) -> object:
    if callable(to_list := getattr(value, "tolist", None)):
        return to_list()
    raise TypeError(kind_of(value))


def _definition_of(method: Any) -> str | None:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code and f"{Frame(code.co_filename, str(code.co_firstlineno), code.co_name)}\n"
