"""The services that a kernel calls in its runner: cameras, other models, and plug-ins.

They run in the runner because the sandbox has neither API keys nor the plug-ins' code.
"""

import base64
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, JsonValue, ValidationError

from explore_cluster.base.errors import describe, short_message
from explore_cluster.base.inputs import problems
from explore_cluster.kinds.episodes.names import POLICY_ROLE
from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_cluster.kinds.episodes.records import ServiceCall
from explore_cluster.models.errors import ContextOverflow
from explore_workers.kernel.cell import encode
from explore_workers.kernel.errors import CallRefused
from explore_workers.kernel.host import Function
from explore_workers.robot.control import Control
from explore_workers.robot.episode import prompts
from explore_workers.robot.episode.budget import EpisodeBudget
from explore_workers.robot.episode.frames import FrameRecorder, as_png, with_images
from explore_workers.robot.episode.observation import Observation
from explore_workers.robot.errors import PluginFailed, RobotError, ShieldRejected
from explore_workers.robot.policies.actions import read_reply
from explore_workers.robot.session.rungs import LAYERS
from explore_workers.robot.values import Episode, Image

Plugins = Mapping[str, Callable[..., Any]]
"""By role, as `Services.by_role` names them."""

_NUMBER = r"(\d{1,4}(?:\.\d{1,20})?)"
_POINT = re.compile(rf"[\[(]\s{{0,9}}{_NUMBER}\s{{0,9}},\s{{0,9}}{_NUMBER}\s{{0,9}}[\])]")
_POINTER_SCALE = 1000


class _Request(BaseModel, extra="forbid"):
    text: str = Field(default="", max_length=4000)
    camera: str = ""
    first: bool = False
    frame: bool = False
    commands: list[list[float]] = Field(default=[], max_length=1000)


@dataclass
class ServiceHost:
    """Answers a kernel's service calls, and holds the episode's objects that they need.

    A service that the episode lacks is not offered as a call.
    """

    control: Control
    episode: Episode
    options: EpisodeOptions
    models: frozenset[str]
    plugins: Plugins
    budget: EpisodeBudget
    recorder: FrameRecorder
    sample: Callable[[], object] | None
    asked: list[ServiceCall] = field(default_factory=list)

    @property
    def policies(self) -> list[str]:
        if "learned" not in LAYERS[self.options.rung]:
            return []
        served = [r.removeprefix(POLICY_ROLE) for r in self.plugins if r.startswith(POLICY_ROLE)]
        return sorted({*served, *{"expert"}.intersection(self.episode.privileges)})

    @property
    def services(self) -> list[str]:
        sees, privileges = bool(self.episode.profile.cameras), self.episode.privileges
        has = {
            "scene": "scene" in privileges,
            "vision": sees and "vision" in self.models,
            "pointer": sees and "pointer" in self.models,
            "verifier": self.options.rung != "R0",
            "policies": bool(self.policies),
            "segmenter": sees and ("segmenter" in self.plugins or "segment" in privileges),
            "world_model": "world_model" in self.plugins or "rollout" in privileges,
        }
        has["locator"] = has["scene"] or has["pointer"] or has["segmenter"]
        return [name for name, present in has.items() if present]

    def calls(self) -> dict[str, Function]:
        services = self.services
        answers: dict[str, tuple[bool, Callable[[_Request], JsonValue]]] = {
            "look": (True, self._look),
            "ask": ("vision" in services, self._ask),
            "point": ("pointer" in services, self._point),
            "verify": ("verifier" in services, lambda asked: self.verify(asked.text)[0]),
            "policy": ("policies" in services, self._act),
            "segment": ("segmenter" in self.plugins, self._segment),
            "predict": ("world_model" in self.plugins, self._predict),
        }
        return {name: _checked(answer) for name, (offered, answer) in answers.items() if offered}

    def verify(self, claim: str) -> tuple[bool, str]:
        """The verifier's verdict, and its words. It sees what the main model could."""
        scene = prompts.situation(self.episode, self.control.state())
        claim = claim or "The task is done."
        question = f"Task: {self.episode.instruction}\n{scene}\nClaim: {claim}"
        shown = self.options.send_images or "verifier" in self.models
        reply = self._call_model(
            "verifier", prompts.VERIFIER, question, self._seen() if shown else {}
        )
        verdict = re.search(r"\b(yes|no)\b", reply.rpartition("</think>")[2], re.IGNORECASE)
        return bool(verdict and verdict[1].lower() == "yes"), reply

    def _look(self, request: _Request) -> None:
        if self.sample:
            self.sample()
        self.recorder.film()
        if request.frame:
            self.recorder.capture_in_program()

    def _ask(self, request: _Request) -> str:
        return self._call_model("vision", prompts.VISION, request.text, self._seen())

    def _point(self, request: _Request) -> JsonValue:
        rgb = self._image(request.camera).rgb
        reply = self._call_model(
            "pointer", prompts.POINTER, request.text, {request.camera: as_png(rgb)}
        )
        point = _POINT.search(reply.rpartition("</think>")[2])
        shares = [float(each) / _POINTER_SCALE for each in point.groups()] if point else []
        if not shares or max(shares) > 1:
            raise CallRefused(f"the pointer did not find it, and said: {reply:.200}")
        sizes = rgb.shape[1], rgb.shape[0]
        return [min(int(share * size), size - 1) for share, size in zip(shares, sizes, strict=True)]

    def _act(self, request: _Request) -> JsonValue:
        role = POLICY_ROLE + request.text
        if role not in self.plugins:
            raise CallRefused(f"there is no policy {request.text:.60}")
        try:
            given, horizon = read_reply(self._run(role, self._observation(request.first)))
        except ShieldRejected as error:
            raise PluginFailed(f"the {role} plug-in's result: {error}") from None
        actions = _plain(role, given)
        is_one = not isinstance(actions, list) or any(isinstance(a, int | float) for a in actions)
        if isinstance(actions, list) and not is_one:
            return actions[:horizon]
        return None if actions is None else [actions]

    def _segment(self, request: _Request) -> JsonValue:
        rgb = self._image(request.camera).rgb
        mask = np.asarray(self._run("segmenter", rgb, request.text))
        if mask.shape != rgb.shape[:2]:
            raise PluginFailed(f"the segmenter gave the shape {mask.shape}, not {rgb.shape[:2]}")
        return {
            "shape": [*mask.shape],
            "bytes": base64.b64encode(mask.astype(bool).tobytes()).decode(),
        }

    def _predict(self, request: _Request) -> JsonValue:
        observation = self._observation(first=False)
        return _plain("world_model", self._run("world_model", observation, request.commands))

    def _call_model(self, role: Any, system: str, question: str, images: dict[str, bytes]) -> str:
        message = {"role": "user", "content": with_images(question, images)}
        try:
            reply = self.budget.call(role, system, [message])
        # Refuse the call. As an outage, it would let a program void a failing episode with a long
        # question.
        except ContextOverflow as overflow:
            raise CallRefused(str(overflow)) from None
        self.asked.append(ServiceCall(model=role, question=question, reply=reply))
        return reply

    def _seen(self) -> dict[str, bytes]:
        return {camera: as_png(image.rgb) for camera, image in self.control.observe().items()}

    def _image(self, camera: str) -> Image:
        if camera not in self.episode.profile.cameras:
            raise CallRefused(f"there is no camera {camera:.60}")
        return self.control.observe([camera])[camera]

    def _observation(self, first: bool) -> Observation:
        episode, state = self.episode, self.control.state()
        return Observation(
            episode.instruction, episode.seed, state, first, episode.task, state.step, self.control
        )

    def _run(self, role: str, *arguments: object) -> object:
        try:
            return self.plugins[role](*arguments)
        except (CallRefused, RobotError, PluginFailed):
            raise
        except Exception as error:
            raise PluginFailed(f"the {role} plug-in failed: {describe(error)}") from error


def _plain(role: str, returned: object) -> JsonValue:
    try:
        plain: JsonValue = json.loads(encode(returned))
    except (TypeError, ValueError) as error:
        raise PluginFailed(f"the {role} plug-in's result: {short_message(error)}") from error
    return plain


def _checked(answer: Callable[[_Request], JsonValue]) -> Function:
    def function(arguments: JsonValue, _: bytes) -> JsonValue:
        try:
            request = _Request.model_validate(arguments)
        except ValidationError as error:
            raise CallRefused(problems(error)[0]) from None
        return answer(request)

    return function
