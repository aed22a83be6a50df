"""Check a resampler: valid indices, the right mean number of offspring, and its scheme's rules."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from smcref.arrays import Floats, as_count, check_choice, log_of
from smcref.kernels.resampling import SCHEMES
from smcref.verify.adapters import Adapter, AdapterFault, call, check_adapter, guarded, shaped
from smcref.verify.cases import as_effort, generator
from smcref.verify.filters import rate_note
from smcref.verify.report import Check, Report, Result, run_checks
from smcref.verify.statistics import ROUNDING, Errors, as_false_alarm, judge_average

_UNEVEN = (np.arange(40) * 17 % 40 + 1.0) ** 2
_LARGE = 100_000

# Each has the weights, what they stress, and a shift of the log-weights.
WEIGHTS: dict[str, tuple[Any, str, float]] = {
    "single": ([1.0], "one particle", 0.0),
    "pair": ([0.75, 0.25], "two particles", 0.0),
    "dominant": ([0.7, 0.1, 0.1, 0.1], "one weight far above the rest", 0.0),
    "uneven": ([0.05, 0.31, 0.02, 0.17, 0.45], "five unequal weights", 0.0),
    "zeros": ([0.0, 0.45, 0.0, 0.2, 0.35, 0.0], "zero weights at both ends and between", 0.0),
    "forty": (_UNEVEN / _UNEVEN.sum(), "forty weights over three orders of magnitude", 0.0),
    "very_low": ([0.2, 0.5, 0.3], "log-weights near -1000, whose exponentials underflow", -1000.0),
    "very_high": ([0.2, 0.5, 0.3], "log-weights near 1000, whose exponentials overflow", 1000.0),
    "shifted": ([0.2, 0.5, 0.3], "log-weights that are not normalised", 1.5),
    "large": (np.full(_LARGE, 1 / _LARGE), "100,000 equal weights, whose float32 sum drifts", 0.0),
}


def check_resampler(adapter: Adapter, **options: Any) -> Report:
    """Check that particle i has N W_i offspring on average, and that indices are always valid.

    Parameters
    ----------
    adapter : function of (weights, seed)
        Takes (N,) normalised weights, and returns (N,) ancestor indices, counted from 0.
    log_weights : bool
        Pass log-weights, which need not be normalised, in place of weights.
    uniforms : bool
        Pass (N,) uniforms on [0, 1) in place of the seed. This adds checks at their extremes.
    scheme : {"systematic", "stratified", "multinomial", "residual"}, optional
        Also check the rules of this scheme.
    dtype : float64 or float32
        The type of the arrays passed.
    false_alarm, effort, seed
        As for `check_filter`.

    Returns
    -------
    Report
    """
    hint = "" if options.get("uniforms") else "Not checked, without uniforms=True: extreme draws."
    return run_checks(resampler_checks(adapter, **options), rate_note(options), hint)


def resampler_checks(
    adapter: Adapter,
    *,
    log_weights: bool = False,
    uniforms: bool = False,
    scheme: str | None = None,
    dtype: DTypeLike = np.float64,
    false_alarm: float = 1e-3,
    effort: int = 1,
    seed: int = 0,
) -> list[Check]:
    """The checks of `check_resampler`, not yet run."""
    check_adapter(adapter, "(weights, seed)")
    if scheme is not None:
        check_choice("scheme", scheme, SCHEMES)
    check_choice("dtype", np.dtype(dtype).name, ("float64", "float32"))
    effort, seed = as_effort(effort), as_count("seed", seed, 0, 2**128)
    subject = _Subject(adapter, log_weights, uniforms, scheme, np.dtype(dtype), effort, seed)
    names = [name for name, (_, _, shift) in WEIGHTS.items() if log_weights or not shift]
    alpha = as_false_alarm(false_alarm) / len(names)
    judges = [(name, WEIGHTS[name][1], partial(subject.judge, name, alpha)) for name in names]
    if uniforms:
        for name, value in (("smallest", 0.0), ("largest", 1 - np.finfo(dtype).epsneg)):
            about = f"every uniform at its {name} value, {value}"
            judges.append((f"{name}_uniform", about, partial(subject.at_extreme, name, value)))
    return [guarded(f"resampler/{name}", about, judge) for name, about, judge in judges]


@dataclass(frozen=True)
class _Subject:
    adapter: Adapter
    log_weights: bool
    uniforms: bool
    scheme: str | None
    dtype: np.dtype[Any]
    effort: int
    seed: int

    def offspring(self, weights: Floats, shift: float, randomness: object) -> Floats:
        """Each particle's number of offspring in one run."""
        given = (log_of(weights) + shift if self.log_weights else weights).astype(self.dtype)
        indices = shaped("the indices", call(self.adapter, given, randomness), weights.shape)
        valid = (indices >= 0) & (indices < weights.size) & (indices == np.floor(indices))
        if not valid.all():
            raise AdapterFault(
                f"index {indices[~valid][0]:g} is not one of 0 to {weights.size - 1}. Likely "
                "cause: the cumulative weights fall short of a point, or indices count from 1"
            )
        counts = np.bincount(indices.astype(int), minlength=weights.size)
        if counts[weights == 0].any():
            raise AdapterFault(
                f"particle {np.argmax(counts * (weights == 0))} was chosen, and has zero weight. "
                "Likely cause: <= in place of < in the search, or a clamp to the last index"
            )
        return counts.astype(float)

    def at_extreme(self, name: str, value: float) -> Result:
        # Whether a sum falls short of 1 depends on how it is rounded, so try many.
        for size in range(1, 60):
            for weights in (np.ones(size), np.arange(1.0, size + 1)):
                for padding in ((0, 0), (0, 1), (1, 0)):
                    padded = np.pad(weights / weights.sum(), padding)
                    self.offspring(padded, 0.0, np.full(padded.size, value, self.dtype))
        return Result(f"resampler/{name}_uniform", "pass", "every index has positive weight")

    def judge(self, name: str, alpha: float) -> Result:
        values, about, shift = WEIGHTS[name]
        weights, rng = np.array(values), generator(self.seed, name)
        size = weights.size
        expected: Floats = size * weights
        # float32 rounds a log-weight of 1000 by 3e-5, and a cumulative weight by a few ulps.
        slack = size * ROUNDING * (1 + abs(shift) / 8)

        def run() -> Floats:
            draws = rng.random(size, self.dtype) if self.uniforms else int(rng.integers(2**31))
            counts = self.offspring(weights, shift, draws)
            _check_rules(self.scheme, counts, expected, slack)
            return counts - expected

        def errors_at(level: int) -> Errors:
            n_runs = self.effort * 4**level * (24 if size == _LARGE else 2000)
            if size == _LARGE:
                # Drift builds up along the sum, and so starves or floods the last particles.
                tails = (10, 100, 10_000)
                errors = np.array(
                    [[e[-n:].mean() for n in tails] for e in (run() for _ in range(n_runs))]
                )
                labels = [f" of the last {n}" for n in tails]
                return Errors(
                    "offspring", "a particle", labels, errors, slack / np.array(tails), size
                )
            errors = np.array([run() for _ in range(n_runs)])
            labels = [f" of particle {i}" for i in range(size)]
            if self.scheme == "multinomial":
                excess = errors**2 - expected * (1 - weights)
                errors = np.concatenate([errors, excess / size], axis=1)
                labels += [f"{label}, variance over N," for label in labels]
            return Errors("offspring", "a particle", labels, errors, slack, size)

        found = judge_average(errors_at, 3, alpha, span=None if size == _LARGE else size)
        cause = found.note
        if found.verdict == "fail":
            cause = "Likely cause: the weights are misread, or a residual step is wrong."
            if found.standard_error < 1e-12:
                cause = "Every run gives that count: the offset is frozen, or the sum is wrong."
            if size == _LARGE:
                cause = "Likely cause: the cumulative sum drifts; accumulate it in float64."
            if "variance" in found.where:
                cause = "The counts do not vary as multinomial counts do."
            cause += f"\nThis case has {about}."
        return Result(f"resampler/{name}", found.verdict, cause, (found,))


def _check_rules(scheme: str | None, counts: Floats, expected: Floats, slack: float) -> None:
    """Raise unless the counts obey what `scheme` guarantees in every run."""
    excess = counts - expected
    low, high = {"systematic": (-1, 1), "stratified": (-2, 2), "residual": (-1, np.inf)}.get(
        scheme or "", (-np.inf, np.inf)
    )
    broken = (excess <= low - slack) | (excess >= high + slack)
    if broken.any():
        i = int(broken.argmax())
        raise AdapterFault(
            f"particle {i} has {counts[i]:g} offspring where N W is {expected[i]:.6g}, which "
            f"{scheme} resampling never gives"
        )
