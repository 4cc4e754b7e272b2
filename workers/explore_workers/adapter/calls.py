"""Calling an adapter's methods during one attempt, and turning their errors into records."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import describe, short_message
from explore_cluster.base.methods import Method
from explore_cluster.base.plain import Malformed
from explore_cluster.fleet.protocol.handlers import ARTIFACTS, Attempt, trace_of, with_include_hint
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.arms.items import Identity, ItemJob, JobMember
from explore_cluster.kinds.arms.records import AdapterError, Record, Stage
from explore_workers.adapter.reading import read_records


class AdapterCalls:
    """Makes one attempt's calls to the adapter, times each, and collects the errors raised."""

    def __init__(
        self,
        method: Callable[[str], Method],
        job: ItemJob,
        attempt: Attempt,
        context: Mapping[str, Any],
        *,
        sent: bool,
    ) -> None:
        """`sent` says that the working folder holds only the files that the run sent."""
        self._sent = sent
        self._method, self.job, self._attempt, self._context = method, job, attempt, context
        self._errors: list[BaseException] = []
        self._began = time.perf_counter()

    @property
    def minutes(self) -> float:
        """The time since the latest call began."""
        return (time.perf_counter() - self._began) / 60

    @property
    def should_stop(self) -> bool:
        """Whether to skip a group's remaining items: after a spend denial, or a fatal error."""
        denied = self._context["models"].exhausted is not None
        return denied or (self.job.policy == "fatal" and bool(self._errors))

    def call(self, name: str, /, *arguments: object, **context: object) -> Any:
        self._began = time.perf_counter()
        return self._method(name)(*arguments, **self._context, **context)

    def execute(self, member: JobMember, stage: Stage | None = None) -> list[Record]:
        identity = Identity.of(member.item)
        try:
            returned = self.call("execute", member.item, seed=member.seed)
            return read_records(returned, identity, self.minutes, self.keep)
        except BaseException as error:
            return [self.failure(error, identity, stage)]

    def keep(self, path: Path) -> str:
        """Send a file to the run directory. A relative path is looked for in `run_root` first."""
        beside = self._context["run_root"] / path
        return f"{ARTIFACTS}/{self._attempt.keep_file(beside if os.path.lexists(beside) else path)}"

    def note(self, error: BaseException) -> AdapterError:
        """Remember an error for the attempt's outcome, and return it as a record stores it."""
        self._errors.append(error)
        kind = "ValueError" if isinstance(error, Malformed) else type(error).__name__
        return AdapterError(type=kind, message=self._hinted(short_message(error), error))

    def failure(self, error: BaseException, identity: Identity, stage: Stage | None) -> Record:
        """Remember an error, and return the error record of the item that raised it."""
        noted = self.note(error)
        return Record.of_error(
            identity,
            noted.type,
            noted.message,
            duration_minutes=self.minutes,
            retryable_infra_error=is_retryable(error),
            episode_stage=stage,
        )

    def outcome(self, records: list[Record]) -> AttemptOutcome:
        """A unit is tried again if any of its records is a retryable error."""
        if not self._errors:
            return AttemptOutcome(status="ok")
        retry = any(record.failed and record.retryable_infra_error for record in records)
        trace = "\n".join(map(trace_of, self._errors[:8]))
        note = self._hinted(describe(self._errors[0]), self._errors[0])
        return AttemptOutcome(status="error", retry=retry, note=note, trace=trace)

    def _hinted(self, message: str, error: BaseException) -> str:
        return with_include_hint(message, error, sent=self._sent)


def is_retryable(error: BaseException) -> bool:
    return bool(getattr(error, "retryable_infra_error", False))
