"""The one track of a run of episodes: it plans the grid a few episodes at a time."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from pydantic import BaseModel, ValidationError

from explore_cluster.base.text import count
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.units import PlanOptions, Result, Unit
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.kinds.episodes.folders import EpisodeManifest, write_folder
from explore_cluster.kinds.episodes.grid import Grid, Trial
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

_USUAL_EPOCH = 8
_EPISODES_A_SLOT = 4
"""In flight on a large fleet. Epochs fold in order, so a slow episode holds up those behind it."""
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
    recordings: Mapping[Trial, dict[str, Script]]
    """In a replay."""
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
        grid = Grid(experiment, program.run, directory.read_manifest().extensions)
        self._trials, self._settled = grid.trials, grid.settled
        self._state, self._epoch, self._slots = EpisodesState(), 0, 0
        self._again: set[int] = set()
        self._failures_in_a_row: Counter[str | None] = Counter()
        """By policy, so that one which works cannot hide one which does not."""
        self._last_errors: dict[str | None, str] = {}
        self._last_error, self._bad_setup = "", False
        self._broken: str | None = None
        """Why the run plans no more, once too many episodes in a row have failed."""

    def reopens(self, checkpoint: Checkpoint) -> bool:
        state = EpisodesState.of(checkpoint, History(self._directory, self.folder))
        return state.reached < len(self._trials)

    def restore(self, checkpoint: Checkpoint) -> None:
        self._state = EpisodesState.of(checkpoint, History(self._directory, self.folder))
        # Whoever resumes may have mended the cause.
        self._again = {each for each in self._state.failed if each >= self._settled}

    def retire(self) -> None:
        pass

    def figures(self) -> dict[str, float]:
        state = self._state
        return {"successes": state.successes, "episodes": state.scored, "errors": len(state.failed)}

    def tally(self) -> str:
        done = self._state.reached - len(self._state.owed) - len(self._again)
        return f"{done:,} of {count(self._experiment.size, 'episode')} done"

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        if self._bad_setup:
            return Stop(reason="bad_setup", failure=self._last_error)
        in_flight = sum(len(each.units) for each in pending)
        if not self._state.scored and in_flight >= _EPISODES_ON_TRIAL:
            return None
        positions = self._next_positions(pending)
        if positions and not self._broken:
            units = [self._unit(position) for position in positions]
            return Plan(epoch=epoch, planned_at=seconds, units=units, notes=[*positions])
        if pending:
            return None
        failure = self._unscored() or self._broken
        return Stop(reason="persistent_failure", failure=failure) if failure else _DONE

    def fold(self, epoch_results: EpochResults) -> Folded:
        entries = [
            self._entry(position, epoch_results.results.get(place))
            for place, position in enumerate(positions_of(epoch_results.plan))
        ]
        for entry in entries:
            self._state.add(entry)
            self._note(entry)
        self._slots = min(epoch_results.slots, self._experiment.worker_count or epoch_results.slots)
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
        wanted = max(_USUAL_EPOCH * self.epochs_in_flight, _EPISODES_A_SLOT * self._slots)
        at_once = 1 if self._experiment.robot.name else min(wanted, self._experiment.size)
        size = math.ceil(at_once / self.epochs_in_flight)
        return list(itertools.islice(itertools.chain(due, fresh), size))

    def _unit(self, position: int) -> Unit:
        experiment, trial = self._experiment, self._trials[position]
        job = EpisodeJob(**trial._asdict(), scripts=self._context.recordings.get(trial))
        queue, keys = route_of(experiment.robot)
        return Unit(
            # Monitors show the label, and a person who judges must not learn the policy from it.
            label=(trial._replace(policy=None) if experiment.robot.name else trial).label,
            payload=job.model_dump_json(exclude_none=True),
            queue=queue,
            keys=list(keys),
            timeout=unit_timeout(experiment.episode, experiment.called_models.values()),
        )

    def _entry(self, position: int, result: Result | None) -> EpisodeEntry:
        if result is None:
            return EpisodeEntry(position=position)
        trial = self._trials[position]
        delivery = _delivery(result, trial)
        return EpisodeEntry(
            position=position,
            summary=delivery.summary,
            bad_setup=delivery.bad_setup,
            files=write_folder(self._directory, self._manifest(trial, result.node), delivery),
            node=result.node,
            attempt=result.attempt,
            setbacks=result.setbacks,
            traceback=result.trace,
            output=result.output,
        )

    def _manifest(self, trial: Trial, node: str) -> EpisodeManifest:
        experiment = self._experiment
        tables = self._context.recordings.get(trial) or experiment.called_models
        return EpisodeManifest(
            run_id=self._program.run,
            **trial._asdict(),
            policy_table=experiment.policies.get(trial.policy or ""),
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
        policy = entry.summary.policy
        if entry.summary.infrastructure_error:
            self._failures_in_a_row[policy] += 1
            self._last_error, self._bad_setup = entry.summary.error or "", entry.bad_setup
            self._last_errors[policy] = self._last_error
        elif entry.summary.success is not None:
            self._failures_in_a_row[policy] = 0
        worst, times = max(self._failures_in_a_row.items(), key=lambda e: e[1], default=(None, 0))
        is_broken = times >= _MOST_FAILURES_IN_A_ROW
        self._broken = self._failure("several episodes in a row", worst) if is_broken else None

    def _unscored(self) -> str | None:
        """The run's failure, if the model or one of the policies has no score at all."""
        state = self._state
        tried = Counter(trial.policy for trial in self._trials[: state.reached])
        failed = Counter(self._trials[position].policy for position in state.failed)
        hopeless = (policy for policy in failed if failed[policy] == tried[policy])
        return next((self._failure("every episode", policy) for policy in hopeless), None)

    def _failure(self, which: str, policy: str | None) -> str:
        whose, error = f" of {policy}" if policy else "", self._last_errors.get(policy, "")
        return f"the infrastructure failed in {which}{whose}, last with: {error}"


def positions_of(plan: Plan) -> list[int]:
    return cast(list[int], plan.notes)


def _delivery(result: Result, trial: Trial) -> EpisodeDelivery:
    """Read a unit's result. A dead runner or an unreadable answer is an infrastructure error."""
    try:
        delivery = EpisodeDelivery.model_validate_json(result.body)
    except ValidationError:
        pass
    else:
        summary = delivery.summary
        is_ours = (summary.task, summary.seed, summary.policy) == trial
        if is_ours and set(delivery.files.values()) <= result.files.keys():
            return delivery
    error = result.note or "the runner's answer could not be read"
    return EpisodeDelivery(
        summary=EpisodeSummary(
            **trial._asdict(), status="error", error=error, infrastructure_error=True
        )
    )
