"""Conditioning on known states, as a transform of the model.

Once x is known, only the regime is hidden, and step t weighs regime k by

    g_t(k) = M(x_t | x_t-1, k) G(y_t | x_t, k).

So p(x, y) is the likelihood of a model with the same switching and no state, which observes the
table of log g. The forward-backward recursion or the particle loop runs it like any other.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.hidden_markov import chain_counts, chain_gradient, forward_backward
from smcref.exact.regimes import markov_graph
from smcref.filtering import particle_filter
from smcref.gradients import Gradient, score
from smcref.kernels.compiling import kernel
from smcref.kernels.interface import Adjoints, Block, Record, table
from smcref.learning.dataset import Dataset, as_dataset
from smcref.model import MAX_SIZE, Model
from smcref.parameters import free_names
from smcref.parts.base import Law, Switching
from smcref.parts.coefficients import Coefficient
from smcref.parts.jit import ModelError
from smcref.pointwise import Pointwise
from smcref.smoothing import smooth

JOINT_PARTICLES = 24  # enough, as looking ahead draws each regime from its exact conditional
_NEGLIGIBLE = 1e-12  # a regime's share of a step, in a gradient
_IMPOSSIBLE = -1e300  # stands for -inf in an observation, which must be finite


@kernel
def look_up(part: Record, block: Block, row: Floats, out: Floats) -> None:
    shifts = table(part, 0).values[0, int(row[0, 0])]
    for n in range(block.size):
        out[0, n] += row[1 + block.regimes[n], n] + shifts[block.regimes[n]]


@kernel
def look_up_vjp(part: Record, block: Block, row: Floats, bar: Floats, adjoints: Adjoints) -> None:
    shifts, gradient = table(part, 0), adjoints.tables
    first = shifts.slot + int(row[0, 0]) * shifts.values.shape[2]
    for n in range(block.size if shifts.slot >= 0 else 0):
        gradient[n if len(gradient) > 1 else 0, first + block.regimes[n]] += bar[0, n]


class _Tabulated(Law):
    """Observes rows (t, log g_t(0), ..., log g_t(K - 1)).

    Its parameter, zero, is added to the table. So its gradient is the derivative in log g,
    whichever estimator made it.
    """

    kernels: ClassVar = {"log_density": look_up, "log_density_vjp": look_up_vjp}

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return n_regimes + 1, True

    def coefficients(self) -> list[Coefficient]:
        return [self.parameter("shift").reshape(1, *self._params["shift"].shape)]


class Likelihood(NamedTuple):
    """A log-likelihood summed over series, and its gradient keyed as `model.params`."""

    log_likelihood: float
    gradient: Gradient


class Posterior(NamedTuple):
    """The regimes of a Markov chain, given the table."""

    log_likelihood: float
    probs: Floats  # (M, K)
    counts: Floats  # (K + 1, K): expected moves from each regime, then first regimes

    def relabelled(self, order: Integers) -> "Posterior":
        """The same, with regime ``order[k]`` now called k."""
        counts = self.counts[[*order, len(order)]][:, order]
        return Posterior(self.log_likelihood, self.probs[:, order], counts)


def tabulated_roles(model: Model) -> list[str]:
    """The laws in g. A start with no noise says nothing of the regime or the parameters."""
    start = ["initial"] if model.initial and model.initial.has_density else []
    return [*start, "dynamics", "observation"] if model.dynamics else ["observation"]


def tabulate(model: Model, data: Dataset) -> Floats:
    """log g, (M, K)."""
    at, log_g = Pointwise(model), np.zeros((model.n_regimes, data.n_steps))
    for role in tabulated_roles(model):
        applies, value, given = data.terms(role)
        value, given, inputs = value[applies], given[applies], data.inputs[applies]
        for k in range(model.n_regimes if applies.any() else 0):
            log_g[k][applies] += at.log_density(role, value, given, k, inputs)
        if not (log_g < np.inf).all():
            raise ModelError(f"{role}: the log-density of the data is NaN or +inf")
    return np.ascontiguousarray(log_g.T)


def law_slots(at: Pointwise, role: str, data: Dataset, weights: Floats) -> tuple[float, Floats]:
    """The sum of a law's log-density under `weights`, (M, K), and the slots of its gradient."""
    applies, value, given = data.terms(role)
    m, k = np.nonzero((np.abs(weights) > _NEGLIGIBLE) & applies[:, None])
    if not len(m):
        return 0.0, np.zeros(at.n_slots)
    bar, point = weights[m, k], (value[m], given[m], k, data.inputs[m])
    slots = at.vjp(role, "log_density", bar, *point).slots
    return float(bar @ at.log_density(role, *point)), slots


def markov_posterior(markov_table: Floats, log_g: Floats, data: Dataset) -> Posterior:
    """The posterior, exactly. Steps past the end of a series add moves that have no gradient."""
    graph, total, probs, counts = markov_graph(markov_table), 0.0, [], np.zeros_like(markov_table)
    for batch in data.padded(log_g, 0.0):
        increments, smoothed, moves = forward_backward(graph, batch, smooth=True)
        total += float(increments.sum())
        counts += chain_counts(moves.sum(axis=0))
        probs.append(smoothed)
    return Posterior(total, data.unpadded(probs), counts)


def _regimes_alone(
    switching: Switching, log_g: Floats, data: Dataset
) -> Iterator[tuple[Model, Floats, Floats | None]]:
    """For each batch: the transformed model, and its observations and inputs."""
    if switching.n_regimes >= MAX_SIZE:
        raise ValueError(f"known states allow {MAX_SIZE - 1} regimes; got {switching.n_regimes}")
    rows = np.column_stack([np.zeros(len(log_g)), np.maximum(log_g, _IMPOSSIBLE)])
    for y, inputs in zip(data.padded(rows, np.nan), data.padded_inputs(), strict=True):
        y[..., 0] += np.arange(y.shape[1])
        law = _Tabulated(shift=np.zeros((y.shape[1], switching.n_regimes)))
        yield Model(switching=switching, observation=law), y, inputs if switching.n_inputs else None


def draw_paths(
    switching: Switching, log_g: Floats, data: Dataset, seed: int, workers: int
) -> Integers:
    """One path of regimes for each series, (M,), from the posterior."""
    paths, rng = [], np.random.default_rng(seed)
    for model, y, inputs in _regimes_alone(switching, log_g, data):
        options: dict[str, Any] = {"inputs": inputs, "seed": seed, "workers": workers}
        run = smooth(model, y, JOINT_PARTICLES, method="lineage", paths=True, **options)
        assert run.regimes is not None
        paths.append(run.regimes[range(len(y)), rng.integers(run.regimes.shape[1], size=len(y))])
    return data.unpadded(paths)


def _by_particles(
    model: Model, log_g: Floats, data: Dataset, free: Collection[str], options: dict[str, Any]
) -> tuple[float, Floats, Gradient]:
    """The log-likelihood, and its derivatives in log g and in the switching law's parameters."""
    total, weights = 0.0, []
    gradient = {
        name: np.zeros_like(model.params[name]) for name in free if name.startswith("switching.")
    }
    for alone, y, inputs in _regimes_alone(model.switching, log_g, data):
        if not free:
            total += np.sum(particle_filter(alone, y, inputs=inputs, **options).log_likelihood)
            continue
        fixed = alone.params.keys() - {*gradient, "observation.shift"}
        result = score(alone, y, inputs=inputs, fixed=fixed, mode="reverse", **options)
        total += np.sum(result.log_likelihood)
        weights.append(result.gradient["observation.shift"])
        for name in gradient:
            gradient[name] += result.gradient[name].sum(axis=0)
    return float(total), data.unpadded(weights) if free else log_g[:0], gradient


def joint_likelihood(
    model: Model, data: Dataset, free: Collection[str], options: dict[str, Any] | None
) -> Likelihood:
    """log p(x, y) and its gradient in `free`: by particles with these options, or else exactly."""
    at, log_g = Pointwise(model, free), tabulate(model, data)
    slots, moving = np.zeros(at.n_slots), at.roles_with_slots
    markov_table = model.switching.markov_table()
    if log_g.max(axis=1).min() == -np.inf:
        return Likelihood(-np.inf, at.pull_back(slots))
    if options is None:
        assert markov_table is not None
        total, weights, counts = markov_posterior(markov_table, log_g, data)
        gradient = chain_gradient(model, counts, free)
    else:
        total, weights, gradient = _by_particles(model, log_g, data, free, options)
    for role in tabulated_roles(model):
        if role in moving:
            slots += law_slots(at, role, data, weights)[1]
    return Likelihood(total, at.pull_back(slots) | gradient)


def joint_score(
    model: Model,
    y: Any,
    x: Any,
    *,
    inputs: Any = None,
    fixed: str | Iterable[str] = (),
    **options: Any,
) -> Likelihood:
    """log p(x, y) with the regimes summed out, and its gradient, both totalled over the series.

    It is exact if the switching is Markov and no option is given. Otherwise it comes from a
    particle filter over the regimes alone.

    Parameters
    ----------
    y, x, inputs, fixed
        As for `fit`.
    **options
        For `score`, such as `n_particles`, `estimator`, `proposal` and `seed`.
    """
    data, free = as_dataset(model, y, x, inputs), free_names(model, fixed)
    if x is None and model.state_size:
        raise ValueError("joint_score needs the states x; without them use smcref.score")
    if not free:
        options.pop("estimator", None)
    exact = not options and model.switching.markov_table() is not None
    return joint_likelihood(
        model, data, free, None if exact else {"n_particles": JOINT_PARTICLES} | options
    )
