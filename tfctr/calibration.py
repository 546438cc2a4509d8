"""Turns a model's logits into true click probabilities."""

import dataclasses

import numpy as np

from tfctr.metrics import sigmoid

_SCALE_RANGE = (0.05, 20.0)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """`ctr = sigmoid(scale * logit + offset)`. The scale is positive, so order never changes."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(self.scale * logits.astype(np.float64) + self.offset).astype(np.float32)

    def at_level(self, rate: float, logits: np.ndarray, weights: np.ndarray) -> Calibration:
        """With the offset at which it predicts this click rate for these rows."""
        return self.refitted(logits, np.full(len(logits), rate), weights, scale=False)

    def refitted(
        self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, *, scale: bool = True
    ) -> Calibration:
        """Platt scaling by Newton's method, starting from this calibration."""
        weights = weights / weights.mean(dtype=np.float64)
        design = np.stack([logits, np.ones_like(logits)]).astype(np.float64)
        start = np.array([self.scale, self.offset])
        # A weak pull to the start keeps separable or constant logits from running away.
        pull = np.array([1.0 if scale else 1e15, 1e-3])

        def cost(line: np.ndarray) -> float:
            fitted = line @ design
            losses = np.logaddexp(0, fitted) - labels * fitted
            return float(weights @ losses + pull @ (line - start) ** 2 / 2)

        line, lowest = start, cost(start)
        for _ in range(50):
            ctr = sigmoid(line @ design)
            slope = design @ (weights * (ctr - labels)) + pull * (line - start)
            curvature = (design * (weights * ctr * (1 - ctr))) @ design.T + np.diag(pull)
            step = np.linalg.solve(curvature, slope)
            if step @ slope < 1e-8 * len(labels):
                break
            while (reached := cost(line - step)) > lowest:
                step /= 2
            line, lowest = line - step, reached
        bounded = float(np.clip(line[0], *_SCALE_RANGE))
        if scale and bounded != line[0]:
            return Calibration(bounded, self.offset).refitted(logits, labels, weights, scale=False)
        return Calibration(float(line[0]), float(line[1]))
