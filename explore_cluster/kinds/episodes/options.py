"""What shapes one episode, whether a run of episodes, an arm or a search asks for it."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StringConstraints,
    TypeAdapter,
    model_validator,
)

from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.endpoints import Endpoint, Variable
from explore_cluster.fleet.protocol.units import PluginName
from explore_cluster.kinds.episodes.names import POLICY_ROLE, Privilege

Rung = Literal["R0", "R1", "R2", "R3", "R4"]
Videos = Literal["failures", "all", "none"]
PolicyName = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,48}$")]

MODEL_ROLES = ("main", "verifier", "vision", "pointer")
"""The names of the models that an episode calls. With no `verifier`, `main` is asked."""


class EpisodeOptions(Options):
    rung: Rung = "R4"
    """Which layers of skills the model gets, and whether it writes calls or programs."""

    skills: list[str] | None = None
    """Exactly the skills that the model gets. If not set, all that the rung and the robot allow."""

    privileges: list[Privilege] = ["scene", "expert", "segment", "rollout"]
    """What a program may read of a simulator's own state. A result lists what it did read."""

    max_calls: int = Field(default=30, ge=1, le=1000)
    """Turns, each of which is a call to the main model."""

    max_service_calls: int = Field(default=100, ge=0, le=10_000)
    """Calls to the verifier, the vision model and the pointer together."""

    max_minutes: float = Field(default=30, gt=0, le=1440)
    """From the end of the reset. A call to a model that has begun is not cut short."""

    max_cost_usd: float | None = Field(default=None, ge=0)
    """No call starts once the episode has cost this much."""

    program_timeout_seconds: float = Field(default=300, gt=0, le=86400)
    """A program that runs for longer is killed, and its episode ends as an error."""

    send_images: bool = True
    """Turn it off for a model that reads only text."""

    history_turns: int = Field(default=10, ge=1, le=1000)
    """How many of its earlier turns the model sees. More cost more tokens."""

    max_frames: int = Field(default=24, ge=0, le=200)
    """The most times that the cameras are recorded during programs. They are also recorded after
    each turn."""

    hand_speed: float = Field(default=0.25, gt=0, le=2)
    """The mean speed of a motion that names none, in m/s."""


def _handshake_url(url: str) -> str:
    """A WebSocket begins as an HTTP request, and this is where that goes."""
    return re.sub("^ws", "http", url)


def _check_socket_url(url: str) -> str:
    try:
        if url.strip().startswith(("ws://", "wss://")):
            return "ws" + Endpoint(base_url=_handshake_url(url.strip())).base_url[len("http") :]
    except ValueError:
        pass
    raise ValueError('write it like "ws://127.0.0.1:8000", with no password or query')


class Served(Options):
    """A model in a server that speaks openpi's protocol."""

    server: str | None = None
    """The name of a table in `[servers]`. Each node starts its own."""

    url: Annotated[str, AfterValidator(_check_socket_url)] | None = None
    """In place of that: a server that is running already, like `ws://127.0.0.1:8000`."""

    api_key_env: Variable | None = None
    """The variable that holds the key for `url`, if it needs one."""

    timeout_seconds: float = Field(default=300, gt=0, le=86400)
    """The longest wait for one answer from a server."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        sources = [name for name in ("plugin", "server", "url") if name in type(self).model_fields]
        if sum(getattr(self, name) is not None for name in sources) != 1:
            raise ValueError(f"give exactly one of {', '.join(sources)}")
        if self.api_key_env and not self.url:
            raise ValueError("api_key_env is only for a url; remove it")
        return self

    @property
    def endpoint(self) -> Endpoint | None:
        """The `url`, as a node's owner allows it."""
        if self.url is None:
            return None
        return Endpoint(base_url=_handshake_url(self.url), api_key_env=self.api_key_env)


class PolicyTable(Served):
    plugin: PluginName | None = None
    """In place of a server: `act(observation)`, or a class whose instances are called so."""

    options: dict[str, JsonValue] = {}
    """Keywords for the plug-in."""

    action_horizon: int | None = Field(default=None, ge=1)
    """The most actions of a chunk that run before the policy is asked again."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options and not self.plugin:
            raise ValueError("options are only for a plugin; remove them")
        return self


def _read_service(given: object) -> str | Served:
    """Choosing here gives the error of the form that was meant, and not one for each form."""
    if isinstance(given, dict | Served):
        return Served.model_validate(given)
    return TypeAdapter[str](PluginName).validate_python(given, strict=True)


_Service = Annotated[PluginName | Served, BeforeValidator(_read_service)]


class Services(Options):
    """Plug-ins, which run in the runner, outside the sandbox; or models in servers."""

    policies: dict[PolicyName, _Service] = {}
    """What `run_policy` runs, by name: `policy(observation)` returns actions."""

    segmenter: _Service | None = None
    """`segmenter(rgb, thing)` returns a mask."""

    world_model: _Service | None = None
    """`world_model(observation, commands)` returns JSON."""

    def by_role(self) -> dict[str, str]:
        """The plug-ins."""
        return {role: each for role, each in self._given().items() if isinstance(each, str)}

    def served(self) -> dict[str, Served]:
        return {role: each for role, each in self._given().items() if isinstance(each, Served)}

    def _given(self) -> dict[str, str | Served | None]:
        named = {POLICY_ROLE + name: policy for name, policy in self.policies.items()}
        return {**named, "segmenter": self.segmenter, "world_model": self.world_model}
