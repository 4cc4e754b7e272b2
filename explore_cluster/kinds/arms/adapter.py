"""The coordinator's side of an adapter."""

import copy
import inspect
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.methods import Method
from explore_cluster.base.plain import Malformed, kind_of
from explore_cluster.base.plugins import PinnedModules
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.kinds.arms.experiment import MAX_UNITS_AN_EPOCH, ArmsExperiment, Policy
from explore_cluster.kinds.arms.items import GROUP_METHODS, Fields, Item
from explore_cluster.kinds.arms.loading import find_plugin, place_of, unknown_option
from explore_cluster.runs.tracks import RunFailure

MAX_LISTED_MIB = 1024
_TOO_MANY = f"listed more than the limit of {MAX_UNITS_AN_EPOCH:,} items; list a part each epoch"
_ITEM_CONTEXT = ("run_root", "arm", "epoch", "branch_id", "seed", "fence", "models")


class Adapter:
    def __init__(self, experiment: ArmsExperiment, arm_key: str, modules: PinnedModules) -> None:
        """Import the adapter and make it with an arm's options, or raise `InputError`."""
        self._name, self._modules = experiment.adapter, modules
        with self._modules.active():
            self._own = self._make(experiment, arm_key)
            if self._name in built_ins().plugins:  # A mistake in its files is bad input.
                self._own.list_seed_items()
        present = [name for name in GROUP_METHODS if self.has(name)]
        self.grouped = bool(present)
        self.policy: Policy = getattr(self._own, "item_failure_policy", None) or "record"
        if self.policy not in ("record", "fatal"):
            raise self._bad(f'item_failure_policy is {self.policy!r:.40}; use "record" or "fatal"')
        if missing := [name for name in GROUP_METHODS if present and name not in present]:
            has, lacks = " and ".join(present), " and ".join(missing)
            raise self._bad(f"it has {has} but not {lacks}; episode groups need all three")
        if self.has("list_seed_items"):
            self._require("list_seed_items", 0, ("epoch", "seed", *data_keyword()))
        if self.grouped:
            for name, arguments in zip(GROUP_METHODS, (2, 2, 1), strict=True):
                self._require(
                    name, arguments, (*_ITEM_CONTEXT, *data_keyword(), "execution_group_id")
                )
        else:
            self._require("execute", 1, (*_ITEM_CONTEXT, *data_keyword()))

    def has(self, method: str) -> bool:
        return callable(getattr(self._own, method, None))

    def list_seeds(self, epoch: int, seed: int) -> list[Item]:
        if not self.has("list_seed_items"):
            return []
        where = f"{self._name}.list_seed_items in epoch {epoch}"
        try:
            with self._modules.active():
                return _read_seeds(
                    Method(self._own.list_seed_items)(epoch=epoch, seed=seed, **data_keyword())
                )
        except Malformed as error:
            raise RunFailure(f"{where} {error}") from None
        except (Exception, SystemExit) as error:
            raise RunFailure(f"{where} raised {describe(error)}", trace_of(error)) from None

    def compile(self, spec: Fields, seed: Item) -> Mapping[str, object]:
        """Have the adapter turn a spec into an item. The adapter's exceptions pass through."""
        with self._modules.active():
            item = self._own.compile_variant(copy.deepcopy(spec), copy.deepcopy(seed.fields))
        if not isinstance(item, Mapping):
            raise TypeError(f"compile_variant returned {kind_of(item)}, and an item is a dict")
        return item

    def _make(self, experiment: ArmsExperiment, arm_key: str) -> Any:
        try:
            factory = find_plugin(self._name)
        except InputError as error:
            raise self._bad(str(error)) from None
        own = experiment.arms[arm_key].adapter_options
        options = copy.deepcopy(experiment.adapter_options | own)
        try:
            return factory(**options)
        except (Exception, SystemExit) as error:
            if unknown := unknown_option(factory, options):
                table = f"arms.{arm_key}." if unknown[0] in own else ""
                raise InputError("{}adapter_options.{}: {}".format(table, *unknown)) from None
            raise self._bad(
                f"calling it raised {describe(error)}{place_of(error)}; check adapter_options"
            ) from None

    def _require(self, method: str, arguments: int, context: Iterable[str]) -> None:
        if not self.has(method):
            raise self._bad(f"it has no method {method}; add one")
        function = getattr(self._own, method)
        if inspect.iscoroutinefunction(function):
            raise self._bad(f"{method} is async; make it a plain method that calls asyncio.run")
        try:
            Method(function).check(arguments, context)
        except TypeError as error:
            offered = ", ".join(context)
            raise self._bad(
                f"{method} cannot be called: {error}; the keywords on offer are {offered}"
            ) from None

    def _bad(self, what: str) -> InputError:
        return InputError(f"adapter {self._name}: {what}")


def _read_seeds(listed: object) -> list[Item]:
    if isinstance(listed, Mapping | str | bytes) or not isinstance(listed, Iterable):
        raise Malformed(f"returned {kind_of(listed)}; return a list of dicts")
    if isinstance(listed, Sized) and len(listed) > MAX_UNITS_AN_EPOCH:
        raise Malformed(_TOO_MANY)
    seeds: list[Item] = []
    room = MAX_LISTED_MIB * 2**20
    for given in listed:
        if not isinstance(given, Mapping):
            raise Malformed(f"listed {kind_of(given)} as item {len(seeds) + 1}; an item is a dict")
        if len(seeds) == MAX_UNITS_AN_EPOCH:
            raise Malformed(_TOO_MANY)
        seeds.append(Item.read(given))
        if (room := room - seeds[-1].size) < 0:
            raise Malformed(
                f"listed more than the limit of {MAX_LISTED_MIB:,} MiB; "
                "put large data in files, and name them in the items"
            )
    return seeds
