"""The episodes of a run, in the order in which they are planned."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.runs.storage.manifest import Extension


class Trial(NamedTuple):
    """What names an episode."""

    task: str
    seed: int
    policy: str | None = None

    @property
    def label(self) -> str:
        return "/".join(str(part) for part in self if part is not None)


class _Axes(NamedTuple):
    tasks: list[str]
    seeds: list[int]
    policies: list[str]


class Grid:
    """Gives each episode its position, which is stored.

    What an extension adds comes after all that the run had, so that no position changes.
    """

    def __init__(
        self, experiment: EpisodesExperiment, run_id: str, extensions: Sequence[Extension] = ()
    ) -> None:
        self._experiment, self._run_id = experiment, run_id
        stages = [_Axes(experiment.tasks, experiment.seeds, sorted(experiment.policies))]
        for extension in reversed(extensions):
            stages.insert(0, _before(stages[0], extension))
        found: dict[Trial, None] = {}
        self.settled = 0
        """The episodes below this position belong to a run that passed, and never run again."""
        for axes, extension in itertools.zip_longest(stages, extensions):
            found |= dict.fromkeys(self._in_order(axes))
            if extension and extension.had_passed:
                self.settled = len(found)
        self.trials = list(found)

    def _in_order(self, axes: _Axes) -> Iterator[Trial]:
        experiment, scenes = self._experiment, list(itertools.product(axes.tasks, axes.seeds))
        servers = {experiment.policies[name].server for name in axes.policies} - {None}
        if not axes.policies:
            yield from itertools.starmap(Trial, scenes)
        elif experiment.robot.name:
            # The light changes and motors warm up, and whoever judges must not know who is next.
            for scene in scenes:
                trials = (Trial(*scene, policy) for policy in axes.policies)
                yield from sorted(trials, key=lambda each: derived_seed(self._run_id, each.label))
        elif len(servers) > 1:  # They may share a GPU, and would be swapped at each episode.
            yield from (Trial(*scene, policy) for policy in axes.policies for scene in scenes)
        else:
            yield from (Trial(*scene, policy) for scene in scenes for policy in axes.policies)


def _before(axes: _Axes, extension: Extension) -> _Axes:
    earlier = {change.field: change.before for change in extension.changes}
    return _Axes(
        cast(list[str], earlier.get("tasks", axes.tasks)),
        cast(list[int], earlier.get("seeds", axes.seeds)),
        [name for name in axes.policies if earlier.get(f"policies.{name}", name) is not None],
    )
