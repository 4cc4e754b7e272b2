"""The `Episodes` adapter.

Each item is one episode, driven by a fixed program or a model, from a scene's start or a snapshot.
"""

import functools
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.fleet.protocol.sandboxing import SCRATCH_VARIABLE
from explore_cluster.kinds.arms.items import Fields
from explore_cluster.models.client import Model
from explore_workers.robot.control import Control
from explore_workers.robot.episode.loop import Recording, run_episode
from explore_workers.robot.episode.robots import Robots
from explore_workers.robot.episode.turns import FixedProgram
from explore_workers.robot.errors import RobotFault
from explore_workers.robot.exploring.items import (
    ExploringOptions,
    Outing,
    as_item,
    check_syntax,
    seed_items,
)
from explore_workers.robot.exploring.observation_keys import Observer

Models = Mapping[str, Model]
_REMEMBERED_SCENES = 256


class EpisodeFailed(ExploreClusterError):
    """The episode was cut short. Its observations would depend on timing, so none is reported."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable_infra_error = retryable


class Episodes:
    def __init__(self, **options: JsonValue) -> None:
        self._options = ExploringOptions.read(options)
        self._robots = Robots(self._options.robot)
        # Only an episode's last frames are kept, so none is drawn within a program.
        self._episode = self._options.episode.model_copy(update={"max_frames": 0})
        self._start_of = functools.lru_cache(_REMEMBERED_SCENES)(_set_scene)

    def list_seed_items(self) -> list[Fields]:
        return seed_items(self._options)

    def compile_variant(self, spec: Fields, seed_item: Fields) -> Fields:
        """The spec's `code`, in the seed's scene."""
        code = spec.get("code")
        if not isinstance(code, str):
            raise InputError('the spec has no program; add its "code"')
        check_syntax(code, "its code")
        return as_item(self._options, Outing.model_validate(seed_item | {"code": code}))

    def execute(self, item: Fields, seed: int, models: Models) -> Fields:
        return self._play(Outing.model_validate(item), seed, models)[0]

    def prepare_episode_group(
        self, seed_item: Fields, episode_items: list[Fields], seed: int, models: Models
    ) -> Fields | None:
        """Run the prefix program, and return the snapshot of its end as the handle.

        Returns None if there is no prefix, or if the item is a follow-up, which starts after it.
        """
        outing = Outing.model_validate(seed_item)
        if not self._options.prefix or outing.snapshot:
            return None
        prefix = outing.model_copy(update={"code": self._options.prefix})
        record, snapshot = self._play(prefix, seed, models)
        if record["error"]:
            raise EpisodeFailed(f"the prefix failed: {_last_line(str(record['error']))}")
        return {"handle": snapshot, "prefix_record": record | {"follow_ups": None}}

    def execute_episode(self, handle: str, item: Fields, seed: int, models: Models) -> Fields:
        return self.execute(item | {"snapshot": handle}, seed, models)

    def release_episode_group(self, handle: str) -> None:
        """Nothing to release: the handle is only a snapshot's text."""

    def _play(self, outing: Outing, seed: int, models: Models) -> tuple[Fields, str]:
        """The episode's record, and the snapshot of its end."""
        try:
            with self._robots.take(fence=0) as control:
                recording, keys = self._observe(control, outing, seed, models)
                snapshot = control.snapshot().decode()
                has_ticks = recording.summary.steps < control.episode().profile.max_steps
        except RobotFault as fault:
            self._robots.discard()
            raise EpisodeFailed(str(fault), retryable=True) from fault
        onwards = as_item(self._options, outing.model_copy(update={"snapshot": snapshot}))
        found: Fields = {
            "observation_keys": [*keys],
            "follow_ups": [onwards] if has_ticks else None,
            "artifacts": self._last_frames(recording),
        }
        return found | _facts(recording, by_a_model=outing.code is None), snapshot

    def _observe(
        self, control: Control, outing: Outing, seed: int, models: Models
    ) -> tuple[Recording, list[str]]:
        task, scene, start = outing.task, outing.scene_seed, outing.snapshot
        observer = Observer(control, task, self._options.cell_metres)
        recording = run_episode(
            control,
            models,
            task,
            scene,
            self._episode,
            program=None if outing.code is None else FixedProgram(outing.code, seed),
            snapshot=start.encode() if start else self._start_of(control, task, scene),
            sample=observer.sample,
            sample_ticks=self._options.sample_ticks,
        )
        summary = recording.summary
        if recording.outage:
            raise recording.outage
        if summary.status in ("error", "wall_time_exhausted"):
            raise EpisodeFailed(summary.error or "the episode passed episode.max_minutes")
        return recording, observer.keys(recording.trace)

    def _last_frames(self, recording: Recording) -> Fields:
        """Write each camera's last frame to a file, and return the paths.

        The paths are reused, which is safe because the handler sends the files before the next
        episode.
        """
        paths: Fields = {}
        for camera, file in {f.camera: f.file for f in recording.trace.frames}.items():
            path = Path(self._scratch.name, f"{camera}.png")
            path.write_bytes(recording.frames[file])
            paths[camera] = str(path)
        return paths

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=os.environ.get(SCRATCH_VARIABLE) or None)


def _set_scene(control: Control, task: str, seed: int) -> bytes:
    """A snapshot of a scene's start. Restoring it is quicker than a reset, which rebuilds it."""
    control.reset(task, seed)
    return control.snapshot()


def _facts(recording: Recording, *, by_a_model: bool) -> Fields:
    """The record's other fields. None is a measured time, so a rerun gives the same record."""
    summary, turns = recording.summary, recording.trace.turns
    error = turns[-1].error if turns and turns[-1].status == "error" else None
    warnings: list[JsonValue] = [*summary.notes]
    if error and not by_a_model:
        warnings.append(f"a program raised {_last_line(error)}")
    return {
        "accepted": bool(summary.success),
        "weighted_flags": {"success": 1} if summary.success else {},
        "steps": summary.steps,
        "shield_rejections": summary.shield_rejections,
        "privileges_used": [*summary.privileges_used],
        "stdout": turns[-1].stdout if turns else "",
        "error": error,
        "warnings": warnings,
    }


def _last_line(traceback: str) -> str:
    return traceback.strip().rpartition("\n")[2]
