"""Switching linear-Gaussian models: one Kalman filter for every path of regimes."""

from collections.abc import Collection

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.answer import Answer, Goal, join, normalise
from smcref.exact.kalman import LinearGaussian, check_densities
from smcref.exact.kalman_sweeps import Forest
from smcref.exact.regimes import Graph, graphs, switching_slots
from smcref.model import Model
from smcref.pointwise import Pointwise
from smcref.series import Series

MAX_NODES = 2**21


def tree_size(model: Model, n_steps: int) -> float:
    """A bound on the nodes in the tree of paths, or any number past MAX_NODES."""
    table, n_regimes = model.switching.markov_table(), model.n_regimes
    allowed = np.ones((n_regimes + 1, n_regimes)) if table is None else 1.0 * (table > 0)
    paths, total = allowed[-1], 0.0
    for _ in range(n_steps):
        total, paths = total + paths.sum(), paths @ allowed[:-1]
        if total > MAX_NODES:
            break
    return total


def solve(model: Model, series: Series, goal: Goal, free: Collection[str]) -> Answer:
    tables, at = LinearGaussian(model), Pointwise(model, free)
    return join(
        _solve(tables, at, graph, one, goal, free)
        for graph, rows in graphs(model, series, free, MAX_NODES, merge=False)
        for one in rows
    )


def _solve(
    tables: LinearGaussian,
    at: Pointwise,
    graph: Graph,
    rows: Floats,
    goal: Goal,
    free: Collection[str],
) -> Answer:
    model, n_steps = tables.model, len(rows)
    # With no merging, the edges of a layer are in the order of the nodes that they lead to.
    edges = [np.nonzero(layer.probs) for layer in graph.layers[:-1]]
    starts = np.cumsum([-1, 1] + [len(sources) for sources, _ in edges])
    levels = [slice(starts[t + 1], starts[t + 2]) for t in range(n_steps)]
    parents: Integers = np.concatenate([starts[t] + edges[t][0] for t in range(n_steps)])
    regimes = np.concatenate([chosen for _, chosen in edges])
    steps = np.repeat(np.arange(n_steps), np.diff(starts[1:]))
    forest = Forest(parents, regimes, steps, rows)
    log_g, moments = tables.filter(forest, keep_covs=True)

    increments, weights, log_weights = np.zeros(n_steps), np.zeros(len(steps)), np.zeros(1)
    for t, (level, edge) in enumerate(zip(levels, edges, strict=True)):
        log_weights = log_weights[edge[0]] + np.log(graph.layers[t].probs[edge])
        alive = log_weights > -np.inf
        check_densities(log_g[level][alive], steps[level])
        log_weights[alive] += log_g[level][alive]
        weights[level], increments[t] = normalise(log_weights)
        if increments[t] == -np.inf:
            break
        log_weights -= increments[t]

    gradient = {}
    if goal != "filter":
        counts = [np.zeros_like(layer.probs) for layer in graph.layers[:-1]]
        for t in reversed(range(n_steps)):
            counts[t][edges[t]] = weights[levels[t]]
            if t:
                weights[levels[t - 1]] = counts[t].sum(axis=1)
        bars = tables.smooth(forest, moments, weights, 1)
        if goal == "score":
            switching = at.pull_back(switching_slots(at, free, graph, counts))
            gradient = {k: v + switching[k] for k, v in tables.pull_back(bars, free).items()}

    mean, variance = np.zeros((2, 1, n_steps, model.state_size))
    probs = np.zeros((1, n_steps, model.n_regimes))
    for t, level in enumerate(levels):
        nodes = level.start + np.flatnonzero(weights[level])
        w, means = weights[nodes], moments.mean[nodes]
        mean[0, t] = w @ means
        variance[0, t] = w @ (moments.variance[nodes] + (means - mean[0, t]) ** 2)
        probs[0, t] = np.bincount(regimes[nodes], w, model.n_regimes)
    return Answer(increments[None], mean, variance, probs, np.zeros(1), gradient)
