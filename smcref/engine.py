"""The Python side of the particle loop: options, buffers, and the split of a batch over threads."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from smcref.arrays import Floats, as_count
from smcref.binding import Binding
from smcref.kernels.interface import BLOCK_SIZE
from smcref.kernels.loop import run_filter
from smcref.kernels.records import (
    NO_PAIRS,
    ROLES,
    Data,
    Job,
    PairSpace,
    Slices,
    Summaries,
    Workspace,
)
from smcref.kernels.resampling import resampling_space
from smcref.model import Model, check_model
from smcref.noise import Noise, as_streams, noise_widths
from smcref.options import OPTION_NAMES, as_options, check_options
from smcref.parts.base import Law
from smcref.parts.jit import ModelError
from smcref.rao_blackwell import integrate_out
from smcref.regime_table import tabulate
from smcref.resources import as_key, as_workers, check_memory, run_tasks
from smcref.series import Series

_GROUP_BYTES = 2**21  # series share a task until their slices would outgrow the cache
_QUICK_WORK = 200_000  # particle-steps too few to be worth sharing between threads
_BRIEF_WORK = 2_500_000  # and too few, on one thread, to keep Ctrl-C waiting


class ZeroWeightsWarning(UserWarning):
    """Every particle of some series had weight zero."""


class Engine:
    """A model and the filter's options, checked and ready to run. `Filter` documents the options.

    Parameters named in `free` get slots in a gradient, and `keep_noise` stores each state's noise.
    """

    def __init__(
        self,
        model: Model,
        n_particles: int = 1000,
        *,
        state_proposal: Law | None = None,
        rao_blackwellise: bool = False,
        seed: int | None = 0,
        workers: int | None = None,
        first_series: int = 0,
        free: Collection[str] = (),
        keep_noise: bool = False,
        **options: Any,
    ) -> None:
        check_model(model)
        check_options(options, OPTION_NAMES)
        if rao_blackwellise:
            if state_proposal is not None:
                raise ValueError("rao_blackwellise=True draws no x, so it takes no state_proposal")
            model = integrate_out(model)
        self.model, self.n_particles = model, as_count("n_particles", n_particles)
        self.key, self.workers = as_key(seed, "filter"), as_workers(workers)
        self.first_series = as_count("first_series", first_series, 0)
        self.proposal, self.options = as_options(model, self.n_particles, **options)
        self._n_pairs = model.n_regimes * self.n_particles * (self.options.pair_rule != NO_PAIRS)
        self.table = tabulate(model.switching, self.options.uniform_share)

        parts, self.state_proposal = model.parts, None
        if state_proposal is not None:
            parts["state_proposal"] = self.state_proposal = model.place_proposal(state_proposal)
        self.binding = (
            Binding(parts, free, model.binding) if free or state_proposal else model.binding
        )
        self.noise_widths = noise_widths(model, self.state_proposal)
        self._kept_noise = sum(self.noise_widths) if keep_noise else 0
        self._entry: Callable[[Job], None] = run_filter
        self._idle_workspaces: list[Workspace] = []

    def load(self, observed: bool = True) -> None:
        """Compile what the loop will call, and refuse a model that it cannot run."""
        model, binding = self.model, self.binding
        if self._n_pairs or not self.table.cdf.size:
            binding.load("switching", "probabilities", "the filter")
        if model.memory_size:
            binding.load("switching", "update", "the filter")
        for role in ("initial", "dynamics", "state_proposal"):
            if role in binding.parts:
                binding.load(role, "sample", "the filter")
        if observed:
            self.load_density("observation", "the filter")
        if self.state_proposal:
            self.load_density("dynamics", "a state proposal")
            self.load_density("state_proposal", "a state proposal")

    def load_density(self, role: str, purpose: str) -> None:
        self.binding.load(role, "log_density", purpose)
        if not getattr(self.binding.parts[role], "has_density", True):
            raise ValueError(f"{purpose} needs a density for {role}, but its noise is singular")

    def slice_bytes(self) -> float:
        """The size of one step of one series."""
        rows = self.model.state_size + self.model.memory_size + self._kept_noise
        return 8.0 * (rows + 2) * self.n_particles

    def slices(self, n_series: int, n_slots: int) -> Slices:
        model, lead, size = self.model, (n_series, n_slots), self.n_particles
        request = f"keeping {n_slots:,} step(s) of {size:,} particles for {n_series:,} series"
        check_memory(n_series * n_slots * self.slice_bytes(), request)
        return Slices(
            np.empty((*lead, model.state_size, size)),
            np.empty((*lead, model.memory_size, size)),
            np.empty((*lead, self._kept_noise, size)),
            np.empty((*lead, size), np.uint32),
            np.empty((*lead, size), np.uint32),
            np.empty((*lead, size)),
        )

    def before_first_step(self) -> Slices:
        """Equal weights, the initial memory, and regime K for "none yet"."""
        start = self.slices(1, 1)
        start.memory[:] = self.model.switching.initial_memory[:, None]
        start.regimes[:], start.log_weights[:] = self.model.n_regimes, 0.0
        return start

    def workspace(self, stop: NDArray[np.bool_]) -> Workspace:
        with suppress(IndexError):
            return Workspace(*self._idle_workspaces.pop()[:-1], stop)
        size = self.n_particles
        return Workspace(
            np.empty(size),
            np.empty(size),
            resampling_space(size),
            PairSpace(
                np.empty((self._n_pairs // size, size)),
                np.empty((self._n_pairs // size, size)),
                resampling_space(self._n_pairs),
            ),
            np.empty(BLOCK_SIZE, np.uint32),
            self.binding.scratch(),
            np.zeros(3, np.int64),
            stop,
        )

    def filter(self, job: Job) -> None:
        """`run_filter`. Numba checks the types of an engine's first job; the rest have the same."""
        self._entry(job)
        if self._entry is run_filter and len(vars(run_filter)["overloads"]) == 1:
            self._entry = _unchecked_filter()

    def run(
        self,
        series: Series,
        task: Callable[[Group], None],
        *,
        n_slots: int = 2,
        in_turn: bool = False,
        extra_bytes: float = 0.0,
        cost: float = 1.0,
        noise: Noise | None = None,
        start: Slices | None = None,
        history: Slices | None = None,
        first_step: int = 0,
    ) -> Summaries:
        """Split the batch into groups and give each to `task`, which advances it and observes it.

        A group keeps its last `n_slots` steps, or all of them in `history`. The task needs
        `extra_bytes` a series, and `cost` times the filter's time. If it finishes the series
        `in_turn`, they share one set of slices.
        """
        model, size = self.model, self.n_particles
        lead = n_series, n_steps = series.rows.shape[:2]
        each = (n_slots + 2) * self.slice_bytes() + extra_bytes
        rows = 1 + model.state_size + model.memory_size
        work = n_series * n_steps * (size + self._n_pairs) * rows * cost
        workers = min(self.workers, n_series) if work >= _QUICK_WORK else 1
        is_brief = bool(work < _BRIEF_WORK * workers)
        share = -(-n_series // (workers if is_brief or workers == 1 else 4 * workers))
        n_held = 1 if in_turn else max(1, min(share, int(_GROUP_BYTES / each)))
        group_size = share if in_turn else n_held
        summaries = 8.0 * n_series * n_steps * (2 * model.state_size + model.n_regimes + 3)
        request = f"a run of {size:,} particles over {n_series:,} series of {n_steps:,} steps"
        check_memory(workers * (n_held * each + 28.0 * (size + self._n_pairs)) + summaries, request)

        streams = np.empty((*lead, 0, 0))
        if noise is not None:
            shape = (*lead, size) if series.is_batch else (n_steps, size)
            streams = as_streams(noise, shape, self.noise_widths)
        out = Summaries(
            np.empty(lead),
            np.empty((*lead, model.state_size)),
            np.empty((*lead, model.state_size)),
            np.empty((*lead, model.n_regimes)),
            np.empty(lead),
            np.empty(lead, dtype=bool),
        )

        def run_group(first: int, stop: NDArray[np.bool_]) -> None:
            span = slice(first, min(first + group_size, n_series))
            count = span.stop - first

            def part_of(arrays: Any) -> Any:
                return arrays if count == n_series else type(arrays)(*(a[span] for a in arrays))

            data = Data(
                series.rows[span],
                streams[span],
                self.key,
                self.first_series + first,
                first_step,
                (0, count),
                (0, 0),
            )
            parents = start or self.before_first_step()
            parents = part_of(parents) if len(parents.regimes) > 1 else parents
            slices = (
                self.slices(min(count, n_held), n_slots) if history is None else part_of(history)
            )
            space = self.workspace(stop)
            task(Group(self, span, series.is_batch, data, parents, slices, part_of(out), space))
            self._idle_workspaces.append(space)

        run_tasks(run_group, range(0, n_series, group_size), workers, is_brief)
        return out

    def failed_steps(
        self, increments: Floats, first_step: int, is_batch: bool, earlier: Any = None
    ) -> NDArray[np.int64]:
        """The step at which each series lost all its weight, or -1. Warns of any not `earlier`."""
        failed = np.array([-1] * len(increments))
        is_new = increments[:, -1] == -np.inf
        if earlier is not None:
            failed[:] = earlier
            is_new &= failed < 0
        (dead,) = is_new.nonzero()
        if dead.size:
            failed[dead] = first_step + (increments[dead] == -np.inf).argmax(axis=1)
            places = [
                f"step {failed[s]}" + f" of series {self.first_series + s}" * is_batch
                for s in dead[:5]
            ]
            more = f" and in {dead.size - 5} more series" * (dead.size > 5)
            warnings.warn(
                f"every particle had weight zero at {', '.join(places)}{more}, so the "
                "log-likelihood is -inf; the data are impossible under the model, or need more "
                "particles",
                ZeroWeightsWarning,
                stacklevel=_first_frame_outside(),
            )
        return failed


@dataclass
class Group:
    """Some series of a batch, on their way through the loop on one thread."""

    engine: Engine
    span: slice  # where they lie in the batch
    is_batch: bool
    data: Data  # its range of steps is that of the last `advance`
    start: Slices
    slices: Slices
    out: Summaries
    work: Workspace

    @property
    def n_steps(self) -> int:
        return int(self.data.rows.shape[1])

    def advance(
        self, n_steps: int | None = None, kernel: Callable[..., None] | None = None, *extra: Any
    ) -> bool:
        """Filter up to `n_steps` more steps, or all. Returns False if none were left."""
        begin = self.data.steps[1]
        end = min(begin + (n_steps or self.n_steps), self.n_steps)
        if begin == end or self.work.stop[0]:
            return False
        self.data = Data(*self.data[:-1], (begin, end))
        self.call(kernel or self.engine.filter, *extra)
        return not self.work.stop[0]

    def call(self, kernel: Callable[..., None], *extra: Any) -> None:
        """Call a kernel that takes a `Job`, then `extra`."""
        engine = self.engine
        model = engine.binding.records, engine.options, engine.table
        job = Job(*model, self.data, self.start, self.slices, self.out, self.work)
        try:
            kernel(job, *extra)
        except NumbaError:
            raise
        except Exception as error:
            series, step, role = self.work.position
            where = f"step {step}" + f" of series {series}" * self.is_batch
            hint = (
                ". Check each index into x, p and u; u has the n_inputs that the model declares"
                if isinstance(error, IndexError)
                else ""
            )
            raise ModelError(f"{ROLES[role]} failed at {where}: {error}{hint}") from None


@cache
def _unchecked_filter() -> Any:
    """The one compiled form of `run_filter`. Finding it hashes its types, which is slow."""
    (compiled,) = vars(run_filter)["overloads"].values()
    return compiled.entry_point


def _first_frame_outside() -> int:
    """The stack level, as `warnings.warn` counts it from the caller, of the user's own line."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    return next((i for i, name in enumerate(names) if not name.startswith("smcref.")), 1)
