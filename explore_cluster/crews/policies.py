"""The policies that need no model. They are pure: the same inputs give the same crew."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Pool(NamedTuple):
    """All that a policy knows, in the order of its parameters."""

    live: Sequence[str]
    """The live nodes that no other arm's crew has, sorted by name."""
    size: int
    seed: int
    deaths: Mapping[str, int]
    draws: int
    """How many crews the arm has had."""

    def flaw_in(self, crew: object) -> str | None:
        """Why an answer is not `size` distinct live nodes."""
        if not isinstance(crew, list | tuple | set | frozenset):
            return "it is not a list of names"
        live = set(self.live)
        for name in crew:
            if not (isinstance(name, str) and name in live):
                return f"{name!r:.60} is not among the live nodes"
        if len(set(crew)) < len(crew):
            return "it names a node twice"
        return None if len(crew) == self.size else f"it names {len(crew)}, not {self.size}"


Policy = Callable[[Sequence[str], int, int, Mapping[str, int], int], Sequence[str]]


def first_by_name(
    live: Sequence[str], size: int, seed: int, deaths: Mapping[str, int], draws: int
) -> Sequence[str]:
    return live[:size]


def seeded_sample(
    live: Sequence[str], size: int, seed: int, deaths: Mapping[str, int], draws: int
) -> Sequence[str]:
    """Each draw has a stream of its own, so a resumed run goes on where it was."""
    # Python promises the same numbers in every version for `random()`, but not for `sample()`.
    rng, left = random.Random(f"crew {seed} {draws}"), list(live)
    return [left.pop(int(rng.random() * len(left))) for _ in range(size)]


def fewest_deaths(
    live: Sequence[str], size: int, seed: int, deaths: Mapping[str, int], draws: int
) -> Sequence[str]:
    return sorted(live, key=deaths.__getitem__)[:size]


BUILT_IN: dict[str, Policy] = {
    "static": first_by_name,
    "random": seeded_sample,
    "agent": fewest_deaths,
}
