"""What a replay plays: a schedule, and a selector for each arm. It comes from a file or a run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import apply_override, read_toml, validate
from explore_cluster.crews.decisions import CrewChoice, Decision, Provenance
from explore_cluster.crews.history import CrewHistory
from explore_cluster.crews.log import CrewLog, read_crew_log
from explore_cluster.crews.policies import BUILT_IN, Pool
from explore_cluster.crews.replay_file import ReplayFile
from explore_cluster.crews.roster import ChurnEvent, Vacancy
from explore_cluster.crews.selectors import BuiltInSelector, Selector, make_selector
from explore_cluster.models.metering import check_prices
from explore_cluster.models.table import inline_model_files
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.spend.reservations import Account, LimiterChannel
from explore_cluster.runs.storage.directory import RunDirectory

_ONLY_ARM = "crew"
_LIVE_STEP_SECONDS = 0.001


@dataclass(frozen=True)
class Scenario:
    seed: int
    selectors: Mapping[str, Selector]
    schedule: Callable[[int], Sequence[ChurnEvent]]
    """Gives the churn events for a seed."""
    live: Sequence[str] = ()
    """The nodes that are live at the start."""
    end: int = 0
    """The step at which unfinished waits stop counting, if it is later than the last event."""
    step_seconds: float | None = None
    """Known only for a real run's churn."""
    recorded: Sequence[Decision] | None = None
    """What a real run decided, if these are its own policies."""
    caps: Caps = field(default_factory=Caps)
    fingerprint_salt: str = ""

    def play(self, events: Iterable[ChurnEvent], channel: LimiterChannel) -> CrewHistory:
        def choose(vacancy: Vacancy) -> CrewChoice:
            return self.selectors[vacancy.arm].choose(vacancy.pool, channel, Account())

        provenance = {arm: selector.provenance for arm, selector in self.selectors.items()}
        history = CrewHistory.begin(self.seed, provenance, self.live)
        history.play(events, choose)
        history.roster.t = max(history.roster.t, self.end)
        return history


class _RecordedSelector:
    """Repeats a run's recorded choices, since a replay lacks the model or code that made them."""

    def __init__(self, provenance: Provenance, decisions: Iterable[Decision]) -> None:
        self.provenance, self._decisions = provenance, list(decisions)

    def choose(self, pool: Pool, channel: LimiterChannel, account: Account) -> CrewChoice:
        return self._decisions[pool.draws]


def read_scenario(path: Path, overrides: Sequence[str] = ()) -> Scenario:
    """`path` is a replay file, or the directory of a run that had crews."""
    path = path.expanduser()
    if path.is_dir():
        if overrides:
            raise InputError(f'--set needs a replay file; write one with recorded = "{path}"')
        return _as_it_ran(_crew_log_in(path))
    fields, folder = read_toml(path), path.absolute().parent
    for assignment in overrides:
        apply_override(fields, assignment)
    inline_model_files(fields, folder, str(path))
    file = validate(ReplayFile, fields, path)
    try:
        return _as_written(file, folder)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _as_written(file: ReplayFile, folder: Path) -> Scenario:
    check_prices(file.models, [file.spend])
    crew_log = _crew_log_in(folder / Path(file.recorded).expanduser()) if file.recorded else None
    selector = make_selector(file, folder, file.models, confirmatory=file.confirmatory)
    absent = set(file.absent)

    def schedule(seed: int) -> Sequence[ChurnEvent]:
        if crew_log:
            return crew_log.events
        listed = (ChurnEvent(each.t, each.kind, each.node) for each in file.events or ())
        churn = file.churn.draw(seed, file.nodes, absent) if file.churn else listed
        return [ChurnEvent(0, "open", _ONLY_ARM), *churn]

    unseeded = "seed" not in file.model_fields_set
    return Scenario(
        seed=crew_log.history.seed if crew_log and unseeded else file.seed,
        selectors=dict.fromkeys(crew_log.history.provenance if crew_log else [_ONLY_ARM], selector),
        schedule=schedule,
        live=[name for name in file.nodes if name not in absent],
        end=file.churn.steps if file.churn else 0,
        step_seconds=_LIVE_STEP_SECONDS if crew_log else None,
        caps=file.spend,
        fingerprint_salt=file.fingerprint_salt,
    )


def _as_it_ran(crew_log: CrewLog) -> Scenario:
    history, selectors = crew_log.history, dict[str, Selector]()
    for arm, (*_, latest) in history.provenance.items():
        if latest.policy in BUILT_IN and latest.backend != "model":
            selectors[arm] = BuiltInSelector(latest.policy, latest.size)
        else:
            selectors[arm] = _RecordedSelector(
                latest, (d for d in history.decisions if d.arm_key == arm)
            )
    events = crew_log.events
    if history.roster.vacancy():
        raise InputError("the run is in the middle of choosing a crew; let it go on, or resume it")
    return Scenario(
        history.seed,
        selectors,
        lambda _: events,
        step_seconds=_LIVE_STEP_SECONDS,
        recorded=history.decisions,
    )


def _crew_log_in(path: Path) -> CrewLog:
    directory = RunDirectory(path)
    directory.read_manifest()
    if crew_log := read_crew_log(directory):
        return crew_log
    raise InputError(f"{directory.path} recorded no churn; name a run in which an arm had a crew")
