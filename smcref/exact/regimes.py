"""Any switching law, unrolled into a layered graph.

A node of layer t + 1 is a pair (k_t, r_t), which is all that the future depends on. Layer 0 holds
the one node before the first step. Each node has an edge for each next regime.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.answer import NoExactAnswer
from smcref.model import Model
from smcref.pointwise import Pointwise
from smcref.series import Series

_FREE_WIDTH = 256  # layers of this many nodes may go on for any number of steps
_MAX_VALUES = 2**25  # in the memories of one layer


class Layer(NamedTuple):
    regimes: Integers  # (n,); K before the first step
    memory: Floats  # (n, dr)
    probs: Floats  # (n, K): Q(k | node); zero in the last layer
    targets: Integers  # (n, K): the node of the next layer that k leads to, where Q is not 0


class Graph(NamedTuple):
    """Layer t is ``layers[min(t, len(layers) - 1)]``: a Markov chain needs only two."""

    layers: list[Layer]
    inputs: Floats  # (T, du) of the first series served; only the switching law may read these

    def layer(self, t: int) -> Layer:
        return self.layers[min(t, len(self.layers) - 1)]


def graphs(
    model: Model, series: Series, free: Collection[str], max_nodes: int, merge: bool = True
) -> Iterator[tuple[Graph, Floats]]:
    """Each graph with the rows (S, T, dy + du) it serves: all, unless switching reads inputs."""
    for rows in series.rows[:, None] if model.switching.n_inputs else [series.rows]:
        yield _unroll(model, rows[0, :, model.observation_size :], free, max_nodes, merge), rows


def markov_graph(table: Floats) -> Graph:
    """The graph of a `markov_table`."""
    size = table.shape[1]
    every, memory = np.arange(size)[None].repeat(size, axis=0), np.empty((size, 0))
    first = Layer(np.array([size]), memory[:1], table[-1:], every[:1])
    return Graph([first, Layer(every[0], memory, table[:-1], every)], np.empty((0, 0)))


def _unroll(
    model: Model, inputs: Floats, free: Collection[str], max_nodes: int, merge: bool
) -> Graph:
    n_regimes, table = model.n_regimes, model.switching.markov_table()
    regimes: Integers = np.array([n_regimes])
    memory = model.switching.initial_memory[None]
    if merge and table is not None and not model.memory_size:
        return markov_graph(table)._replace(inputs=inputs)

    laws = [Pointwise(model)]
    if merge and _memory_moves(model, free):
        # Memories that are equal here may still differ in their derivatives. Those that stay equal
        # when the parameters are shaken do not.
        rng, params = np.random.default_rng(0), model.params
        names = [name for name in free if name.startswith("switching.")]
        shaken = {name: params[name] + rng.normal(0, 1e-3, params[name].shape) for name in names}
        laws.append(Pointwise(model.with_params(shaken)))
    memories, layers, n_nodes = [memory] * len(laws), [], 0
    for t, u in enumerate(inputs):
        probs = laws[0].probabilities(memories[0], regimes, u)
        sources, chosen = np.nonzero(probs)
        if len(chosen) * model.memory_size > _MAX_VALUES:
            raise _too_many(model, t, len(inputs), n_nodes + len(chosen))
        updated = [
            law.update(before[sources], regimes[sources], chosen, u)
            for law, before in zip(laws, memories, strict=True)
        ]
        kept = reached = np.arange(len(chosen))
        if merge:
            kept, reached = _distinct_rows(np.column_stack([chosen, *updated]))
        targets = np.zeros(probs.shape, dtype=np.intp)
        targets[sources, chosen] = reached
        layers.append(Layer(regimes, memories[0], probs, targets))
        regimes, memories = chosen[kept], [after[kept] for after in updated]
        n_nodes += len(kept)
        if n_nodes > max_nodes + max(n_regimes, _FREE_WIDTH) * t:
            raise _too_many(model, t, len(inputs), n_nodes)
    no_edges = np.zeros((len(regimes), n_regimes))
    return Graph([*layers, Layer(regimes, memories[0], no_edges, no_edges.astype(np.intp))], inputs)


def _too_many(model: Model, t: int, n_steps: int, n_nodes: int) -> NoExactAnswer:
    return NoExactAnswer(
        f"{type(model.switching).__name__} switching reaches {n_nodes:,} histories within {t + 1} "
        f"steps, which is too many; use at most {t} of the {n_steps} steps, or a particle filter"
    )


def _distinct_rows(keys: Floats) -> tuple[Integers, Integers]:
    """The first of each set of equal rows, and the set that each row belongs to."""
    order = np.lexsort(keys.T)
    is_new = np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1))
    sets = np.empty_like(order)
    sets[order] = np.cumsum(is_new) - 1
    return order[is_new], sets


def is_free(role: str, free: Collection[str]) -> bool:
    return any(name.startswith(f"{role}.") for name in free)


def _memory_moves(model: Model, free: Collection[str]) -> bool:
    return model.switching.memory_has_gradient and is_free("switching", free)


def switching_slots(
    at: Pointwise, free: Collection[str], graph: Graph, counts: Sequence[Floats]
) -> Floats:
    """The gradient of the expected sum of log Q, given how often each layer's edges are taken."""
    slots = np.zeros(at.n_slots)
    if not is_free("switching", free):
        return slots
    later_bar = None  # the cotangent of the next layer's memory
    for t in reversed(range(min(len(counts), len(graph.inputs)))):
        layer, u = graph.layers[t], graph.inputs[t]
        memory_bar = np.zeros_like(layer.memory)
        sources, chosen = np.nonzero(counts[t])
        if not len(sources):
            continue
        jobs = [("log_probability", counts[t][sources, chosen], sources, chosen)]
        if later_bar is not None:
            # Edges that meet give the same function of the parameters, so any one of them serves.
            reached, first = np.unique(layer.targets[sources, chosen], return_index=True)
            jobs.append(("update", later_bar[reached], sources[first], chosen[first]))
        for job, bar, nodes, k in jobs:
            memory, previous = layer.memory[nodes], layer.regimes[nodes]
            cotangents = at.vjp("switching", job, bar, None, memory, k, u, previous)
            slots += cotangents.slots
            np.add.at(memory_bar, nodes, cotangents.given)
        later_bar = memory_bar if _memory_moves(at.model, free) else None
    return slots
