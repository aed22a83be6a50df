"""Time the exact oracles, beside statsmodels where it applies: python -m benchmarks.exact."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import smcref

# A label, a model, its data, and statsmodels' filter and smoother if it has them.
Case = tuple[str, smcref.Model, np.ndarray, list[Callable[[], object]]]
KALMAN_SIZES = [  # dx, dy, T, and any factor on the initial covariance
    (1, 1, 20),
    (4, 2, 100),
    (4, 2, 100_000),
    (4, 100, 100),
    (10, 3, 1000),
    (40, 10, 20),
    (40, 10, 2000),
    (80, 20, 200),
    (200, 20, 30),
    (4, 2, 100, 1e6),
    (4, 2, 10_000, 1e6),
]


def kalman(state_size: int, observation_size: int, n_steps: int, start: float = 1.0) -> Case:
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(state_size, state_size))
    matrix *= 0.9 / np.abs(np.linalg.eigvals(matrix)).max()
    design, identity = rng.normal(size=(observation_size, state_size)), np.eye(state_size)
    noise, sensor_noise = identity / 2 + 0.1, np.eye(observation_size) + 0.2
    model = smcref.models.linear_gaussian(
        initial_mean=np.zeros(state_size),
        initial_cov=start * noise,
        dynamics_matrix=matrix,
        dynamics_cov=noise,
        observation_matrix=design,
        observation_cov=sensor_noise,
    )
    y = rng.normal(size=(n_steps, observation_size))
    peer = KalmanSmoother(observation_size, state_size, design=design, obs_cov=sensor_noise)
    peer["transition"], peer["selection"], peer["state_cov"] = matrix, identity, noise
    peer.bind(y)
    peer.initialize_known(np.zeros(state_size), start * noise)
    return (
        f"Kalman, dx = {state_size}, dy = {observation_size}" + ", diffuse" * (start > 1),
        model,
        y,
        [peer.filter, peer.smooth],
    )


def hidden_markov(n_regimes: int, n_steps: int) -> Case:
    rng = np.random.default_rng(0)
    chain, means = rng.dirichlet(np.ones(n_regimes), n_regimes), np.arange(n_regimes, dtype=float)
    model = smcref.Model(
        switching=smcref.Markov(chain, "stationary"), observation=smcref.Gaussian(means, sd=1.0)
    )
    y = rng.normal(size=n_steps)
    peer, params = MarkovRegression(y, n_regimes), [*chain.T[:-1].ravel(), *means, 1.0]
    calls = [partial(call, params, return_raw=True) for call in (peer.filter, peer.smooth)]
    return f"Forward-backward, K = {n_regimes}", model, y, [*calls]


def cases() -> Iterator[Case]:
    model = smcref.models.eight_regimes()
    yield "Quadrature, eight regimes", model, smcref.simulate(model, n_steps=51, seed=0).y, []
    yield from (kalman(*sizes) for sizes in KALMAN_SIZES)
    yield from (hidden_markov(*sizes) for sizes in [(2, 20), (2, 200), (2, 100_000), (8, 10_000)])


def milliseconds(call: Callable[[], object]) -> float:
    """The best of three calls, or of a tenth of a second of them if they are brief."""
    best = min(timeit.repeat(call, number=1, repeat=3))
    return 1e3 * min([best, *timeit.repeat(call, number=1, repeat=int(0.1 / best))])


def main() -> None:
    print("| Milliseconds | T | filter | smooth | score | statsmodels filter | smooth |")
    print("|---" * 7 + "|")
    oracles = (smcref.exact_filter, smcref.exact_smooth, smcref.exact_score)
    for label, model, y, peer in cases():
        calls = [*(partial(oracle, model, y) for oracle in oracles), *peer]
        times = [f"{milliseconds(call):.3g}" for call in calls]
        print("|", " | ".join([label, f"{len(y):,}", *times, *["none"] * (2 - len(peer))]), "|")


if __name__ == "__main__":
    main()
