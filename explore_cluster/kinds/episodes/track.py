"""The one track of a run of episodes: it plans the grid a few episodes at a time."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from pydantic import BaseModel, ValidationError

from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.units import PlanOptions, Result, Unit
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.kinds.episodes.folders import EpisodeManifest, write_folder
from explore_cluster.kinds.episodes.jobs import (
    TRACK,
    EpisodeDelivery,
    EpisodeJob,
    route_of,
    unit_timeout,
)
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.kinds.episodes.state import EpisodeEntry, EpisodesState, SuccessCount
from explore_cluster.models.table import Hosted, Script
from explore_cluster.runs.outages import ends_in_outage
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Checkpoint, EpochResults, Folded, Plan, Stop

_LARGEST_EPOCH = 8
_EPISODES_ON_TRIAL = 32
"""The most episodes in flight before any has a score, so that a broken run stops soon."""
_MOST_FAILURES_IN_A_ROW = 10
_DONE = Stop(reason="all_episodes_run", final=True)


class EpisodesBoundary(BaseModel):
    """What `on_boundary` gets, once an epoch is on disk."""

    epoch: int
    episodes: list[EpisodeSummary]


@dataclass(frozen=True)
class EpisodesContext:
    experiment: EpisodesExperiment
    library_sha256: str | None
    recordings: Mapping[int, dict[str, Script]]
    """By position, in a replay."""
    on_boundary: Callable[[EpisodesBoundary], object]


class EpisodesTrack:
    folder = title = TRACK
    budget_seconds = math.inf
    epochs_in_flight = 64

    def __init__(self, context: EpisodesContext, directory: RunDirectory, program: Program) -> None:
        self._context, self._directory, self._program = context, directory, program
        self._experiment = experiment = context.experiment
        self.plan_options = PlanOptions(
            run=program.run,
            label={"run": program.run},
            share=TRACK,
            limit=experiment.worker_count,
            max_attempts=experiment.max_attempts,
        )
        self._state, self._epoch = EpisodesState(), 0
        self._again: set[int] = set()
        self._failures_in_a_row, self._last_error, self._bad_setup = 0, "", False

    def restore(self, checkpoint: Checkpoint) -> None:
        self._state = EpisodesState.of(checkpoint, History(self._directory, self.folder))
        self._again = set(self._state.failed)  # Whoever resumes may have mended the cause.

    def retire(self) -> None:
        pass

    def figures(self) -> dict[str, float]:
        state = self._state
        return {"successes": state.successes, "episodes": state.scored, "errors": len(state.failed)}

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        if self._bad_setup:
            return Stop(reason="bad_setup", failure=self._last_error)
        in_flight = sum(len(each.units) for each in pending)
        if not self._state.scored and in_flight >= _EPISODES_ON_TRIAL:
            return None
        positions = self._next_positions(pending)
        if positions and self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW:
            units = [self._unit(position) for position in positions]
            return Plan(epoch=epoch, planned_at=seconds, units=units, notes=[*positions])
        if pending:
            return None
        if self._state.scored and self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW:
            return _DONE
        which = "several episodes in a row" if self._state.scored else "every episode"
        failure = f"the infrastructure failed in {which}, last with: {self._last_error}"
        return Stop(reason="persistent_failure", failure=failure)

    def fold(self, epoch_results: EpochResults) -> Folded:
        entries = [
            self._entry(position, epoch_results.results.get(place))
            for place, position in enumerate(positions_of(epoch_results.plan))
        ]
        for entry in entries:
            self._state.add(entry)
            self._note(entry)
        self._epoch, state = epoch_results.plan.epoch, self._state
        return Folded(SuccessCount(scored=state.scored, successes=state.successes), entries, state)

    def conclude(self, stop: Stop) -> Stop:
        failed, size = set(self._state.failed), self._experiment.size
        last = next(n for n in itertools.count() if size - 1 - n not in failed)
        if stop != _DONE or not ends_in_outage(last, len(failed), size):
            return stop
        outage = f"the infrastructure failed in the last {last} episodes: {self._last_error}"
        return Stop(reason="persistent_failure", outage=outage)

    def announce(self, folded: Folded) -> None:
        summaries = [e.summary for e in cast(Sequence[EpisodeEntry], folded.entries) if e.summary]
        self._context.on_boundary(EpisodesBoundary(epoch=self._epoch, episodes=summaries))

    def _next_positions(self, pending: Sequence[Plan]) -> list[int]:
        """The grid positions of the next epoch, starting with episodes that must run again.

        An epoch has one episode, which is then saved as soon as it ends, unless it must have more
        to keep enough of them in flight.
        """
        taken = {position for plan in pending for position in positions_of(plan)}
        due = sorted({*self._state.owed, *self._again} - taken)
        fresh = range(max(self._state.reached, max(taken, default=-1) + 1), self._experiment.size)
        at_once = 1 if self._experiment.robot.name else self._experiment.size
        size = min(_LARGEST_EPOCH, math.ceil(at_once / self.epochs_in_flight))
        return list(itertools.islice(itertools.chain(due, fresh), size))

    def _unit(self, position: int) -> Unit:
        experiment = self._experiment
        task, seed = experiment.at(position)
        job = EpisodeJob(task=task, seed=seed, scripts=self._context.recordings.get(position))
        queue, keys = route_of(experiment.robot)
        return Unit(
            label=job.label,
            payload=job.model_dump_json(exclude_none=True),
            queue=queue,
            keys=list(keys),
            timeout=unit_timeout(experiment.episode, experiment.called_models.values()),
        )

    def _entry(self, position: int, result: Result | None) -> EpisodeEntry:
        if result is None:
            return EpisodeEntry(position=position)
        task, seed = self._experiment.at(position)
        delivery = _delivery(result, task, seed)
        return EpisodeEntry(
            position=position,
            summary=delivery.summary,
            bad_setup=delivery.bad_setup,
            files=write_folder(self._directory, self._manifest(position, result.node), delivery),
            node=result.node,
            attempt=result.attempt,
            setbacks=result.setbacks,
            traceback=result.trace,
        )

    def _manifest(self, position: int, node: str) -> EpisodeManifest:
        experiment = self._experiment
        tables = self._context.recordings.get(position) or experiment.called_models
        task, seed = experiment.at(position)
        return EpisodeManifest(
            run_id=self._program.run,
            task=task,
            seed=seed,
            robot=experiment.robot,
            episode=experiment.episode,
            services=experiment.services,
            models={r: t.model if isinstance(t, Hosted) else "script" for r, t in tables.items()},
            library_sha256=self._context.library_sha256,
            code_sha256=self._program.code.digest(),
            node=node,
        )

    def _note(self, entry: EpisodeEntry) -> None:
        self._again.discard(entry.position)
        if entry.summary is None or self._bad_setup:
            return
        if entry.summary.infrastructure_error:
            self._failures_in_a_row += 1
            self._last_error, self._bad_setup = entry.summary.error or "", entry.bad_setup
        elif entry.summary.success is not None:
            self._failures_in_a_row = 0


def positions_of(plan: Plan) -> list[int]:
    return cast(list[int], plan.notes)


def _delivery(result: Result, task: str, seed: int) -> EpisodeDelivery:
    """Read a unit's result. A dead runner or an unreadable answer is an infrastructure error."""
    try:
        delivery = EpisodeDelivery.model_validate_json(result.body)
    except ValidationError:
        pass
    else:
        is_ours = (delivery.summary.task, delivery.summary.seed) == (task, seed)
        if is_ours and set(delivery.files.values()) <= result.files.keys():
            return delivery
    error = result.note or "the runner's answer could not be read"
    return EpisodeDelivery(
        summary=EpisodeSummary(
            task=task, seed=seed, status="error", error=error, infrastructure_error=True
        )
    )
