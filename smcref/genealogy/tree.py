"""The surviving tree: those particles that still have a descendant at the last step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, Integers
from smcref.genealogy.chunks import filter_in_chunks
from smcref.genealogy.inputs import as_ancestors, as_integers, as_regimes, as_states, as_weights
from smcref.genealogy.kernels import add_to_parents, follow_parents, mark_survivors
from smcref.model import Model
from smcref.resources import check_memory
from smcref.results import FilterResult, History
from smcref.series import as_series


class Nodes(NamedTuple):
    """A tree's M nodes, by step and then by particle; the last N are the current particles."""

    steps: Integers  # (M,)
    particles: Integers  # (M,): the index that each had at its step
    parents: Integers  # (M,): a node, or -1 at step 0
    states: Floats  # (M, dx); dx is 0 if none were given
    regimes: Integers  # (M,); -1 if none were given


class SurvivingTree:
    """One series' genealogy, fed in chunks and cleared of lineages that have died out.

    With resampling it has T + O(N log N) nodes, where a history has T N.

    Attributes
    ----------
    n_steps, n_particles : int
    weights : (N,)
        Of the current particles, normalised.
    """

    def __init__(self) -> None:
        self.n_steps = self.n_particles = self._n_nodes = 0
        self.weights: Floats = np.empty(0)
        self._pieces: list[Nodes] = []  # the first was pruned, the rest have come since

    def extend(
        self,
        ancestors: ArrayLike | History,
        *,
        states: ArrayLike | None = None,
        regimes: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> "SurvivingTree":
        """Add the next C steps, and return the tree.

        Parameters
        ----------
        ancestors : (C, N), or a History, which also supplies the other arguments
            After the first chunk, row 0 points into the last step of the chunk before.
        states : (C, N, dx) or (C, N), optional
        regimes : (C, N), optional
        weights : (N,), optional
            Of the chunk's last step; by default equal.
        """
        if isinstance(ancestors, History):
            states = ancestors.states if states is None else states
            regimes, weights = _from_history(ancestors, regimes, weights)
        indices = as_ancestors(ancestors, first_row=0 if self.n_steps else 1)
        shape, size = indices.shape, indices.shape[-1]
        if len(shape) != 2:
            raise ValueError(f"a tree holds one series, so ancestors must be (T, N), got {shape}")
        x = np.empty((*shape, 0)) if states is None else as_states(states, shape)
        k = np.broadcast_to(-1, shape) if regimes is None else as_regimes(regimes, shape)
        last_weights = as_weights(np.ones(size) if weights is None else weights, (size,))
        if self._pieces:
            kept = self._pieces[0]
            had = self.n_particles, kept.states.shape[1], bool(kept.regimes[0] >= 0)
            if (has := (size, x.shape[2], regimes is not None)) != had:
                raise ValueError(
                    f"every chunk must have the same (N, dx, whether regimes are given): {had}; "
                    f"got {has}"
                )

        alive = np.zeros(shape, dtype=bool)
        alive[-1] = True
        mark_survivors(indices, alive)
        flat = np.flatnonzero(alive)
        check_memory(3.0 * (self._n_nodes + flat.size) * (24 + 8 * x.shape[2]), "this tree")
        rows, particles = np.divmod(flat, size)
        chosen = indices[rows, particles].astype(np.int64)
        inside = self._n_nodes + flat.searchsorted((rows - 1) * size + chosen)
        before = self._n_nodes - size + chosen if self.n_steps else -1
        self._pieces.append(
            Nodes(
                self.n_steps + rows,
                particles.astype(np.int32),
                np.where(rows > 0, inside, before),
                x[rows, particles],
                k[rows, particles].astype(np.int32),
            )
        )
        self.n_steps, self.n_particles, self.weights = self.n_steps + shape[0], size, last_weights
        self._n_nodes += flat.size
        # Pruning walks the whole tree. Waiting until it is a quarter larger keeps the cost linear.
        if self._n_nodes > 1.25 * self._pieces[0].steps.size:
            self._prune()
        return self

    def _prune(self) -> None:
        parents = [piece.parents for piece in self._pieces]
        alive = subtree_totals(np.concatenate(parents), np.ones(self.n_particles)) > 0
        fields = zip(*self._pieces, strict=True)
        nodes = Nodes._make(np.concatenate(arrays)[alive] for arrays in fields)
        renumbered = np.append(np.cumsum(alive) - 1, -1)
        self._pieces = [nodes._replace(parents=renumbered[nodes.parents])]
        self._n_nodes = nodes.steps.size

    @property
    def nodes(self) -> Nodes:
        """The surviving nodes, as read-only arrays."""
        if not self._pieces:
            raise ValueError("the tree is empty; extend it first")
        if len(self._pieces) > 1:
            self._prune()
        for array in self._pieces[0]:
            array.flags.writeable = False  # kernels follow the parents unchecked
        return self._pieces[0]

    @property
    def nbytes(self) -> int:
        """The memory that the nodes take now, which counts those that await pruning."""
        return sum(array.nbytes for piece in self._pieces for array in piece)

    def lineages(self, particles: ArrayLike | None = None) -> Integers:
        """The nodes (T, M) that M of the current particles descend from; by default all N.

        So ``tree.nodes.states[tree.lineages()]`` holds their paths. One index gives (T,).
        """
        parents, size = self.nodes.parents, self.n_particles
        chosen = np.arange(size) if particles is None else as_integers("particles", particles)
        if chosen.ndim > 1 or ((chosen < 0) | (chosen >= size)).any():
            raise ValueError(f"particles must be indices from 0 to {size - 1}, got {chosen}")
        request = f"tracing {chosen.size:,} lineages over {self.n_steps:,} steps"
        check_memory(12.0 * self.n_steps * chosen.size, request)
        lineages = np.empty((self.n_steps, chosen.size), np.int64)
        lineages[-1] = parents.size - size + chosen.astype(np.int64)
        follow_parents(parents, lineages)
        return lineages.reshape(self.n_steps, *chosen.shape)

    def __repr__(self) -> str:
        return f"SurvivingTree(n_steps={self.n_steps}, n_particles={self.n_particles})"


Genealogy = ArrayLike | History | SurvivingTree


def _from_history(
    history: History, regimes: ArrayLike | None, weights: ArrayLike | None
) -> tuple[ArrayLike, ArrayLike]:
    """The regimes and the last step's weights: the caller's if given, or else the history's."""
    last = np.exp(history.log_weights[..., -1, :])
    return history.regimes if regimes is None else regimes, last if weights is None else weights


def subtree_totals(parents: Integers, leaf_values: Floats) -> Floats:
    """For each node, the sum of `leaf_values`, (N,), over the current particles below it."""
    totals = np.zeros(parents.size)
    totals[-leaf_values.size :] = leaf_values
    add_to_parents(parents, totals)
    return totals


def as_tree(ancestors: Genealogy, regimes: ArrayLike | None) -> SurvivingTree:
    if not isinstance(ancestors, SurvivingTree):
        return SurvivingTree().extend(ancestors, regimes=regimes)
    if regimes is not None:
        raise ValueError("a SurvivingTree has its own regimes; give them to `extend`")
    return ancestors


def for_each_tree(
    measure: Callable[[SurvivingTree, Floats], Any],
    ancestors: Genealogy,
    regimes: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    """Call ``measure(tree, weights)`` for one series, or stack its results over a batch."""
    if isinstance(ancestors, SurvivingTree):
        own = as_tree(ancestors, regimes).weights
        return measure(ancestors, own if weights is None else as_weights(weights, own.shape))
    if isinstance(ancestors, History):
        regimes, weights = _from_history(ancestors, regimes, weights)
    indices = as_ancestors(ancestors)
    lead, last = indices.shape[:-2], indices[..., -1, :].shape
    k = None if regimes is None else as_regimes(regimes, indices.shape)
    w = as_weights(np.ones(last) if weights is None else weights, last)
    results = [
        measure(as_tree(indices[s], None if k is None else k[s]), w[s]) for s in np.ndindex(lead)
    ]
    return np.stack(results) if lead else results[0]


def filter_with_tree(
    model: Model,
    y: ArrayLike,
    n_particles: int = 1000,
    *,
    inputs: ArrayLike | None = None,
    **options: Any,
) -> tuple[FilterResult, SurvivingTree]:
    """Filter one series of any length, and keep only the surviving tree of its history.

    The arguments and the result are those of `particle_filter`, less `noise` and `history`. If
    every weight becomes zero, the tree ends at the step before.
    """
    series, tree = as_series(model, y, inputs), SurvivingTree()
    if series.is_batch:
        raise ValueError(f"a tree holds one series, but y is a batch of shape {series.y.shape}")

    def observe(run: FilterResult) -> None:
        assert run.history is not None
        if n_alive := np.count_nonzero(run.ess):
            kept = {k: v[:n_alive] for k, v in vars(run.history).items() if v is not None}
            tree.extend(History(**kept))

    return filter_in_chunks(model, series, n_particles, observe, **options), tree
