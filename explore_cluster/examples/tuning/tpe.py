"""Optuna's tree-structured Parzen estimator, as a planner."""

import math
from typing import Any

import optuna
from tuning import SPACE

optuna.logging.set_verbosity(optuna.logging.WARNING)


class TPE:
    def __init__(self, startup_trials: int = 10) -> None:
        self.startup_trials = startup_trials

    def ask(self, count: int, *, epoch: int, seed: int) -> list[dict[str, Any]]:
        if epoch == 1:  # Each replicate has a seed of its own.
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=self.startup_trials)
            self.study = optuna.create_study(direction="minimize", sampler=sampler)
        items = []
        for trial in [self.study.ask() for _ in range(count)]:
            settings = {n: trial.suggest_float(n, *span, log=True) for n, span in SPACE.items()}
            items.append({"item_id": f"trial-{trial.number}", "trial": trial.number, **settings})
        return items

    def tell(self, results: list[Any]) -> None:
        for result in results:
            loss = float(result.records[0].get("loss", "inf"))  # A failed trial has none.
            self.study.tell(result.item["trial"], math.inf if math.isnan(loss) else loss)
