"""Train a small neural network to fit a curve, with the settings that an item names."""

from typing import Any

import numpy as np

# Each setting's range. All are searched on a log scale.
SPACE = {
    "learning_rate": (1e-4, 3.0),
    "friction": (0.01, 1.0),  # 1 − momentum
    "weight_decay": (1e-6, 1.0),
    "initial_scale": (0.01, 30.0),
}


class Train:
    def __init__(self, steps: int = 150, width: int = 16) -> None:
        self.steps, self.width = steps, width

    def execute(self, item: dict[str, Any], *, seed: int) -> dict[str, float]:
        """The loss on points that training never saw. It is NaN if training diverged."""
        rng = np.random.default_rng(seed)
        x, unseen = rng.uniform(-1, 1, (2, 64, 1))
        slope, shift = rng.normal(0, item["initial_scale"], (2, self.width))
        weights = np.stack([slope, shift, np.zeros(self.width)])
        velocity = np.zeros_like(weights)
        with np.errstate(all="ignore"):
            for _ in range(self.steps):
                hidden = np.tanh(x * weights[0] + weights[1])
                error = (hidden @ weights[2] - curve(x))[:, None]
                inner = error * weights[2] * (1 - hidden**2)
                gradient = np.stack([inner * x, inner, error * hidden]).mean(axis=1)
                velocity *= 1 - item["friction"]
                velocity -= item["learning_rate"] * (gradient + item["weight_decay"] * weights)
                weights += velocity
            predicted = np.tanh(unseen * weights[0] + weights[1]) @ weights[2]
            return {"loss": float(np.mean((predicted - curve(unseen)) ** 2))}


def curve(x: Any) -> Any:
    return np.sin(5 * x[:, 0])
