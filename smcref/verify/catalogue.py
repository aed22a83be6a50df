"""The design of every case. ``python -m smcref.verify.catalogue`` writes catalogue.json from it.

The cases ship as data, so that a check needs no compilation and means the same on every machine.
Each is tame: no rare event carries much of the posterior, so that any sensible proposal finds it.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

import smcref
from smcref.arrays import Floats
from smcref.verify import fields
from smcref.verify.cases import CATALOGUE, Case
from smcref.verify.families import FAMILIES, Params, to_case_params

# Every N is a multiple of K, for filters that give each regime an equal share.
N_PARTICLES, N_LONG = 1920, 960
BASIC = "an ordinary asymmetric model"
ONE_STEP = "a single observation, so no transition and no resampling"
WEAK = "weakly informative observations, so adaptive filters carry weights without resampling"
FEW = "very few particles"
TWO = "two particles, and faint evidence that all points one way, as biased resampling does"
SHARP = "two particles and two sharp observations, so either particle may be the one to keep"
LONG = "a long series"
MISSING = "missing observations, among them the first and the last"
OUTLIER = "an observation 45 sd out, where every weight underflows unless kept as a logarithm"
SPARSE = "zeros among the regime probabilities, which kill some uniformly proposed particles"


@dataclass(frozen=True)
class Design:
    """A case before its data are drawn.

    `seed` draws y, and is chosen to give no surprising observation. `overwrite` maps indices of y
    to values.
    """

    name: str
    about: str
    params: dict[str, Any]
    n_steps: int
    seed: int = 5
    n_particles: int = N_PARTICLES
    kind: str = "limit"
    feature: str | None = None
    gradient: bool = False
    overwrite: dict[Any, float] = field(default_factory=dict)


def _times(params: dict[str, Any], **factors: Any) -> dict[str, Any]:
    return params | {name: np.multiply(params[name], factor) for name, factor in factors.items()}


def _in_units(params: dict[str, Any], unit: float) -> dict[str, Any]:
    powers = {name: 2 if "_cov" in name else 1 for name in params if "_matrix" not in name}
    return _times(params, **{name: unit**power for name, power in powers.items()})


def _gaps(*steps: int) -> dict[str, Any]:
    return {"feature": "missing", "overwrite": dict.fromkeys(steps, np.nan)}


def _linear_gaussian() -> Iterator[Design]:
    base = {
        "initial_mean": [0.8, -0.5],
        "initial_cov": [[1.6, 0.5], [0.5, 0.7]],
        "dynamics_matrix": [[0.8, 0.35], [-0.15, 0.6]],
        "dynamics_offset": [0.3, -0.2],
        "dynamics_cov": [[0.4, -0.2], [-0.2, 0.6]],
        "observation_matrix": [[0.9, -0.4], [0.2, 0.7]],
        "observation_offset": [-0.6, 0.4],
        "observation_cov": [[1.5, 0.45], [0.45, 0.8]],
    }
    scalar = dict(
        zip(base, ([0.4], [[2.2]], [[0.9]], [-0.1], [[0.3]], [[0.7]], [0.5], [[1.7]]), strict=True)
    )
    three = base | {
        "observation_matrix": [[0.9, -0.4], [0.2, 0.7], [-0.5, 0.3]],
        "observation_offset": [-0.6, 0.4, 0.2],
        "observation_cov": [[2.1, 0.7, -0.5], [0.7, 1.3, 0.3], [-0.5, 0.3, 1.7]],
    }
    # The second sensor barely sees the state, so its outlier leaves the filter efficient.
    blind = base | {
        "observation_matrix": [[0.9, -0.4], [0.004, 0.007]],
        "observation_cov": [[1.5, 0.0], [0.0, 0.64]],
    }
    singular = _times(base, initial_cov=[[1, 0], [0, 0]], dynamics_cov=[[0, 0], [0, 1]])
    singular["observation_cov"] = [[2.5, 0.45], [0.45, 1.8]]
    tilted = _times(scalar, dynamics_cov=0.2, observation_cov=60)
    sharp = _times(scalar, dynamics_cov=0.1, observation_cov=0.08)
    holes = dict.fromkeys([(0, 1), (2, 0), (2, 2), (3, 0), (5, 2)], np.nan)
    yield Design("one_step", ONE_STEP, base, 1, gradient=True)
    yield Design("basic", BASIC, base, 8, gradient=True)
    yield Design("weak", WEAK, _times(base, observation_cov=9), 8, gradient=True)
    yield Design("three_sensors", "more observed components than states", three, 5)
    yield Design("outlier", OUTLIER, blind, 5, overwrite={(2, 1): 36.4})
    yield Design(
        "small_units", "values near 1e-4, which any fixed jitter swamps", _in_units(base, 1e-4), 4
    )
    yield Design(
        "large_units",
        "values near 1e4, so densities fall below any fixed epsilon",
        _in_units(base, 1e4),
        4,
    )
    yield Design("few_particles", FEW, _times(scalar, dynamics_cov=0.3), 3, 0, 4, "average")
    yield Design("two_particles", TWO, tilted, 4, 0, 2, "average", overwrite={...: 21.0})
    yield Design("two_sharp", SHARP, sharp, 2, 0, 2, "average", overwrite={0: 0.8, 1: 0.7})
    yield Design("long", LONG, scalar, 100, seed=0, n_particles=N_LONG)
    yield Design("missing", MISSING, base, 7, gradient=True, **_gaps(0, 3, 4, 6))
    yield Design(
        "partly_missing",
        "observations with some components missing",
        three,
        6,
        feature="partly_missing",
        overwrite=holes,
    )
    yield Design(
        "singular",
        "singular initial and dynamics covariances",
        singular,
        5,
        feature="singular",
        gradient=True,
    )
    yield Design(
        "zero_likelihood",
        "an observation of 1e200, which gives every particle zero weight",
        scalar,
        3,
        kind="impossible",
        feature="zero_likelihood",
        overwrite={1: 1e200},
    )


def _stochastic_volatility() -> Iterator[Design]:
    base = {"mu": -0.7, "rho": 0.85, "sigma": 0.6}
    yield Design("one_step", ONE_STEP, base, 1)
    yield Design("basic", BASIC, base, 10, gradient=True)
    yield Design("weak", WEAK, base | {"sigma": 0.2}, 10, gradient=True)
    yield Design("small_units", "returns near 1e-4", base | {"mu": -18.0}, 5)
    yield Design("few_particles", FEW, base, 3, 0, 4, "average")
    yield Design(
        "two_particles",
        TWO,
        {"mu": -0.7, "rho": 0.95, "sigma": 0.1},
        4,
        0,
        2,
        "average",
        overwrite={...: 1.1},
    )
    yield Design("long", LONG, {"mu": -1.0, "rho": 0.97, "sigma": 0.2}, 100, n_particles=N_LONG)
    yield Design("missing", MISSING, base, 7, **_gaps(0, 3, 4, 6))


def _switching_linear_gaussian() -> Iterator[Design]:
    chain: dict[str, Any] = {
        "transition_matrix": [[0.7, 0.2, 0.1], [0.1, 0.55, 0.35], [0.3, 0.1, 0.6]],
        "initial_probs": [0.5, 0.2, 0.3],
    }
    base: dict[str, Any] = chain | {
        "initial_mean": [[0.8, -0.5], [-0.4, 0.3], [0.1, 0.9]],
        "initial_cov": [
            [[1.4, 0.5], [0.5, 0.7]],
            [[0.6, -0.2], [-0.2, 0.9]],
            [[0.8, 0.1], [0.1, 0.5]],
        ],
        "dynamics_matrix": [
            [[0.8, 0.35], [-0.15, 0.6]],
            [[0.3, -0.5], [0.2, 0.7]],
            [[-0.6, 0.1], [0.4, 0.5]],
        ],
        "dynamics_offset": [[0.3, -0.2], [-0.7, 0.4], [0.5, 0.8]],
        "dynamics_cov": [
            [[0.4, -0.2], [-0.2, 0.6]],
            [[0.7, 0.3], [0.3, 0.5]],
            [[0.3, 0.1], [0.1, 0.8]],
        ],
        "observation_matrix": [
            [[0.9, -0.4], [0.2, 0.7]],
            [[0.6, 0.3], [-0.3, 0.8]],
            [[0.7, 0.1], [0.5, -0.6]],
        ],
        "observation_offset": [[-0.6, 0.4], [0.5, -0.3], [0.2, 0.9]],
        "observation_cov": [
            [[1.5, 0.45], [0.45, 0.8]],
            [[0.9, -0.3], [-0.3, 1.3]],
            [[1.8, 0.2], [0.2, 1.1]],
        ],
    }
    firsts = {name: np.reshape(value, (3, -1))[:, 0] for name, value in base.items()}
    scalar = {
        k: v.reshape(3, *[1] * (np.array(base[k]).ndim - 1)) for k, v in firsts.items()
    } | chain
    sparse = base | {
        "transition_matrix": [[0.6, 0.4, 0.0], [0.0, 0.7, 0.3], [0.45, 0.0, 0.55]],
        "initial_probs": [0.0, 1.0, 0.0],
    }
    blind = _times(base, observation_matrix=[[1], [0.005]], observation_offset=[1, 0.01])
    blind["observation_cov"] = [np.diag([v, 0.64]) for v in (1.5, 0.9, 1.8)]
    yield Design("one_step", ONE_STEP, base, 1)
    yield Design("basic", BASIC, base, 6, seed=2, gradient=True)
    yield Design("weak", WEAK, _times(base, observation_cov=9), 6, seed=2, gradient=True)
    yield Design("sparse", SPARSE, sparse, 6, seed=2, gradient=True)
    yield Design("outlier", OUTLIER, blind, 4, overwrite={(2, 1): 36.0})
    yield Design("few_particles", FEW, scalar, 3, 0, 6, "average")
    yield Design("long", LONG, scalar, 50, seed=2, n_particles=N_LONG)
    yield Design("missing", MISSING, base, 6, seed=2, **_gaps(0, 3, 5))
    yield Design(
        "partly_missing",
        "observations with one component missing",
        base,
        5,
        seed=2,
        feature="partly_missing",
        overwrite={(0, 1): np.nan, (2, 0): np.nan},
    )


_SLOPES = [-0.1, -0.3, -0.5, -0.9, 0.1, 0.3, 0.5, 0.9]
_OFFSETS = [0.0, -2.0, 2.0, -4.0, 0.0, 2.0, -2.0, 4.0]
_BENCHMARK = {
    "initial_low": -0.5,
    "initial_high": 0.5,
    "dynamics_slope": _SLOPES,
    "dynamics_offset": _OFFSETS,
    "dynamics_variance": 0.1,
    "observation_slope": _SLOPES,
    "observation_offset": _OFFSETS,
    "observation_variance": 0.1,
}
# The benchmark uses each of its numbers twice, which would hide a mix-up.
_EIGHT = {
    "initial_low": -0.3,
    "initial_high": 1.1,
    "dynamics_slope": [-0.2, 0.7, -0.5, -0.8, 0.1, 0.4, 0.6, 0.9],
    "dynamics_offset": [0.2, -1.0, 1.1, -1.6, -0.3, 0.8, -0.7, 1.4],
    "dynamics_variance": 0.3,
    "observation_slope": [0.5, -0.4, 0.9, -0.7, -0.2, 0.6, 0.3, 0.8],
    "observation_offset": [-0.4, -1.1, 0.6, -1.5, 0.3, 1.2, -0.8, 1.0],
    "observation_variance": 0.6,
}
_PUBLISHED = "the published benchmark's parameters, whose observations are sharp"


def _eight_regimes(switching: dict[str, Any], n_steps: int) -> Iterator[Design]:
    base = switching | _EIGHT
    weak = _times(base, observation_variance=10)
    yield Design("one_step", ONE_STEP, base, 1)
    yield Design("basic", BASIC, base, n_steps, seed=0, gradient=True)
    yield Design("weak", WEAK, weak, n_steps)
    yield Design("few_particles", FEW, _times(base, observation_variance=3), 3, 0, 8, "average")
    yield Design("missing", MISSING, base, 5, **_gaps(0, 2, 4))


def _eight_regimes_markov() -> Iterator[Design]:
    stay, advance = np.eye(8), np.roll(np.eye(8), 1, axis=1)
    counts = 1 + np.arange(64).reshape(8, 8) % 3 + stay * np.arange(10, 26, 2) + 7 * advance
    chain = {
        "transition_matrix": counts / counts.sum(axis=1, keepdims=True),
        "initial_probs": np.array([5, 2, 3, 1, 2, 4, 1, 2]) / 20,
    }
    sparse = {
        "transition_matrix": 0.5 * stay + 0.3 * advance + 0.2 * np.roll(stay, 3, axis=1),
        "initial_probs": [0.6, 0, 0, 0, 0, 0.4, 0, 0],
    }
    published = {
        "transition_matrix": smcref.models.eight_regimes().switching.markov_table()[:-1],  # type: ignore[index]
        "initial_probs": np.full(8, 1 / 8),
    }
    yield from _eight_regimes(chain, 7)
    yield Design("sparse", SPARSE, sparse | _EIGHT, 6)
    yield Design("benchmark", _PUBLISHED, published | _BENCHMARK, 8, seed=0)
    yield Design("long", LONG, chain | _EIGHT, 50, n_particles=N_LONG)


def _eight_regimes_polya() -> Iterator[Design]:
    counts = np.array([2.5, 0.6, 1.0, 0.5, 0.8, 1.6, 0.7, 1.2])
    yield from _eight_regimes({"prior_counts": counts}, 5)
    yield Design(
        "reinforced",
        "a nearly empty urn, so each particle's own counts matter most",
        {"prior_counts": counts / 5} | _EIGHT,
        5,
        seed=0,
    )
    yield Design("benchmark", _PUBLISHED, {"prior_counts": np.ones(8)} | _BENCHMARK, 5, seed=0)


DESIGNS = {
    "linear_gaussian": _linear_gaussian,
    "stochastic_volatility": _stochastic_volatility,
    "switching_linear_gaussian": _switching_linear_gaussian,
    "eight_regimes_markov": _eight_regimes_markov,
    "eight_regimes_polya": _eight_regimes_polya,
}


def build(family: str, design: Design) -> Case:
    params = {name: np.array(value, dtype=float) for name, value in design.params.items()}
    model = FAMILIES[family](params)
    y = smcref.simulate(model, design.n_steps, seed=design.seed).y
    y = np.vectorize(lambda value: float(f"{value:.5g}"))(y)
    for index, value in design.overwrite.items():
        y[index] = value
    expected: dict[str, Any] = {"log_likelihood": -np.inf}
    if design.kind != "impossible":
        exact = smcref.exact_filter(model, y)
        names = ("log_likelihood", "mean", "variance", "regime_probs")
        expected = {name: getattr(exact, name) for name in names}
    if design.gradient:
        expected |= _gradients(family, params, y)
    plan = design.about, design.feature, design.kind, design.n_particles
    return Case(f"{family}/{design.name}", family, params, y, *plan, expected)


def _gradients(family: str, params: Params, y: Floats) -> dict[str, Any]:
    """The exact score, its sd over series, and what the biased estimators converge to."""
    model = FAMILIES[family](params)

    def estimates(series: Floats, n_particles: int, **options: Any) -> Params:
        gradient = smcref.score(model, series, n_particles, workers=1, **options).gradient
        return to_case_params(family, params, gradient)

    others = smcref.simulate(model, len(y), 400).y + 0 * y  # with the same gaps
    sds = {name: g.std(axis=0) for name, g in estimates(others, 500, proposal="bootstrap").items()}
    limits = {}
    for suffix in ("", "_uniform")[: model.n_regimes]:
        for estimator in ("frozen", "truncated", "soft"):
            proposal = suffix[1:] or "bootstrap"
            runs = estimates(np.stack([y] * 8), 20_000, estimator=estimator, proposal=proposal)
            limits[estimator + suffix] = {name: g.mean(axis=0).round(4) for name, g in runs.items()}
    # The sd is a unit of error. It has a floor, since estimators stay noisy where data say little.
    return {
        "gradient": to_case_params(family, params, smcref.exact_score(model, y).gradient),
        "gradient_sd": {
            name: np.where(sd > 1e-6, sd.clip(0.3), 0).round(4) for name, sd in sds.items()
        },
        "estimators": limits,
    }


if __name__ == "__main__":
    built = [build(family, design) for family, designs in DESIGNS.items() for design in designs()]
    fields.write(CATALOGUE, "catalogue", cases=[asdict(case) for case in built])
