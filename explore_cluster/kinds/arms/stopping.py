"""The rules that stop an arm, and the state that they need from each epoch."""

from collections.abc import Sequence

from explore_cluster.base.text import count
from explore_cluster.kinds.arms.experiment import Arm
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.kinds.arms.state import ReplicateState
from explore_cluster.runs.outages import ends_in_outage
from explore_cluster.runs.tracks import Stop

NO_SEEDS = Stop(reason="seed_queue_empty", final=True)
MAX_EPOCHS = Stop(reason="max_epochs")
PERSISTENT_FAILURE = "persistent_failure"
_USUAL_FAILING_EPOCHS = Arm.model_fields["persistent_failure_epochs"].default


def only_errors(entries: Sequence[UnitEntry]) -> list[Record]:
    """The epoch's errors, if no item had a result. A group's prefix is no item."""
    errors = []
    for record in (record for entry in entries for record in entry.records):
        if record.failed:
            errors.append(record)
        elif record.execution_status == "ok" and record.record_kind != "shared_prefix":
            return []
    return errors


def note_epoch(
    state: ReplicateState,
    arm: Arm,
    entries: Sequence[UnitEntry],
    seconds: float,
    improved: bool = False,
) -> None:
    """`improved` says whether the epoch bettered the objective."""
    records = [record for entry in entries for record in entry.records]
    ran = [record for record in records if record.execution_status != "skipped"]
    state.cut_short = len(ran) < len(records)
    state.recent_epoch_seconds = [*state.recent_epoch_seconds, seconds][
        -arm.duration_guard_epochs :
    ]
    if errors := only_errors(entries):  # Errors say nothing about saturation.
        state.failing_epochs += 1
        if state.failing_records or not state.cut_short:  # Bad items alone can fill a cut epoch.
            state.failing_records += len(errors)
        if error := errors[-1].adapter_error:
            state.last_error = f"{error.type}: {error.message}"
    elif ran:
        found = improved or any(record.novel_value > 0 for record in ran)
        state.barren_epochs = 0 if found else state.barren_epochs + 1
        state.failing_epochs, state.failing_records = 0, 0
        state.last_error = state.before_failures = None


def is_beyond_last(arm: Arm, epoch: int) -> bool:
    """Whether the epoch is past `max_epochs`. Such an epoch runs only the items that a spend cap
    skipped, after the cap was raised."""
    return epoch > (arm.max_epochs or epoch)


def reason_to_stop(
    state: ReplicateState, arm: Arm, title: str, epoch: int, seconds: float
) -> Stop | None:
    """Why this epoch should not be planned, if it should not."""
    left = arm.budget_minutes * 60 - seconds
    if epoch == 1:
        return None
    if is_beyond_last(arm, epoch) and not state.cut_short:
        return MAX_EPOCHS
    if left <= 0:
        return Stop(reason="budget_exhausted")
    if is_beyond_last(arm, epoch):
        return None
    if left < arm.duration_guard_factor * max(state.recent_epoch_seconds, default=0):
        return Stop(reason="duration_guard")
    if arm.saturation_epochs and state.barren_epochs >= arm.saturation_epochs:
        return Stop(reason="saturated", final=True)
    if state.failing_epochs >= arm.persistent_failure_epochs:
        return _outage(state, title)
    return None


def conclusion(state: ReplicateState, arm: Arm, title: str, epochs: int, stop: Stop) -> Stop:
    """The final stop: `stop`, or a failure if no item had a result or the arm ended in an
    outage."""
    totals = state.totals
    if stop.outage or state.last_error is None:
        return stop
    if totals.error_count == totals.record_count or state.failing_epochs >= epochs:
        return _outage(state, title)
    if state.failing_epochs >= arm.persistent_failure_epochs:
        return _outage(state, title)
    if arm.persistent_failure_epochs > _USUAL_FAILING_EPOCHS:  # The user expects such epochs.
        return stop
    # Errors from refunded outages say nothing of how often items fail.
    errors, records = (
        n - state.given_back_errors for n in (totals.error_count, totals.record_count)
    )
    return _outage(state, title) if ends_in_outage(state.failing_records, errors, records) else stop


def _outage(state: ReplicateState, title: str) -> Stop:
    epochs, before = state.failing_epochs, state.before_failures
    span = f" for {count(epochs, 'epoch')}{' in a row' if epochs > 1 else ''}" if epochs else ""
    return Stop(
        reason=PERSISTENT_FAILURE,
        outage=f"arm {title} had nothing but errors{span}; the last was {state.last_error}",
        outage_began=before.seconds if before else state.seconds,
    )
