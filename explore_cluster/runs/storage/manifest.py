"""`manifest.json`: a run's experiment, code, status and spend."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from explore_cluster.base.text import shortened
from explore_cluster.fleet.protocol.program import Code, RunId
from explore_cluster.runs.caps import ArmSpend, Spend
from explore_cluster.runs.registry import KindName
from explore_cluster.version import VERSION

FORMAT_VERSION = 2

Fields = dict[str, JsonValue]
Status = Literal["running", "passed", "failed", "aborted"]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def digest_of(fields: Fields) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


class CodeChange(BaseModel):
    at: datetime
    before: str
    after: str
    files: list[str]


class Growth(BaseModel):
    """A field that grew. `before` is null for a table that is new, and `after` for a limit that
    was removed."""

    field: str
    before: JsonValue
    after: JsonValue

    def __str__(self) -> str:
        if self.before is None or self.after is None:
            return f"{self.field} was {'added' if self.before is None else 'removed'}"
        return f"{self.field} went from {json.dumps(self.before)} to {json.dumps(self.after)}"


class Extension(BaseModel):
    """One launch that gave a stored run more to do."""

    at: datetime
    had_passed: bool
    """If so, whoever extended it had seen a verdict."""
    changes: list[Growth]
    requests: list[str] = []
    """The options of the command that asked for work, such as `--retry-failed`."""

    def __str__(self) -> str:
        return shortened("; ".join([*map(str, self.changes), *self.requests]), 400)


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    product_version: str = VERSION
    run_id: RunId
    kind: KindName
    name: str
    status: Status = "running"
    reason: str | None = None
    """Why an aborted run stopped."""
    error: str | None = None
    """Why a failed run failed."""
    traceback: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    active_minutes: float = 0
    spend: Spend = Spend()
    spend_by_track: dict[str, ArmSpend] = {}
    journal_entries: int = 0
    """How many entries of the accounting journal `spend` includes."""
    experiment: Fields
    experiment_sha256: str
    traits: Fields
    """What the user's code, and not the experiment file, decides about the run."""
    data: dict[str, str] = {}
    """For each data set, its hash, or its path if it is on the nodes."""
    servers: dict[str, str] = {}
    """For each server, a hash of its command and its files."""
    code: Code
    code_sha256: str
    coordinator_code: dict[str, str] = {}
    """The hashes of the files of plug-ins that no node runs, such as planners."""
    code_changes: list[CodeChange] = []
    extensions: list[Extension] = []
    folder: str | None = None
    """Where the experiment's file was, at the latest launch."""

    def changed_files(self, code: Code, coordinator_code: Mapping[str, str]) -> list[str]:
        """Those that differ from the run's. A file that only a new planner needs is no change."""
        own = (n for n, known in self.coordinator_code.items() if coordinator_code.get(n) != known)
        return sorted({*self.code.differences(code), *own})

    def extension_caveat(self) -> str:
        """A sentence, after a space, that ends a verdict if the run grew after it had passed."""
        times = sum(each.had_passed for each in self.extensions)
        return (
            f" The run was extended {'once' if times == 1 else f'{times} times'} after it had "
            "passed, which makes a false winner likelier."
            if times
            else ""
        )
