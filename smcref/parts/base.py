"""What all parts of a model share: parameters, a place in the model, and compiled functions."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smcref.arrays import Floats, as_floats, read_only
from smcref.parts.coefficients import Coefficient


@dataclass(frozen=True)
class Place:
    """Where a part sits in a model."""

    role: str
    n_regimes: int
    given_size: int  # of the vector that it conditions on
    size: int  # of the vector that it produces


class Part:
    """An immutable piece of a model. A `Model` holds placed copies of the parts it is given."""

    kernels: ClassVar[Mapping[str, Callable[..., None]]] = {}
    shown: ClassVar[tuple[str, ...]] = ()  # the natural values, as the constructor names them
    logarithms: ClassVar[tuple[str, ...]] = ()  # parameters in which -inf is a structural zero
    spreads: ClassVar[tuple[str, ...]] = ()  # parameters often meant as one scalar a regime
    place: Place
    n_inputs = 0
    n_normals = 0
    n_uniforms = 0
    link: "Link | None" = None

    def __init__(self, **params: Floats | None) -> None:
        self._params = {k: read_only(np.asarray(v)) for k, v in params.items() if v is not None}

    @property
    def params(self) -> dict[str, Floats]:
        """The unconstrained parameters, a link's included."""
        return (self.link.params if self.link else {}) | self._params

    def movable(self, name: str) -> NDArray[np.bool_]:
        """The entries of a parameter that are not structural zeros."""
        if self.link and name not in self._params:
            return self.link.movable(name)
        return np.asarray(np.isfinite(self._params[name]))

    def with_params(self, params: Mapping[str, ArrayLike]) -> Self:
        part = copy.copy(self)
        part._params = dict(self._params)
        for name in params.keys() & self._params.keys():
            label, shape = f"{self.place.role}.{name}", self._params[name].shape
            values = as_floats(label, params[name], allow=(-np.inf,) * (name in self.logarithms))
            if values.shape != shape:
                raise ValueError(f"{label} must have shape {shape}, got {values.shape}")
            part._params[name] = read_only(values)
        if self.link:
            part.link = self.link.with_params(params)
        return part

    def placed(self, place: Place) -> Self:
        if place.size == place.n_regimes > 1 and not hasattr(self, "place"):
            for name in self.spreads:
                if name in self._params and self._params[name].shape == (place.size,):
                    warnings.warn(
                        f"{place.role}: {name.removeprefix('log_')} has {place.size} values, read "
                        f"as one for each component, but there are {place.size} regimes too. Give "
                        f"shape (1, {place.size}) to confirm, or ({place.size}, 1) for regimes",
                        stacklevel=3,
                    )
        part = copy.copy(self)
        part.place = place
        if self.link:
            part.link = self.link.placed(place)
        return part

    def coefficients(self) -> list[Coefficient]:
        """The tables that the kernels read, each (K or 1, rows, columns)."""
        raise NotImplementedError

    def kernel(self, name: str) -> Callable[..., None] | None:
        """The compiled function for one job in `kernels.interface`, if the part has it."""
        return self.kernels.get(name)

    def calls_link(self, name: str) -> bool:
        """Whether that function needs the link's."""
        return True

    def scratch_rows(self) -> int:
        """An upper bound on the rows of scratch that one of its kernels takes."""
        return 8 * self.place.size + 2 * self.place.given_size + 8

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        """The size of its output, and whether that is certain. See `size_from`."""
        return size_from(n_regimes)

    def parameter(self, name: str) -> Coefficient:
        role = self.place.role if hasattr(self, "place") else ""
        return Coefficient(self._params[name], name=f"{role}.{name}")

    def vectors(self, label: str, source: Coefficient) -> Coefficient:
        """Read a scalar, (K,), (K, 1), (size,) or (K, size) array as a table of vectors."""
        n_regimes, size, shape = self.place.n_regimes, self.place.size, source.values.shape
        if shape in ((), (1,), (size,), (1, size)):
            return source.reshape(1, -1, 1).broadcast(1, size, 1)
        if shape in ((n_regimes, size), (n_regimes, 1)) or (size == 1 and shape == (n_regimes,)):
            return source.reshape(n_regimes, -1, 1).broadcast(n_regimes, size, 1)
        raise self._shape_error(label, shape, (size,) * (size > 1))

    def matrices(self, label: str, source: Coefficient, columns: int) -> Coefficient:
        """Read a (size, columns) or (K, size, columns) array as a table of matrices.

        If size is 1 that axis may be left out, and both if `columns` is 1 too.
        """
        full = (self.place.size, columns)
        forms = [full[i:] for i in range(3) if all(length == 1 for length in full[:i])]
        for count in (1, self.place.n_regimes):
            if source.values.shape in [(count, *form) for form in forms] + forms * (count == 1):
                return source.reshape(count, *full)
        raise self._shape_error(label, source.values.shape, forms[-1] and full)

    def _shape_error(self, label: str, got: tuple[int, ...], each: tuple[int, ...]) -> ValueError:
        n_regimes = self.place.n_regimes
        wanted = f"have shape {each}" if each else "be a scalar"
        by_regime = f", or have shape {(n_regimes, *each)} for one a regime" * (n_regimes > 1)
        what = "observation" if self.place.role == "observation" else "state"
        return ValueError(
            f"{self.place.role}: {label} must {wanted}{by_regime}; got shape {got}. The model's "
            f"other arrays give it {n_regimes} regime(s) and {self.place.size} {what} component(s)"
        )

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, np.ndarray | np.floating):
                text = np.array2string(np.asarray(value), separator=", ", precision=6, threshold=80)
                return " ".join(text.split())
            return getattr(value, "__name__", None) or repr(value)

        values = {name: getattr(self, name) for name in self.shown}
        arguments = (f"{name}={show(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(arguments)})"


class Link(Part):
    """A function of the conditioning state, the regime and the inputs: a law's mean, say."""


class Law(Part):
    """A conditional distribution, to serve as initial law, dynamics, observation or proposal."""

    roles: ClassVar[tuple[str, ...]] = ("initial", "dynamics", "observation", "state_proposal")

    @property
    def has_density(self) -> bool:
        return True

    def check_values(self, y: Floats) -> None:
        """Raise if observations (..., size) lie outside the support, whatever the state."""

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        hints = [size_from(n_regimes, *self._params.values())]
        if self.link:
            hints.append(self.link.size_hint(n_regimes, given_size))
        return best_hint(hints)


class Switching(Part):
    """A law Q(k_t | r_t-1) for the regime, with its memory update r_t = R(k_t, r_t-1)."""

    n_regimes: int
    initial_memory: Floats = np.zeros(0)
    memory_is_counts: ClassVar[bool] = False

    @property
    def memory_has_gradient(self) -> bool:
        """Whether the memory depends on the parameters."""
        return False

    def markov_table(self) -> Floats | None:
        """If Q depends on the last regime alone: the transition matrix, then Q_0 as row K."""
        return None


def size_from(n_regimes: int, *vectors: Floats | None) -> tuple[int, bool]:
    """The size that per-component values suggest, and whether they make it certain.

    A one-dimensional array of length K reads as one scalar a regime, unless something else in the
    model shows that the output is a vector.
    """
    hints = [(1, False)]
    for values in vectors:
        if values is not None and values.ndim >= 2:
            hints.append((values.shape[-1], values.shape[-1] > 1))
        elif values is not None and values.size not in (1, n_regimes):
            hints.append((values.size, False))
    return best_hint(hints)


def best_hint(hints: list[tuple[int, bool]]) -> tuple[int, bool]:
    return next((hint for hint in hints if hint[1]), max(hints))
