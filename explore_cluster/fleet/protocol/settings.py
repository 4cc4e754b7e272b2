"""Settings of the fleet and of one node. Each defaults to `EXPLORE_CLUSTER_<NAME>`."""

import os
import re
from pathlib import Path
from typing import Annotated, TypeVar

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, StringConstraints, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from explore_cluster.base.cache import Cache
from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import problems
from explore_cluster.base.machine import usable_gpus, usable_memory
from explore_cluster.fleet.protocol.endpoints import AllowedEndpoint
from explore_cluster.fleet.protocol.resources import MAX_GPUS, MAX_MEMORY_MIB, MAX_SLOTS, Offer
from explore_cluster.fleet.protocol.units import Key, PluginName, Queue

PREFIX = "EXPLORE_CLUSTER_"
URL_VARIABLE = PREFIX + "REDIS_URL"
_GPU_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9/_-]{0,99}")


def _check_node_name(name: str) -> str:
    if not (name[:1].isalnum() and all(char.isalnum() or char in "._-" for char in name)):
        raise ValueError("use only letters, digits and . _ -, and start with a letter or digit")
    return name


def _check_gpus(text: str) -> str:
    names = [] if text.strip() == "none" else text.replace(",", " ").split()
    if (
        len({*names}) < len(names)
        or len(names) > MAX_GPUS
        or not all(map(_GPU_NAME.fullmatch, names))
    ):
        raise ValueError("name each GPU once, as CUDA_VISIBLE_DEVICES would, like 0,1; or say none")
    return ",".join(names)


class FleetSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    redis_url: SecretStr | None = None
    """The fleet's Redis. If not set, a command that needs a fleet starts a local one."""

    lease_seconds: float = Field(default=5.0, ge=1, le=600)
    """How long silence lasts before it counts as death. Give the whole fleet the same value.
    Too low, and a busy host loses work; too high, and a dead node's units wait that long."""


class MachineSettings(FleetSettings):
    gpus: Annotated[str, AfterValidator(_check_gpus)] | None = None
    """The GPUs to offer, such as `0,1`, or `none`. If not set, all that are found."""

    memory_mib: int | None = Field(default=None, ge=1, le=MAX_MEMORY_MIB)
    """The memory to offer. If not set, the machine's or its container's."""

    cache_dir: Path | None = None
    """Where data and environments are kept between runs. If not set, `cache` in a node's
    `--work-dir`, or else the user's cache folder."""

    cache_mib: int = Field(default=50 * 1024, ge=1)
    """The most that the cache holds. What has gone unused for longest is evicted first."""

    def offer(self, slots: int) -> Offer:
        gpus = usable_gpus() if self.gpus is None else [*filter(None, self.gpus.split(","))]
        memory_mib = self.memory_mib or usable_memory() // 2**20
        return Offer(slots=slots, memory_mib=memory_mib, gpus=gpus)

    def cache(self, work_dir: Path | None = None) -> Cache:
        usual = work_dir / "cache" if work_dir else platformdirs.user_cache_path("explore-cluster")
        return Cache((self.cache_dir or usual).expanduser().absolute(), self.cache_mib)


class NodeSettings(MachineSettings):
    name: Annotated[str, StringConstraints(max_length=63), AfterValidator(_check_node_name)]
    """The node's name, unique in the fleet."""

    slots: int = Field(ge=1, le=MAX_SLOTS)
    """How many units the node runs at once."""

    queues: list[Queue] = Field(default=["default"], min_length=1)
    """The queues that it joins."""

    owns: list[Key] = []
    """The keys whose units run only on it."""

    allow: list[PluginName] = []
    """The plug-ins that runs may use on it, as `module:attr`."""

    accept_code: bool = False
    """Whether it runs any code that a run sends."""

    endpoints: list[AllowedEndpoint] = []
    """The model endpoints that runs may call from it, as `[VARIABLE=]URL`."""

    endpoints_required: bool = False
    """Call no model outside `endpoints`, even if there are none. A device's node has this."""

    install: bool = False
    """Whether it builds an environment for a run's requirements. It needs `accept_code`."""

    data: list[Path] = []
    """The folders in which a run's `on_node` data may lie."""

    servers: Path | None = None
    """A file whose `[servers]` table declares the servers that runs may use on it."""

    exit_when_idle: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """It leaves the fleet after so many seconds without work."""

    work_dir: Path | None = None
    """Where it keeps its files."""


Settings = TypeVar("Settings", bound=FleetSettings)


def read_settings(model: type[Settings], **given: object) -> Settings:
    """Settings from `given`, where that is not None, and else from the environment."""
    try:
        return model(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        where = f"(from an option, or a variable that starts with {PREFIX})"
        raise InputError("\n".join(f"{line} {where}" for line in problems(error))) from None
    except SettingsError as error:
        raise InputError(f'{error}; write a list as JSON, like ["a", "b"]') from None


def child_environment(redis_url: str | None = None) -> dict[str, str]:
    """Our environment for a child. The address travels here because `ps` shows arguments.

    Celery and Flower would let their own variables override our configuration.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CELERY_", "FLOWER_")) and name.upper() != URL_VARIABLE
    }
    return environment | ({URL_VARIABLE: redis_url} if redis_url else {})
