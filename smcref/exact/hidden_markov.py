"""The forward-backward recursion, for models with no continuous state."""

import math
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers, log_of
from smcref.exact.answer import Answer, Goal, join
from smcref.exact.regimes import Graph, graphs, is_free, switching_slots
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.elementary import exp
from smcref.model import Model
from smcref.parts.jit import ModelError
from smcref.parts.markov import Markov
from smcref.pointwise import Pointwise
from smcref.resources import check_memory
from smcref.series import Series

MAX_NODES = 100_000
_POINTS_AT_ONCE = 2**16


class _Edges(NamedTuple):
    """The layers of a `Graph`, end to end."""

    starts: Integers  # (layers + 1,)
    regimes: Integers  # (nodes,)
    log_probs: Floats  # (nodes, K)
    targets: Integers  # (nodes, K)


@inline
def _span(edges: _Edges, t: int) -> tuple[int, int]:
    """Where layer t starts, and its size."""
    layer = min(t, edges.starts.size - 2)
    return edges.starts[layer], edges.starts[layer + 1] - edges.starts[layer]


@helper
def _predict(edges: _Edges, t: int, before: Floats, out: Floats, sums: Floats) -> None:
    """out[b] = log sum_a exp(before[a]) Q(b | a). Each b has its own scale, so none underflows."""
    (first, size), (_, next_size) = _span(edges, t), _span(edges, t + 1)
    for b in range(next_size):
        out[b], sums[b] = -np.inf, 0.0
    for a in range(size):
        for k in range(edges.targets.shape[1]):
            b = edges.targets[first + a, k]
            out[b] = max(out[b], before[a] + edges.log_probs[first + a, k])
    for a in range(size):
        for k in range(edges.targets.shape[1]):
            b, term = edges.targets[first + a, k], before[a] + edges.log_probs[first + a, k]
            if term > -np.inf:
                sums[b] += exp(term - out[b])
    for b in range(next_size):
        out[b] += math.log(sums[b])


@kernel
def _forward(
    edges: _Edges, log_g: Floats, log_alpha: Floats, increments: Floats, probs: Floats, sums: Floats
) -> None:
    """Filter S series. `log_alpha[s]` gets log P(node | y so far), layer after layer."""
    for s in range(log_g.shape[0]):
        log_alpha[s, 0], here = 0.0, 0
        for t in range(log_g.shape[1]):
            before, here = log_alpha[s, here:], here + _span(edges, t)[1]
            now, (first, size) = log_alpha[s, here:], _span(edges, t + 1)
            _predict(edges, t, before, now, sums)
            top, total = -np.inf, 0.0
            for b in range(size):
                now[b] += log_g[s, t, edges.regimes[first + b]]
                top = max(top, now[b])
            if top == -np.inf:
                for rest in range(t, log_g.shape[1]):
                    increments[s, rest] = top
                break
            for b in range(size):
                sums[b] = exp(now[b] - top)
                total += sums[b]
            increments[s, t] = top + math.log(total)
            for b in range(size):
                now[b] -= increments[s, t]
                probs[s, t, edges.regimes[first + b]] += sums[b] / total


@kernel
def _backward(
    edges: _Edges,
    log_g: Floats,
    log_alpha: Floats,
    increments: Floats,
    probs: Floats,
    counts: Floats,
    gamma: Floats,
) -> None:
    """Turn `probs` into smoothed ones, and add the probability of each edge to `counts`."""
    n_steps, n_regimes = log_g.shape[1:]
    for s in range(log_g.shape[0]):
        if increments[s, -1] == -np.inf:
            continue
        here = log_alpha.shape[1] - _span(edges, n_steps)[1]
        for b in range(log_alpha.shape[1] - here):
            gamma[n_steps % 2, b] = exp(log_alpha[s, here + b])
        for t in range(n_steps - 1, -1, -1):
            first, size = _span(edges, t)
            now, here = log_alpha[s, here:], here - size
            later, earlier, total = gamma[(t + 1) % 2], gamma[t % 2], 0.0
            for b in range(_span(edges, t + 1)[1]):
                total += later[b]  # 1, but for rounding that would build up
            for k in range(n_regimes):
                probs[s, t, k] = 0.0
            for a in range(size):
                earlier[a] = 0.0
                for k in range(n_regimes):
                    b, log_q = edges.targets[first + a, k], edges.log_probs[first + a, k]
                    if log_q > -np.inf and later[b] > 0.0:
                        log_predicted = now[b] + increments[s, t] - log_g[s, t, k]
                        edge = (
                            later[b] / total * exp(log_alpha[s, here + a] + log_q - log_predicted)
                        )
                        counts[s, first + a, k] += edge
                        earlier[a] += edge
                        probs[s, t, k] += edge


def _count_nodes(graph: Graph, n_steps: int) -> int:
    sizes = [len(layer.regimes) for layer in graph.layers]
    return sum(sizes) + (n_steps + 1 - len(sizes)) * sizes[-1]


def forward_backward(graph: Graph, log_g: Floats, smooth: bool) -> tuple[Floats, Floats, Floats]:
    """Run on log G, (S, T, K). Return the increments, the regimes' laws and the edges' counts."""
    regimes, _, q, targets = (np.concatenate(field) for field in zip(*graph.layers, strict=True))
    sizes = [len(layer.regimes) for layer in graph.layers]
    edges, widest = (
        _Edges(np.array([0, *accumulate(sizes)]), regimes, log_of(q), targets),
        max(sizes),
    )
    log_alpha = np.empty((len(log_g), _count_nodes(graph, log_g.shape[1])))
    increments, probs = np.zeros(log_g.shape[:2]), np.zeros(log_g.shape)
    counts = np.zeros((len(log_g) * smooth, *q.shape))
    shared: Floats | float = 0.0
    if log_g.min() < -1e6:  # log Q would be lost in rounding, so set aside what all regimes share
        peaks = np.nan_to_num(log_g.max(axis=2, keepdims=True), neginf=0.0)
        log_g, shared = log_g - peaks, peaks[..., 0]
    _forward(edges, log_g, log_alpha, increments, probs, np.empty(widest))
    if smooth:
        _backward(edges, log_g, log_alpha, increments, probs, counts, np.empty((2, widest)))
    return increments + shared, probs, counts


def chain_counts(edge_counts: Floats) -> Floats:
    """The counts (..., K + 1, K) of a `markov_graph`, with the first step last as in its table."""
    return np.roll(edge_counts, -1, axis=-2)


def chain_gradient(model: Model, counts: Floats, free: Collection[str]) -> dict[str, Floats]:
    """The gradient of ``sum(counts * log(markov_table))`` in the free switching parameters.

    `counts` is (..., K + 1, K), and its leading axes are kept.
    """
    assert isinstance(model.switching, Markov)
    params, stacked = model.params, counts.reshape(-1, *counts.shape[-2:])
    names = [name for name in free if name.startswith("switching.")]
    gradient = {name: np.zeros((len(stacked), *params[name].shape)) for name in names}
    if gradient:
        model.switching.log_table().pull_back(stacked, gradient)
    return {name: g.reshape(counts.shape[:-2] + g.shape[1:]) for name, g in gradient.items()}


def solve(model: Model, series: Series, goal: Goal, free: Collection[str]) -> Answer:
    at, answers = Pointwise(model, free), []
    for graph, rows in graphs(model, series, free, MAX_NODES):
        n_nodes = _count_nodes(graph, rows.shape[1])
        check_memory(8 * (n_nodes + 4 * rows[..., 0].size * model.n_regimes), "forward-backward")
        n_sources = sum(len(layer.regimes) for layer in graph.layers)
        step = max(1, 2**20 // ((n_nodes + n_sources) * model.n_regimes))
        for start in range(0, len(rows), step):
            answers.append(_solve(at, graph, rows[start : start + step], goal, free))
    return join(answers)


def _solve(at: Pointwise, graph: Graph, rows: Floats, goal: Goal, free: Collection[str]) -> Answer:
    increments, probs, counts = forward_backward(graph, _log_densities(at, rows), goal != "filter")
    gradient = {}
    if goal == "score":
        ends = list(accumulate(len(layer.regimes) for layer in graph.layers))
        slots, switching = np.zeros((len(rows), at.n_slots)), at.model.switching
        for s in np.flatnonzero(np.isfinite(increments).all(axis=1)):
            if not isinstance(switching, Markov):
                slots[s] = switching_slots(at, free, graph, np.split(counts[s], ends[:-1]))
            if is_free("observation", free):
                t, k = np.nonzero(probs[s])
                y, u = np.split(rows[s, t], [at.model.observation_size], axis=1)
                slots[s] += at.vjp(
                    "observation", "log_density", probs[s, t, k], y, None, k, u
                ).slots
        gradient = at.pull_back(slots)
        if isinstance(switching, Markov):  # all series at once
            gradient |= chain_gradient(at.model, chain_counts(counts), free)
    no_state = np.empty((*rows.shape[:2], 0))
    return Answer(increments, no_state, no_state, probs, np.zeros(len(rows)), gradient)


def _log_densities(at: Pointwise, rows: Floats) -> Floats:
    """log G(y_t | k), (S, T, K)."""
    n_regimes, flat = at.model.n_regimes, rows.reshape(-1, rows.shape[2])
    log_g, step = np.empty((len(flat), n_regimes)), max(1, _POINTS_AT_ONCE // n_regimes)
    for start in range(0, len(flat), step):
        piece, size = flat[start : start + step], at.model.observation_size
        points = piece.repeat(n_regimes, axis=0)
        k = np.arange(n_regimes)[None].repeat(len(piece), axis=0).ravel()
        values = at.apply("observation", "log_density", points[:, :size], None, k, points[:, size:])
        log_g[start : start + step] = values.reshape(-1, n_regimes)
    if not (log_g < np.inf).all():
        t = np.argwhere(~(log_g < np.inf))[0, 0] % rows.shape[1]
        raise ModelError(f"observation: the log-density at step {t} is NaN or +inf")
    return log_g.reshape(*rows.shape[:2], n_regimes)
