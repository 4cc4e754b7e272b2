"""What each iteration builds on, which relatives it is shown, and which model it asks. It is pure.

The choice for iteration n follows from the run's seed, the members up to n − k, and the choices
for the iterations since, which are in flight. So a resume rebuilds it by choosing again from the
start.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.search.archive import Archive, distance, merit
from explore_cluster.kinds.search.ensemble import Ensemble
from explore_cluster.kinds.search.experiment import Proposer, SearchExperiment
from explore_cluster.kinds.search.population import Member, leaders, pareto_front, rank_of

_STRONG, _DIFFERENT = 2, 2
_MOST_ON_THE_BEST, _LEAST_ON_THE_BEST = 0.95, 0.2
_PATIENCE_WITH_THE_BEST = 15
"""After so many tries without a new best, the share of iterations that build on it has halved."""
_BONUS_FOR_CLIMBING = 8
"""For an elite that beat its parent, and so may be on the way up another hill."""


@dataclass(frozen=True)
class Choice:
    parent: Member
    relatives: Sequence[Member] = ()
    """Others to show: the strongest, and then those least like the parent."""
    model: str | None = None
    island: int = 0
    """Where its child will live."""
    repairs: Member | None = None
    """The failure to mend. It is the parent itself, unless it was invalid and so has no tree."""


class Selector:
    def __init__(self, experiment: SearchExperiment, *, for_baseline: bool = False) -> None:
        self._options = options = experiment.proposer or Proposer()
        self._seed, self._in_flight = experiment.seed, experiment.iterations_in_flight
        self._fixed = bool(experiment.variants)
        kind = "mutate" if for_baseline else experiment.proposer_kind
        self._can_repair = kind in ("model", "agent")
        self._ensemble = Ensemble(options.weights) if kind == "model" else None
        self.archive = Archive(options)
        self._choices: list[Choice] = []
        """By iteration. The seed's is a placeholder."""
        self._known = 0
        self._leaders: list[Member] = []
        self._front: list[Member] = []
        self._wins: list[int] = []
        self._best: Member | None = None
        self._tries: Counter[int] = Counter()
        """By iteration, how often it has been a parent, those in flight included."""
        self._tries_on_the_best = 0

    def choose(self, iteration: int, members: Sequence[Member]) -> Choice:
        """`members` must reach iteration − k. Any later ones are not read."""
        self._choices = self._choices or [Choice(members[0])]
        for following in range(len(self._choices), iteration + 1):
            while self._known <= max(0, following - self._in_flight):
                self._learn(members[self._known], members)
                self._known += 1
            choice = self._choose(following, members)
            self._tries[choice.parent.iteration] += 1
            if self._ensemble:
                chance = random.Random(derived_seed(self._seed, "model", following))
                choice = replace(choice, model=self._ensemble.draw(chance))
            self._choices.append(choice)
        return self._choices[iteration]

    def catch_up(self, members: Sequence[Member]) -> None:
        """Learn all these members, for a report."""
        self.choose(len(members) - 1 + self._in_flight, members)

    def _learn(self, member: Member, members: Sequence[Member]) -> None:
        options = self._options
        if self._ensemble:
            self._ensemble.learn(member, members)
        if member.score is not None and not member.reused_from:
            self._leaders = leaders([*self._leaders, member])[: _STRONG + 1]
            if options.parents == "pareto":
                self._front, self._wins = pareto_front([*self._front, member])
            elif options.parents == "diverse":
                self._settle(member)
        period = options.migration_interval * options.islands
        if member.iteration and member.iteration % period == 0:
            self.archive.migrate()

    def _settle(self, member: Member) -> None:
        """The first candidate that has a score founds every island."""
        best, home = self._best, self._choices[member.iteration].island
        self.archive.add(member, [home] if best else range(self._options.islands))
        if best and rank_of(member.score) > rank_of(best.score):
            self._tries_on_the_best = 0
        self._best = max(member, best or member, key=merit)

    def _choose(self, iteration: int, members: Sequence[Member]) -> Choice:
        chance = random.Random(derived_seed(self._seed, "parent", iteration))
        if self._options.parents == "diverse" and (repair := self._repair(iteration, members)):
            return repair
        if self._fixed or not self._leaders:
            return Choice(members[0])
        if self._best:
            return self._diverse(self._best, chance)
        parent = chance.choices(self._front, self._wins)[0] if self._front else self._leaders[0]
        return Choice(parent, self._strong(parent))

    def _repair(self, iteration: int, members: Sequence[Member]) -> Choice | None:
        """Each failure gets one try, in the first iteration that knows of it."""
        if not self._can_repair or iteration <= self._in_flight:
            return None
        failed = members[iteration - self._in_flight]
        earlier = self._choices[failed.iteration]
        if not failed.has_failed or failed.reused_from or earlier.repairs:
            return None
        parent = failed if failed.kind == "scored" else members[failed.parent_iteration]
        return Choice(parent, island=earlier.island, repairs=failed)

    def _diverse(self, best: Member, chance: random.Random) -> Choice:
        """Build on the best while that pays, and otherwise on an elite that is far from it."""
        staleness = self._tries_on_the_best / _PATIENCE_WITH_THE_BEST
        if chance.random() < max(_LEAST_ON_THE_BEST, _MOST_ON_THE_BEST / (1 + staleness**2)):
            self._tries_on_the_best += 1
            island, parent = self._choices[best.iteration].island, best
        else:
            island, parent = self._explore(best, chance)
        niche_of, own = self.archive.niche_of, self.archive.niche_of(parent)
        others = [each for each in self.archive.elites(island) if each is not parent]
        unlike = sorted(others[_STRONG:], key=lambda each: -distance(niche_of(each), own))
        return Choice(parent, [*others[:_STRONG], *unlike[:_DIFFERENT]], island=island)

    def _explore(self, best: Member, chance: random.Random) -> tuple[int, Member]:
        """Draw an island and one of its elites. Each try makes that elite less likely, even before
        its result is in, which spreads the proposals in flight."""
        crowded = self.archive.niche_of(best)
        elites, weights = [], []
        for island, held in enumerate(self.archive.islands):
            for niche, elite in held.items():
                far = 1 + (distance(niche, crowded) if self.archive.axes else 0)
                climbed = rank_of(elite.score) > rank_of(
                    self._choices[elite.iteration].parent.score
                )
                bonus = _BONUS_FOR_CLIMBING if climbed else 1
                elites.append((island, elite))
                weights.append(bonus * far**4 / (1 + self._tries[elite.iteration]) ** 2)
        return chance.choices(elites, weights)[0]

    def _strong(self, parent: Member) -> list[Member]:
        return [each for each in self._leaders if each is not parent][:_STRONG]
