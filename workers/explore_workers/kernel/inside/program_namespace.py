"""The names that a program of the `kernel` queue starts with: `emit`, `flag`, `item`, `seed`."""

from typing import Any

from explore_workers.kernel import cell
from explore_workers.kernel.inside.random_seeds import seed_everything


def namespace(item: dict[str, Any], seed: int) -> dict[str, Any]:
    keys: list[str] = []
    flags: dict[str, float] = {}

    def emit(*observation_keys: object) -> None:
        """Report observation keys."""
        keys.extend(map(str, observation_keys))

    def flag(name: object, weight: float = 1) -> None:
        """Report a weighted flag."""
        flags[str(name)] = float(weight)

    cell.after_each.append(lambda: cell.set_state(observation_keys=keys, weighted_flags=flags))
    seed_everything(seed)
    return {"emit": emit, "flag": flag, "item": item, "seed": seed}
