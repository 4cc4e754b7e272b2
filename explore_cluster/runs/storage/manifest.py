"""`manifest.json`: a run's experiment, code, status and spend."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from explore_cluster.fleet.protocol.program import Code, RunId
from explore_cluster.runs.caps import ArmSpend, Spend
from explore_cluster.runs.registry import KindName
from explore_cluster.version import VERSION

FORMAT_VERSION = 1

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
    code: Code
    code_sha256: str
    code_changes: list[CodeChange] = []
