"""A start for gradient steps, by EM, when the states are known or the model has none."""

from collections.abc import Collection, Generator, Iterator

import numpy as np

from smcref.arrays import Floats
from smcref.learning.conditioning import (
    Likelihood,
    Posterior,
    draw_paths,
    law_slots,
    markov_posterior,
    tabulate,
    tabulated_roles,
)
from smcref.learning.dataset import Dataset
from smcref.learning.mixture import Mixture, as_chain
from smcref.learning.networks import fit_networks, is_regression
from smcref.learning.switching import best_labels, fit_chain, fit_paths
from smcref.learning.units import Space, on_scale
from smcref.model import Model
from smcref.parts.markov import Markov
from smcref.pointwise import Pointwise

_SEARCH_STEPS = 1000  # for each regime; the search sees no more of the data
_PIECE = 128  # long series are cut up, so that they can be sampled and batched
_EM_ROUNDS, _PATH_ROUNDS = 4, 3


def _of_role(role: str, free: Collection[str]) -> list[str]:
    return [name for name in free if name.startswith(f"{role}.")]


def _fit_laws(
    model: Model,
    data: Dataset,
    probs: Floats,
    free: Collection[str],
    rng: np.random.Generator | None,
) -> Model:
    """The M-step of every law. With `rng`, networks start afresh."""
    probs = np.where(probs > 1e-4, probs, 0.0)
    for role in tabulated_roles(model):
        names = _of_role(role, free)
        if is_regression(model, role, free):
            model = fit_networks(model, role, data, probs, rng)
            names = [name for name in names if name.endswith(("log_sd", "log_cholesky"))]

        def likelihood(model: Model, role: str = role, names: list[str] = names) -> Likelihood:
            at = Pointwise(model, names)
            total, slots = law_slots(at, role, data, probs)
            return Likelihood(total, at.pull_back(slots))

        if names:
            n_steps = max(int(data.terms(role)[0].sum()), 1)
            model = Space(model, data, names).maximise(likelihood, n_steps, 40, 0.05)[1]
    return model


def _find_regimes(
    model: Model, data: Dataset, n_restarts: int, rng: np.random.Generator
) -> Generator[None, None, Posterior]:
    """Search a sample of the data, yielding after each round, and return the result for all."""
    seed, pieces = int(rng.integers(2**63)), data.in_pieces(_PIECE)
    whole = Mixture(model, pieces, seed)
    count = -(-_SEARCH_STEPS * model.n_regimes * len(pieces.lengths) // data.n_steps)
    sample = whole.select(rng.permutation(len(pieces.lengths))[:count])
    for state in sample.search(model.n_regimes, n_restarts, rng):  # noqa: B007
        yield None
    return whole.iterate(whole.posterior(sample.moments(state.probs), state.counts), 10)


def initialise(
    model: Model,
    data: Dataset,
    free: Collection[str],
    n_restarts: int,
    rng: np.random.Generator,
    workers: int,
) -> Iterator[Model | None]:
    """Yield better and better models, and None after work that has not yet made one."""
    size, switching = model.n_regimes, _of_role("switching", free)
    # Fixed coefficients that differ say which regime is which, and a search would shuffle them.
    labelled = any(
        name not in free and values.ndim and len(values) == size and (values != values[0]).any()
        for name, values in model.params.items()
        if name.startswith(("dynamics.", "observation."))
    )
    afresh = None
    if labelled:
        state = markov_posterior(as_chain(np.zeros((size + 1, size))), tabulate(model, data), data)
    else:
        found = yield from _find_regimes(model, data, n_restarts, rng)
        order = best_labels(model, found.counts, switching, int(rng.integers(2**63)))
        state = found.relabelled(order)
        model, afresh = on_scale(model, data, free), rng

    for round_ in range(_EM_ROUNDS if size > 1 else 1):
        model = _fit_laws(model, data, state.probs, free, None if round_ else afresh)
        log_g = tabulate(model, data)
        state = markov_posterior(as_chain(state.counts), log_g, data)
        yield None
    if not switching or not np.isfinite(state.log_likelihood):
        yield model
    elif model.switching.markov_table() is not None:
        yield fit_chain(model, data, state.counts, switching)
    else:
        yield model
        # Stochastic EM: draw the regimes, first under a Markov chain, and fit the law to them.
        chain, pieces = as_chain(state.counts), data.in_pieces(_PIECE)
        for round_ in range(_PATH_ROUNDS):
            law = model.switching if round_ else Markov(chain[:-1], chain[-1])
            regimes = draw_paths(law, log_g, pieces, int(rng.integers(2**63)), workers)
            model = fit_paths(model, pieces, regimes, switching, None if round_ else state.counts)
            yield model
