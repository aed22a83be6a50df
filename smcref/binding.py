"""A model's parts as the records that kernels read."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.interface import BLOCK_SIZE, PART, Record, address_of
from smcref.kernels.lanes import WIDTH
from smcref.kernels.records import ROLES, Parts
from smcref.parts.base import Part
from smcref.parts.coefficients import Coefficient
from smcref.parts.jit import ModelError

_address_of = lru_cache(maxsize=1024)(address_of)


def _aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line."""
    space = np.empty(math.prod(shape) + 8)
    return space[-space.ctypes.data % 64 // 8 :][: space.size - 8].reshape(shape)


class _Table(NamedTuple):
    coefficient: Coefficient
    values: Floats
    address: int

    @classmethod
    def of(cls, coefficient: Coefficient) -> "_Table":
        shape = coefficient.values.shape
        values = np.empty(shape) if shape[2] % WIDTH else _aligned(*shape)  # if read in lanes
        values[:] = coefficient.values
        return cls(coefficient, values, values.ctypes.data)


class Binding:
    """Tables and function addresses of some placed parts. It keeps alive what they point to.

    Every table that depends on a parameter named in `free` gets slots in a flat gradient.
    Parts that are also in the binding `like` reuse its tables.
    """

    def __init__(
        self, parts: Mapping[str, Part], free: Collection[str] = (), like: "Binding | None" = None
    ) -> None:
        self.parts = dict(parts)
        self.n_slots = 0
        self.roles_with_slots: set[str] = set()
        self._free = set(free)
        self._tables: dict[Part, list[_Table]] = dict(like._tables) if like else {}
        self._slots: list[tuple[int, Coefficient]] = []
        self._records = np.zeros(2 * len(ROLES), PART)  # each role, then the link of each
        self.records = Parts(*self._records[: len(ROLES)])
        rows = 0
        for role, part in parts.items():
            index = ROLES.index(role)
            self._describe(index, part)
            if part.link:
                self._describe(len(ROLES) + index, part.link)
                self._records["link"][index] = self._records[len(ROLES) + index :].ctypes.data
            held = part.place.size + part.place.given_size + part.n_normals + part.n_uniforms
            rows += 6 * held + part.scratch_rows() + (part.link.scratch_rows() if part.link else 0)
        self._scratch_rows = rows + 32

    def _describe(self, index: int, part: Part) -> None:
        record = self._records[index]
        record["size"] = part.place.size
        record["n_normals"], record["n_uniforms"] = part.n_normals, part.n_uniforms
        if part.place.role != "state_proposal":
            record["first_input"] = self.parts["observation"].place.size
        if part not in self._tables:
            self._tables[part] = [_Table.of(coefficient) for coefficient in part.coefficients()]
        entries = []
        for coefficient, values, address in self._tables[part]:
            slot = self.n_slots if self._free and coefficient.sources & self._free else -1
            if slot >= 0:
                self._slots.append((slot, coefficient))
                self.roles_with_slots.add(part.place.role)
                self.n_slots += values.size
            entries.append((address, slot, *values.shape))
        if entries:
            record["tables"][: len(entries)] = entries

    def load(self, role: str, job: str, purpose: str) -> int:
        """Compile one function of a part, and of its link; return its address."""
        index, part = ROLES.index(role), self.parts[role]
        if not self._records[job][index]:
            if part.link and part.calls_link(job):
                link_job = "evaluate_vjp" if job.endswith("_vjp") else "evaluate"
                for needed in ("evaluate", link_job):
                    self._load(len(ROLES) + index, part.link, needed, purpose)
            self._load(index, part, job, purpose)
        return int(self._records[job][index])

    def _load(self, index: int, part: Part, job: str, purpose: str) -> None:
        function: Any = part.kernel(job)
        if function is None:
            name = "vjp" if job == "evaluate_vjp" else job
            raise ModelError(
                f"{purpose} needs `{name}`, which the {part.place.role} "
                f"{type(part).__name__} was not given"
            )
        self._records[job][index] = _address_of(function, job)

    def record(self, role: str) -> Record:
        return self.records[ROLES.index(role)]

    def scratch(self) -> Floats:
        """Enough scratch for any kernel that calls these parts."""
        return _aligned(self._scratch_rows, BLOCK_SIZE)

    def pull_back(self, flat: Floats) -> dict[str, Floats]:
        """Turn gradients (..., n_slots) into gradients (..., *shape) of every parameter."""
        leading, rows = flat.shape[:-1], int(np.prod(flat.shape[:-1]))
        flat = flat.reshape(rows, self.n_slots)
        gradient = {
            f"{role}.{name}": np.zeros((rows, *values.shape))
            for role, part in self.parts.items()
            if role != "state_proposal"
            for name, values in part.params.items()
        }
        free = {name: values for name, values in gradient.items() if name in self._free}
        for slot, coefficient in self._slots:
            values = coefficient.values
            bar = flat[:, slot : slot + values.size].reshape(rows, *values.shape)
            coefficient.pull_back(bar, free)
        return {name: g.reshape(leading + g.shape[1:]) for name, g in gradient.items()}
