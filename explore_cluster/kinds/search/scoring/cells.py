"""A scoring cell, as it goes to a scorer node and comes back.

The program's handler is `SCORER_HANDLER`, with `ScorerSettings`. A unit's payload is a `Cell`,
and its timeout is `unit_timeout`. Every hash in either must be among the plan's `files`.

Only a result whose status is `ok` has a `CellResult` as its body. Any other status is a failure of
the infrastructure or of the scorer, and must never be folded as a score or as a failed cell.
An error whose note is `SPEND_EXHAUSTED` means that a cap denied the scorer's call to a model.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, JsonValue, StringConstraints, model_validator

from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.program import RelativePath

SCORER_ROLE = "scorer"
"""The role, among the program's plug-ins, of a `python` scorer's function."""

Files = dict[RelativePath, Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]]
"""The SHA-256 of each file, by its relative path."""

_STARTING_SECONDS = 120
_IMPORT_AND_STAGES = 4


class ScorerOptions(Options):
    """The options of a `[scorer]` table that nodes act on."""

    timeout_seconds: float = Field(default=300, gt=0, le=30 * 86400)
    """How long the candidate may run in one cell, in all. Past that, the cell fails."""
    judge_timeout_seconds: float = Field(default=600, gt=0, le=30 * 86400)
    """Extra time for a `python` scorer's own work. If a cell passes both limits, it is tried
    again."""
    memory_mib: int = Field(default=4096, ge=256, le=2**24)
    """The sandbox's limit on memory."""
    disk_mib: int = Field(default=512, ge=16, le=2**24)
    """The sandbox's limit on files."""
    processes: int = Field(default=32, ge=1, le=4096)
    """The sandbox's limit on processes."""
    threads: int = Field(default=256, ge=1, le=16384)
    """The sandbox's limit on threads."""
    preload: list[Annotated[str, StringConstraints(pattern=r"^\w+(\.\w+)*$")]] = []
    """Installed modules, besides numpy, that a warm sandbox imports before it has a candidate."""
    gateway: str | None = None
    """Which of `[models]` the candidate itself may call, through the gateway in its sandbox."""
    max_calls_per_cell: int | None = Field(default=None, ge=1)
    """With `gateway`: a candidate that tries to make more calls fails the cell."""
    max_cost_usd_per_cell: float | None = Field(default=None, gt=0)
    """With `gateway`: a call whose worst case would pass this fails the cell."""
    cascade: bool = True
    """`openevolve`: whether `evaluate_stage1` to `3` run, where they exist."""
    cascade_thresholds: list[float] = Field(default=[0.5, 0.75, 0.9], min_length=1)
    """`openevolve`: the fitness needed to go on from each stage to the next."""
    timeout_per_stage: bool = False
    """`openevolve`: whether each stage gets all of `timeout_seconds`."""
    feature_dimensions: list[str] = []
    """`openevolve`: metrics that describe a program, and are left out of the mean."""


class ScorerSettings(BaseModel):
    kind: Literal["python", "openevolve"]
    options: ScorerOptions = ScorerOptions()
    evaluator: RelativePath | None = None
    """`openevolve`: which of `files` is the evaluator."""
    files: Files = {}
    """`openevolve`: the evaluator, its siblings and its data. They run only in the sandbox, so they
    travel as a tree does and are no part of the program's code: no node needs to allow them."""
    executable: list[RelativePath] = []
    """Those of `files` that are executable."""
    converts_numbers: bool = True
    """`openevolve`: whether a Decimal, say, is a number. The first release took it for text."""

    @property
    def unit_timeout(self) -> float:
        has_more_to_do = self.kind == "python" or self.options.gateway  # Open calls must end.
        judging = self.options.judge_timeout_seconds if has_more_to_do else 0
        periods = _IMPORT_AND_STAGES if self.options.timeout_per_stage else 1
        return periods * self.options.timeout_seconds + judging + _STARTING_SECONDS


class Cell(BaseModel):
    tree: Files
    executable: list[RelativePath] = []
    """Those of the tree's files that are executable."""
    program: RelativePath | None = None
    """The tree's main file: what `evaluate` is given. A tree of one file need not name it."""
    task: JsonValue = None
    attempt: int = 0
    """Which repetition of the task this is."""
    seed: int = Field(default=0, ge=0)
    """Seeds `random` and `numpy.random` in the sandbox, so a cell that runs again scores alike."""
    options: dict[str, JsonValue] = {}
    """The profile's options, for a `python` scorer."""
    track: str = ""
    """The folder of the track that a `python` scorer's calls to models are charged to."""


FailureKind = Literal["exception", "timeout", "memory", "limit", "crash", "not_finite", "evaluator"]


class Failure(BaseModel):
    """Why a cell has no reward.

    `evaluator` means that the evaluator raised, or returned something that is no verdict. The
    candidate's output may have caused that, so it fails the cell; on the seed it must fail the run.
    """

    kind: FailureKind
    message: str
    trace: str | None = None


class CellResult(BaseModel):
    """A cell's reward or its failure, never both. The coordinator decides whether it passed."""

    reward: FiniteFloat | None = None
    failure: Failure | None = None
    metrics: dict[str, FiniteFloat] = {}
    feedback: str = ""
    artifacts: dict[str, str] = {}
    """Short texts by name, which a proposer may be shown."""
    files: dict[str, str] = {}
    """The artifacts that are binary or long, as paths in the run directory."""
    transcript: str | None = None
    """The path in the run directory of the candidate's calls through its gateway, if any."""
    stdout: str = ""
    seconds: float = 0
    """The candidate's time in the sandbox."""
    unsandboxed: bool = False
    """The node's owner had turned the sandbox off."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.reward is None) == (self.failure is None):
            raise ValueError("a cell has either a reward or a failure")
        return self
