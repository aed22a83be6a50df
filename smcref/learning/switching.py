"""The M-step of a switching law: fit it to counts of moves, or to whole paths of regimes."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from smcref.arrays import Floats, Integers, log_of
from smcref.exact.hidden_markov import chain_gradient
from smcref.learning.conditioning import Likelihood
from smcref.learning.dataset import Dataset
from smcref.learning.mixture import as_chain
from smcref.learning.units import Space
from smcref.model import Model
from smcref.parts.gaussian import Gaussian
from smcref.parts.markov import Markov
from smcref.parts.neural_switching import GatedSwitching
from smcref.pointwise import Pointwise
from smcref.simulation import simulate_states

_WORTH_A_STEP = 1.0  # nats; smaller gains mostly fit the noise
_PRIOR_SD = 2.0  # of a network's weights around their start


def best_labels(model: Model, counts: Floats, free: Collection[str], seed: int) -> Integers:
    """The order of the regimes found that best suits a switching law which tells labels apart."""
    from scipy.optimize import quadratic_assignment

    law, size = model.switching, model.n_regimes
    is_open = isinstance(law, Markov) and np.all(law.transition_matrix > 0)
    if law.n_inputs or size == 1 or (free and (is_open or isinstance(law, GatedSwitching))):
        return np.arange(size)
    alone = Model(switching=law, observation=Gaussian(0.0, sd=1.0))
    regimes, moves = simulate_states(alone, 50, 50 * size, None, seed)[1], np.zeros((size, size))
    np.add.at(moves, (regimes[:, :-1], regimes[:, 1:]), 1.0)
    options = {"maximize": True, "rng": np.random.default_rng(seed), "P0": "randomized"}
    problem = np.log(as_chain(moves)), counts[:-1]
    trials = [quadratic_assignment(*problem, options=options) for _ in range(30)]  # type: ignore[call-overload]
    return np.asarray(max(trials, key=lambda trial: trial.fun).col_ind)


def fit_chain(model: Model, data: Dataset, counts: Floats, free: Collection[str]) -> Model:
    """Fit a Markov law to counts of moves, (K + 1, K), ignoring any that it forbids."""
    counts = np.where(_table(model) > 0, counts + 1 / model.n_regimes, 0.0)

    def likelihood(model: Model) -> Likelihood:
        total = counts[counts > 0] @ np.log(_table(model)[counts > 0])
        return Likelihood(float(total), chain_gradient(model, counts, free))

    return Space(model, data, free).maximise(likelihood, data.n_steps, 200, 1e-3)[1]


def _table(model: Model) -> Floats:
    table = model.switching.markov_table()
    assert table is not None
    return table


def path_likelihood(
    data: Dataset, regimes: Integers, free: Collection[str], model: Model
) -> Likelihood:
    """The log-probability of known regimes, (M,), and its gradient by backpropagation in time."""
    at, law, total = Pointwise(model, free), model.switching, 0.0
    slots = np.zeros(at.n_slots)
    batches = zip(data.batches, data.padded(regimes, 0), data.padded_inputs(), strict=True)
    for steps, k, u in batches:
        present, k, u = data.n_steps > steps.T, k.T, u.swapaxes(0, 1)  # time comes first
        previous = np.vstack([np.full_like(k[:1], model.n_regimes), k[:-1]])
        memory = np.empty((*k.shape, model.memory_size))
        memory[0] = law.initial_memory
        for t in range(len(k) - 1):
            memory[t + 1] = at.update(memory[t], previous[t], k[t], u[t])

        r, chosen, inputs, before = memory[present], k[present], u[present], previous[present]
        total += log_of(at.probabilities(r, before, inputs)[np.arange(len(r)), chosen]).sum()
        direct = at.vjp("switching", "log_probability", 1.0, None, r, chosen, inputs, before)
        memory_bar = np.zeros_like(memory)
        memory_bar[present], slots = direct.given, slots + direct.slots
        for t in reversed(range(len(k) - 1 if law.memory_has_gradient else 0)):
            point = None, memory[t], k[t], u[t], previous[t]
            carried = at.vjp("switching", "update", memory_bar[t + 1], *point)
            memory_bar[t] += carried.given
            slots += carried.slots
    return Likelihood(total, at.pull_back(slots))


def _gated_starts(model: Model, counts: Floats) -> Iterator[Model]:
    """Two networks with one unit for each regime: it marks the last regime, or keeps a tally.

    Gradient steps turn a short memory into a long one only slowly, so both are worth a try.
    """
    size, width, logs = model.n_regimes, model.memory_size, np.log(as_chain(counts))
    marks, spare = np.eye(width, size), np.arange(width) >= size
    as_markov = (logs[:-1] - logs[-1]).T / np.tanh(np.tanh(1.0))
    for memory_gate, regime_gate, write, outputs in (
        (1.0, -2.0, 1.0, as_markov),
        (4.0, 4.0, 0.3, 2 * np.eye(size)),
    ):
        additions: dict[str, Any] = {
            "memory_gate_bias": memory_gate,
            "regime_gate_bias": np.where(spare, 3.0, regime_gate),
            "candidate_weights": write * marks,
            "hidden_weights": 2 * np.eye(width),
        }
        # Spare units keep their random weights, and the others a trace of them.
        kept = np.where(spare, 1.0, 0.05)
        params = {
            name: (values.T * kept).T + additions.get(name, 0.0)
            for name, values in model.switching.params.items()
            if not name.startswith("output")
        } | {"output_weights": outputs @ marks.T, "output_bias": logs[-1]}
        yield model.with_params({f"switching.{name}": values for name, values in params.items()})


def fit_paths(
    model: Model, data: Dataset, regimes: Integers, free: Collection[str], counts: Floats | None
) -> Model:
    """Fit a switching law to paths. With `counts` of moves, a gated network starts afresh."""
    likelihood, law = partial(path_likelihood, data, regimes, free), model.switching
    prior_sd = _PRIOR_SD if isinstance(law, GatedSwitching) else np.inf

    def improve(start: Model, n_iterations: int) -> tuple[float, Model]:
        space = Space(start, data, free)
        return space.maximise(likelihood, data.n_steps, n_iterations, _WORTH_A_STEP, prior_sd)

    if counts is not None and isinstance(law, GatedSwitching):
        suits = law.head == "softmax" and len(free) == len(law.params)
        starts = _gated_starts(model, counts) if suits else [model]
        model = min((improve(start, 20) for start in starts), key=lambda pair: pair[0])[1]
    return improve(model, 60)[1]
