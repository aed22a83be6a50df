"""Two minimisers over a flat vector."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats

# A loss and its gradient. The loss is infinite wherever the vector is not allowed.
Function = Callable[[Floats], tuple[float, Floats]]

_PAIRS = 30  # of steps and gradient changes that L-BFGS remembers
_LONGEST_STEP = 2.0  # in any one coordinate


class Adam:
    """Adam (Kingma and Ba), with weight decay kept apart from the gradient as in AdamW.

    `learning_rate` is a number, or one for each entry. It may be changed between steps.
    """

    def __init__(self, learning_rate: ArrayLike, weight_decay: float = 0.0) -> None:
        self.learning_rate = as_floats("learning_rate", learning_rate)
        self.weight_decay = as_floats("weight_decay", weight_decay)
        self._mean, self._square, self._n_steps = np.zeros(()), np.zeros(()), 0

    def step(self, vector: Floats, gradient: Floats) -> Floats:
        """The next vector, given the gradient of the loss at this one."""
        self._n_steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient**2
        mean = self._mean / (1 - 0.9**self._n_steps)
        size = np.sqrt(self._square / (1 - 0.999**self._n_steps)) + 1e-8
        moved: Floats = vector - self.learning_rate * (mean / size + self.weight_decay * vector)
        return moved


def _direction(gradient: Floats, pairs: deque[tuple[Floats, Floats]]) -> Floats:
    """Minus the inverse Hessian times the gradient, by the two-loop recursion."""
    direction, shares = -gradient, []
    for step, change in reversed(pairs):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    if pairs:
        step, change = pairs[-1]
        direction = direction * (step @ change / (change @ change))
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + step * (share - change @ direction / (step @ change))
    return direction


def lbfgs(function: Function, vector: Floats, tolerance: float) -> Iterator[tuple[float, Floats]]:
    """Yield the loss and the vector after each step, until three in a row gain below `tolerance`.

    Unlike SciPy's, its line search backs away from an infinite loss, such as unstable dynamics.
    It also ends if that search fails or the first loss is infinite, which need not be at a minimum.
    """
    loss, gradient = function(vector)
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_PAIRS)
    n_small = 0
    while n_small < 3 and np.isfinite(loss) and gradient.any():
        step = _direction(gradient, pairs)
        longest = np.abs(step).max()
        step = step * (min(longest if pairs else 0.1, _LONGEST_STEP) / longest)
        for _ in range(20):
            new_loss, new_gradient = function(vector + step)
            if new_loss <= loss + 1e-4 * (gradient @ step):
                break
            step = step / 3
        else:
            return
        change = new_gradient - gradient
        if step @ change > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
            pairs.append((step, change))
        else:
            pairs.clear()
        n_small = n_small + 1 if loss - new_loss < tolerance else 0
        vector, loss, gradient = vector + step, new_loss, new_gradient
        yield loss, vector
