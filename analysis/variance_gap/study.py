"""The four parts of the talk's argument, run on the eight-regime benchmark."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import smcref
from analysis.common import Estimate, Floats, progress, seeds
from analysis.runner import Runner
from analysis.variance_gap.averages import (
    SHARPNESS,
    AverageGap,
    SignCurve,
    benchmark_predictive,
    sign_curve,
)
from analysis.variance_gap.one_step import (
    Ancestor,
    VarianceGap,
    gap_terms,
    sample_average_gap,
    variance_gap,
)
from analysis.variance_gap.quadrature import likelihood_moments
from analysis.variance_gap.whole_filter import WholeFilter, whole_filter

PAST = (5, 1, 5, 0, 0, 1, 0, 0, 0, 0, 0)  # regimes before the ancestor's, for laws with a memory
Y = np.linspace(-6.5, 6.5, 53)
FINE_Y = np.linspace(-6.5, 6.5, 261)
NOISES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
# x_t-1, k_t-1 and values of y: some explained by the likeliest regime, some by a rare one.
CASES = ((0.0, 0, [0.0, 2.4]), (-2.0, 3, [-5.2]), (10.0, 7, [7.2, -2.8]))


class LawResults(NamedTuple):
    """Everything measured for one switching law. The ancestor is x = 0 in regime 0."""

    identity: VarianceGap  # over Y
    curve: Floats  # the exact gap over FINE_Y
    cases: list[VarianceGap]  # from the ancestors in CASES
    average: AverageGap
    sampled_average: Estimate
    by_noise: dict[float, AverageGap]
    whole_filter: WholeFilter

    @property
    def checks(self) -> list[VarianceGap]:
        return [self.identity, *self.cases]

    @property
    def holds(self) -> bool:
        return all(check.holds for check in self.checks)

    @property
    def z(self) -> Floats:
        return np.concatenate([check.gap.z for check in self.checks])


class Results(NamedTuple):
    laws: dict[str, LawResults]
    equal_noise: SignCurve
    unequal_noise: SignCurve

    @property
    def holds(self) -> bool:
        return all(law.holds for law in self.laws.values())


def ancestor_after(model: smcref.Model, regimes: Sequence[int], state: float) -> Ancestor:
    """The ancestor at `state` whose lineage went through `regimes`."""
    laws, memory, previous = (
        smcref.Pointwise(model),
        model.switching.initial_memory,
        model.n_regimes,
    )
    for regime in regimes:
        memory, previous = laws.update(memory, previous, regime)[0], regime
    return Ancestor(state, previous, memory)


def run_study(
    switching: Sequence[str],
    noise: float,
    n_samples: int,
    n_series: int,
    seed: int,
    runner: Runner,
) -> Results:
    """`noise` is the observation variance."""
    streams, n_draws = seeds(seed), min(n_samples // 5, 100_000)
    levels = {level: partial(benchmark_predictive, level) for level in sorted({*NOISES, noise})}
    predictives = runner.run("quadrature", levels)
    laws = {}
    for name in progress(dict.fromkeys(switching), "switching laws"):
        model = smcref.models.eight_regimes(name, observation_variance=noise)
        identity, *cases = _check_identity(model, n_samples, streams, runner)
        second_moments = likelihood_moments(model, FINE_Y[:, None], 0.0, tolerance=1e-6).moments[1]
        by_noise = {level: p.average_gap(identity.regime_probs) for level, p in predictives.items()}
        laws[name] = LawResults(
            identity,
            gap_terms(identity.regime_probs, second_moments).sum(axis=1),
            cases,
            by_noise[noise],
            sample_average_gap(model, identity.ancestor, n_draws, next(streams)),
            by_noise,
            whole_filter(model, n_series, next(streams), runner),
        )
    curves = {
        ratio: partial(sign_curve, ratio, n_draws, next(streams)) for ratio in (1.0, SHARPNESS)
    }
    return Results(laws, *runner.run("two regimes", curves).values())


def _check_identity(
    model: smcref.Model, n_samples: int, streams: Iterator[int], runner: Runner
) -> list[VarianceGap]:
    tasks = {}
    for i, (state, regime, y) in enumerate([(0.0, 0, list(Y)), *CASES]):
        ancestor = ancestor_after(model, (*PAST, regime), state)
        tasks[i] = partial(
            variance_gap, model, y, ancestor, n_samples=n_samples, seed=next(streams)
        )
    return list(runner.run("identity", tasks).values())
