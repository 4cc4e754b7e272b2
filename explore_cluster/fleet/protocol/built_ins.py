"""The code that ships with the product, and so runs on a node without its owner's permission.

The fleet does not know what that code does. Each kind of run declares its own in its `Kind`.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import NamedTuple, Self


class BuiltInHandler(NamedTuple):
    queue: str
    """The queue that its units usually ask for."""
    sandboxed: bool
    """A node without a working sandbox refuses it."""


class BuiltInPlugin(NamedTuple):
    """One that runs programs only in the sandbox, so the nodes of its queue need not allow it."""

    queue: str
    requirements: tuple[str, ...] = ()


class Device(NamedTuple):
    """Hardware of which each piece has a queue of its own, named `KIND:NAME`."""

    noun: str
    worker_option: str
    """What makes `worker` serve one."""


@dataclass(frozen=True)
class BuiltIns:
    handlers: Mapping[str, BuiltInHandler] = field(default_factory=dict)
    plugins: Mapping[str, BuiltInPlugin] = field(default_factory=dict)
    devices: Mapping[str, Device] = field(default_factory=dict)
    """By the KIND in their queues' names."""
    extras: Mapping[str, str] = field(default_factory=dict)
    """For a package that one of our optional extras installs, that extra's name."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(
            **{
                table.name: {k: v for part in parts for k, v in getattr(part, table.name).items()}
                for table in fields(cls)
            }
        )

    def needs_sandbox(self, handler: str, plugins: Iterable[str]) -> bool:
        return self.handlers[handler].sandboxed or not self.plugins.keys().isdisjoint(plugins)

    def home_queue(self, handler: str, plugins: Iterable[str]) -> str:
        """The queue that a run's local nodes join in a fleet."""
        of_plugins = (self.plugins[name].queue for name in plugins if name in self.plugins)
        return next(of_plugins, self.handlers[handler].queue)

    def device_of(self, queue: str) -> Device | None:
        kind, colon, _ = queue.partition(":")
        return self.devices.get(kind) if colon else None


@functools.cache
def built_ins() -> BuiltIns:
    """Those of every kind of run. They are looked up by name, as kinds are a layer above."""
    found: BuiltIns = import_module("explore_cluster.runs.registry").BUILT_INS
    return found
