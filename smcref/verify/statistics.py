"""Two sequential tests of whether an estimator is biased; docs/verifying.md gives the argument.

`judge_limit` asks whether an error survives as N grows. `judge_average` asks whether an
expectation that is exactly zero at every N is so. Both screen cheaply, and retest whatever looks
suspicious on fresh runs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from smcref.arrays import Floats
from smcref.verify.report import Measurement, Verdict

SCREEN = 0.01  # the chance that an unbiased quantity is retested; 1 - the confidence of a bound
RESOLUTION = 0.5  # a pass must rule out a bias of this many units
SHRINKAGE = 0.4  # of the spread over 16 times the particles; the central limit theorem gives 0.25
PERSISTENCE = 0.7  # of the error over the same range; a correct filter's falls with its spread
HEAVY_TAIL = 0.09  # the share of the sum of squares that one run may hold
ROUNDING = 32 * float(np.finfo(np.float32).eps)  # relative; fair to a float32 implementation


@dataclass(frozen=True)
class Errors:
    """Estimate minus exact value, in `unit`, for each run and component: `values` is (runs, m).

    An error below `floor`, (m,) or a scalar, is never held against the implementation.
    """

    quantity: str
    unit: str
    labels: Sequence[str]
    values: Floats
    floor: Floats | float
    n_particles: int

    @property
    def bias(self) -> Floats:
        bias: Floats = self.values.mean(axis=0)
        return bias

    @property
    def spread(self) -> Floats:
        spread: Floats = self.values.std(axis=0, ddof=1)
        return spread

    @property
    def excess(self) -> Floats:
        return np.maximum(np.abs(self.bias) - self.floor, 0.0)

    @property
    def margin(self) -> Floats:
        """Half-widths of Student intervals that hold together with probability 1 - SCREEN."""
        from scipy.special import stdtrit

        n_runs, size = self.values.shape
        return -float(stdtrit(n_runs - 1, SCREEN / (2 * size))) * self.spread / math.sqrt(n_runs)

    @property
    def bound(self) -> float:
        return float(np.max(np.abs(self.bias) + self.margin + self.floor))

    @property
    def is_suspicious(self) -> bool:
        return bool((self.excess > self.margin).any())

    @property
    def suspect(self) -> int:
        """The component that is furthest from zero, in standard errors."""
        return int(np.argmax(self.excess / (self.spread + 1e-12)))

    def measured(self, verdict: Verdict, note: str = "", at: int | None = None) -> Measurement:
        i, n_runs = self.suspect if at is None else at, len(self.values)
        error, standard_error = float(self.bias[i]), float(self.spread[i]) / math.sqrt(n_runs)
        size = self.unit, self.n_particles, n_runs
        return Measurement(
            self.quantity, self.labels[i], verdict, error, standard_error, self.bound, *size, note
        )

    def screened(self) -> Measurement:
        """A pass, or the reason why there is none yet."""
        if self.is_suspicious:
            note = "the error is suspicious, but is not proved to be a bias; raise `effort`"
            return self.measured("inconclusive", note)
        if not self.bound <= RESOLUTION:
            note = f"noisy, not shown to be biased: a bias of {self.bound:.2g} could go unseen"
            return self.measured("inconclusive", note, at=int(self.spread.argmax()))
        return self.measured("pass")


def as_false_alarm(value: object) -> float:
    if not isinstance(value, Real) or value < 1e-12 or not value <= 0.5:
        raise ValueError(f"false_alarm must be a probability from 1e-12 to 0.5, got {value!r}")
    return float(value)


def judge_limit(
    errors_at: Callable[[int], Errors], level: int, alpha: float, is_efficient: bool
) -> Measurement:
    """Judge a consistent estimator at `level`, where each level has 4 times the last one's N.

    A correct filter's bias is smaller than its spread. So a failure rejects |bias| <= spread, at
    level `alpha`, for a component and a sign that the previous level chose. That test assumes
    light tails, so the spread must also shrink as it should, and the error must not.
    """
    from scipy.special import nctdtrit

    now = errors_at(level)
    measurement = now.screened()
    if measurement.verdict == "pass" or level < 2:
        return measurement
    before, coarse = errors_at(level - 1), errors_at(level - 2)
    i, n_runs = before.suspect, len(now.values)
    same_sign = now.bias[i] * before.bias[i] > 0
    critical = -nctdtrit(n_runs - 1, -math.sqrt(n_runs), alpha) / math.sqrt(n_runs)
    significant = same_sign and now.excess[i] > critical * now.spread[i]
    persists = abs(now.bias[i]) > PERSISTENCE * abs(coarse.bias[i])

    floor = np.broadcast_to(now.floor, now.bias.shape)[i]
    if max(now.spread[i], coarse.spread[i]) <= floor:
        # There is no spread to shrink. But a Monte Carlo error that is the same for every seed
        # would change with N, by about its own size.
        change = max(abs(e.bias[i] - now.bias[i]) for e in (before, coarse))
        shrinks = change < 0.02 * now.excess[i] or now.excess[i] > 1
    else:
        shrinks = deviation(now.values[:, i]) < SHRINKAGE * deviation(coarse.values[:, i])
    if significant and persists and shrinks and is_efficient:
        return now.measured("fail", at=i)
    if not np.ptp(now.values, axis=0).any():
        return now.measured("inconclusive", "every seed gives the same result: is the seed used?")
    if now.is_suspicious and not (shrinks and is_efficient):
        return now.measured(
            "inconclusive",
            "noisy, not shown to be biased: the spread is too large, or falls too slowly with N, "
            "to rule out heavy tails.\nLook for a narrow proposal, too little resampling, or "
            "particles that share noise",
        )
    return measurement


def deviation(values: Floats) -> float:
    """A spread that one wild run cannot inflate much."""
    low, high = np.quantile(values, [0.03, 0.97])
    return float(np.clip(values, low, high).std())


def judge_average(
    errors_at: Callable[[int], Errors], n_levels: int, alpha: float, span: float | None = None
) -> Measurement:
    """Judge errors whose expectation is exactly zero, on more and more runs.

    A failure leaves the empirical Bernstein interval (Maurer and Pontil), which assumes only that
    the errors lie in a range of width `span`. If none is known, twice the observed range stands
    in, provided that the sample shows no heavy tail.
    """
    for level in range(n_levels):
        errors = errors_at(level)
        measurement = errors.screened()
        if measurement.verdict == "pass":
            break
        values, spread = errors.values, errors.spread
        n_runs, size = values.shape
        log_odds = math.log(4 * size * n_levels / alpha)
        width = 2 * np.ptp(values, axis=0) if span is None else span
        margin = spread * math.sqrt(2 * log_odds / n_runs) + 7 * width * log_odds / (3 * n_runs - 3)
        outside = errors.excess > margin
        if span is None:
            squares = (values - errors.bias) ** 2
            outside &= (level > 0) & (squares.max(axis=0) <= HEAVY_TAIL * squares.sum(axis=0))
        if outside.any():
            return errors.measured("fail", at=int(np.argmax(outside * errors.excess)))
    return measurement
