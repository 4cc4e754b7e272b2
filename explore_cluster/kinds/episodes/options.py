"""What shapes one episode, whether a run of episodes, an arm or a search asks for it."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.units import PluginName
from explore_cluster.kinds.episodes.names import POLICY_ROLE, Privilege

Rung = Literal["R0", "R1", "R2", "R3", "R4"]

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


class Services(Options):
    """Plug-ins. They run in the runner, outside the sandbox."""

    policies: dict[Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,48}$")], PluginName] = {}
    """What `run_policy` runs, by name: `policy(observation)` returns actions."""

    segmenter: PluginName | None = None
    """`segmenter(rgb, thing)` returns a mask."""

    world_model: PluginName | None = None
    """`world_model(observation, commands)` returns JSON."""

    def by_role(self) -> dict[str, str]:
        named = {POLICY_ROLE + name: plugin for name, plugin in self.policies.items()}
        others = {"segmenter": self.segmenter, "world_model": self.world_model}
        return named | {role: plugin for role, plugin in others.items() if plugin}
