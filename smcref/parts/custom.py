"""Parts that users write as per-particle functions."""

import dis
import uuid
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_count, as_floats, read_only
from smcref.kernels.interface import BLOCK_SIZE
from smcref.parts.base import Law, Link, Part, Place, Switching
from smcref.parts.coefficients import Coefficient, concatenate, constant
from smcref.parts.jit import (
    Layout,
    ModelError,
    UserFunction,
    block_function,
    compile_function,
    returned,
)


class _Compiled(dict[Any, Any]):
    """The compiled forms of one part's functions, shared by its copies.

    They are not keyed on the functions, since compiling freezes globals that may change later. A
    copy sent to another process compiles there once, however many tasks carry it.
    """

    token: uuid.UUID

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled_for, (self.token,)


@lru_cache(maxsize=64)
def _compiled_for(token: uuid.UUID) -> _Compiled:
    compiled = _Compiled()
    compiled.token = token
    return compiled


class UserPart(Part):
    """A part made of a user's functions, which all read one record of parameters."""

    def __init__(
        self,
        functions: Mapping[str, UserFunction | None],
        params: Mapping[str, ArrayLike] | None,
        n_inputs: int,
    ) -> None:
        super().__init__()
        if not isinstance(params, Mapping | None):
            raise TypeError(f"params must be a dict of arrays, got {type(params).__name__}")
        for name, values in (params or {}).items():
            if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
                raise ValueError(f"a parameter is read as p.<name>, so {name!r} cannot name one")
            self._params[name] = read_only(as_floats(name, values))
        self.functions = {job: f for job, f in functions.items() if f is not None}
        self.n_inputs = as_count("n_inputs", n_inputs, minimum=0)
        self._compiled = _compiled_for(uuid.uuid4())

    def _record(self) -> np.dtype[np.void]:
        fields = [(name, np.float64, values.shape) for name, values in self._params.items()]
        return np.dtype(fields or [("_", np.float64, ())], align=True)

    def _layout(self, job: str, place: Place) -> Layout:
        noise = self.n_normals + self.n_uniforms
        argument, out = {
            "sample": (noise, place.size),
            "log_density": (place.size, 1),
            "log_probability": (0, 1),
            "update": (0, place.given_size),
        }.get(job.removesuffix("_vjp"), (0, place.size))
        # Only a derivative's code depends on the size of the output.
        out *= job.endswith("_vjp")
        return Layout(place.given_size, argument, out, self._record(), place.n_regimes)

    def _compile(self, job: str, place: Place) -> tuple[Any, Any]:
        """The per-particle function, and its loop over a block."""
        layout = self._layout(job, place)
        if (job, layout) not in self._compiled:
            label = f"{place.role}: " + {"evaluate": "function", "evaluate_vjp": "vjp"}.get(
                job, job
            )
            function = compile_function(label, job, self.functions[job], layout)
            self._compiled[job, layout] = function, block_function(job, function, layout)
        compiled: tuple[Any, Any] = self._compiled[job, layout]
        return compiled

    def _returned_size(self, job: str, place: Place) -> int | None:
        """The size of a function's result, unless that is an array."""
        result = returned(self._compile(job, place)[0])
        if isinstance(result, types.Array | types.List):
            return None
        return len(result) if isinstance(result, types.BaseTuple) else 1

    def placed(self, place: Place) -> Self:
        wanted = {"log_density": 1, "update": place.given_size}
        for job in (job for job in self.functions if not job.endswith("_vjp")):
            got, size = self._returned_size(job, place), wanted.get(job, place.size)
            if got not in (None, size):
                name = self.functions[job].__name__
                raise ModelError(f"{place.role}: `{name}` must return {size} value(s), not {got}")
        return super().placed(place)

    def coefficients(self) -> list[Coefficient]:
        pieces = [self.parameter(name).reshape(-1) for name in self._params]
        return [concatenate(pieces or [constant(np.zeros(1))]).reshape(1, 1, -1)]

    def kernel(self, name: str) -> Callable[..., None] | None:
        return self._compile(name, self.place)[1] if name in self.functions else None

    def scratch_rows(self) -> int:
        return 2 + 2 * (self._record().itemsize // (8 * BLOCK_SIZE))

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", "?") for function in self.functions.values())
        params = {name: values.tolist() for name, values in self._params.items()}
        return f"{type(self).__name__}({', '.join(names)}, params={params})"


class Function(UserPart, Link):
    """A link written as ``function(x, k, u, p)``, which returns a number, a tuple or an array.

    `x` is the state (a float if it has one component), `k` the regime, `u` the step's inputs, and
    ``p.name`` a parameter. The function is compiled with Numba.

    Parameters
    ----------
    params : dict of arrays
        Unconstrained parameters.
    vjp : ``vjp(x, k, u, p, bar, grad)``, optional
        For gradients. With `bar` the cotangent of the result, it adds each parameter's cotangent
        to ``grad.name`` and returns that of `x`.
    n_inputs : int
        The length of `u`.
    size : int, optional
        The length of the result. Needed only if it is an array and nothing else shows its length.
    """

    def __init__(
        self,
        function: UserFunction,
        params: Mapping[str, ArrayLike] | None = None,
        *,
        vjp: UserFunction | None = None,
        n_inputs: int = 0,
        size: int | None = None,
    ) -> None:
        super().__init__({"evaluate": function, "evaluate_vjp": vjp}, params, n_inputs)
        self._size = None if size is None else as_count("size", size)

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        size = self._size
        if size is None and given_size is not None:
            role = "observation" if given_size else "a law with no state"
            size = self._returned_size("evaluate", Place(role, n_regimes, given_size, 0))
        return size or 1, size is not None


class CustomLaw(UserPart, Law):
    """Any conditional law, written as per-particle functions; see `Function` for x, k, u and p.

    Parameters
    ----------
    sample : ``sample(noise, x, k, u, p)``
        Turns `n_normals` standard normals, followed by `n_uniforms` uniforms, into a draw. `noise`
        is a float if there is one in all. An observation law needs it only for `simulate`.
    log_density : ``log_density(value, x, k, u, p)``
        With every constant. It is not called if all of `value` is missing; if only some
        components are, they arrive as NaN. Dynamics need it only where their density is used.
    size : int, optional
        The number of components; by default the state's for dynamics, and 1 for an observation.
    sample_vjp, log_density_vjp : optional
        These take ``(bar, grad)`` as well, as in `Function`. The first returns the cotangent of
        `x`, and the second those of ``(value, x)``.
    """

    def __init__(
        self,
        *,
        sample: UserFunction | None = None,
        log_density: UserFunction | None = None,
        params: Mapping[str, ArrayLike] | None = None,
        size: int | None = None,
        n_normals: int = 0,
        n_uniforms: int = 0,
        n_inputs: int = 0,
        sample_vjp: UserFunction | None = None,
        log_density_vjp: UserFunction | None = None,
    ) -> None:
        functions = {"sample": sample, "log_density": log_density}
        functions |= {"sample_vjp": sample_vjp, "log_density_vjp": log_density_vjp}
        super().__init__(functions, params, n_inputs)
        self._size = None if size is None else as_count("size", size)
        self.n_normals = as_count("n_normals", n_normals, 0)
        self.n_uniforms = as_count("n_uniforms", n_uniforms, 0)
        # The look-ahead proposal tries two values of each noise, all in one block.
        as_count("n_normals + n_uniforms", self.n_normals + self.n_uniforms, 0, BLOCK_SIZE // 2)

    @property
    def has_density(self) -> bool:
        return "log_density" in self.functions

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return self._size or 1, self._size is not None


class CustomSwitching(UserPart, Switching):
    """Any switching law, written as a memory update plus probabilities.

    Parameters
    ----------
    initial_memory : float or (dr,)
        The memory before the first step. The functions see it as a float if dr is 1.
    probabilities : ``probabilities(memory, u, p)``
        Returns the K probabilities of the next regime, as a tuple or an array.
    update : ``update(memory, k, u, p)``
        Returns the memory after regime `k`. It may change `memory` in place and return it.
    log_probability_vjp, update_vjp : ``(memory, k, u, p, bar, grad)``, optional
        Derivatives of ``log(probabilities(...)[k])`` and of `update`, as in `Function`. Each
        returns the cotangent of `memory`.
    """

    def __init__(
        self,
        n_regimes: int,
        *,
        initial_memory: ArrayLike,
        probabilities: UserFunction,
        update: UserFunction,
        params: Mapping[str, ArrayLike] | None = None,
        n_inputs: int = 0,
        log_probability_vjp: UserFunction | None = None,
        update_vjp: UserFunction | None = None,
    ) -> None:
        functions = {"probabilities": probabilities, "update": update}
        derivatives = {"log_probability_vjp": log_probability_vjp, "update_vjp": update_vjp}
        super().__init__(functions | derivatives, params, n_inputs)
        self.n_regimes = as_count("n_regimes", n_regimes)
        memory: Floats = np.atleast_1d(as_floats("initial_memory", initial_memory))
        if memory.ndim > 1 or memory.size > BLOCK_SIZE:
            raise ValueError(
                f"initial_memory must be a vector of at most {BLOCK_SIZE}, got shape {memory.shape}"
            )
        self.initial_memory = read_only(memory)

    @property
    def memory_has_gradient(self) -> bool:
        update = getattr(self.functions["update"], "py_func", self.functions["update"])
        name = update.__code__.co_varnames[3]
        reads_params = any(
            name == step.argval or (isinstance(step.argval, tuple) and name in step.argval)
            for step in dis.get_instructions(update)
        )
        return reads_params and bool(self._params) and self.initial_memory.size > 0
