"""Array types, and the checks that every public call makes before a kernel sees its input."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
Integers = NDArray[np.signedinteger[Any]]


def as_floats(name: str, values: ArrayLike, *, allow: tuple[float, ...] = ()) -> Floats:
    """Return a fresh float64 copy of `values`, finite apart from the values in `allow`."""
    if isinstance(values, float) and math.isfinite(values):  # an online update's one observation
        return np.array(values, dtype=np.float64)
    if type(values) is np.ndarray and values.dtype == np.float64 and np.isfinite(values).all():
        return values.copy()
    try:
        # NumPy would turn dates into numbers, and drop an imaginary part.
        dtypes: Any = getattr(values, "dtypes", getattr(values, "dtype", None))
        for dtype in dtypes if hasattr(dtypes, "tolist") else [dtypes]:  # a data frame has many
            if getattr(dtype, "kind", None) in ("M", "m", "c"):
                raise TypeError(f"it holds {dtype}")
        if hasattr(values, "detach"):  # a tensor that may be part of an autograd graph
            values = values.detach().numpy()
        elif hasattr(values, "to_numpy"):  # pandas, whose NA is not a float
            values = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = _unmasked(values)
        if values is None or np.iscomplexobj(values):
            raise TypeError("it is None or complex")
        array = np.array(values, dtype=np.float64, order="C")
    except OverflowError:
        raise ValueError(f"{name} holds an integer past 1.8e308, the largest float") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    good = np.isfinite(array)
    if not good.all():
        for special in allow:
            good |= np.isnan(array) if np.isnan(special) else array == special
        if not good.all():
            where = np.argwhere(~good)[0].tolist()
            raise ValueError(f"{name}{where or ''} is {array[tuple(where)]}; it must be finite")
    return array


def _unmasked(values: Any) -> Any:
    """With NaN for whatever is masked. NumPy would expose it, even inside a list."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else ()
    if any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds):
        return list(map(_unmasked, values))
    return values


def as_count(name: str, value: object, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    """Return `value` as an int within the bounds."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not minimum <= value <= maximum:  # type: ignore[operator]
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum}, got {value!r}")
    return int(value)  # type: ignore[call-overload, no-any-return]


def as_fraction(name: str, value: object) -> float:
    """Return `value` as a float in [0, 1]."""
    if not isinstance(value, Real) or value < 0 or not value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def as_level(level: object) -> float:
    """Return `level` as the probability inside an interval."""
    if not isinstance(level, Real) or level <= 0 or not level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.95; got {level!r}")
    return float(level)


def as_probabilities(name: str, values: ArrayLike) -> Floats:
    """Return `values` as distributions along the last axis."""
    array = as_floats(name, values)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be an array of probabilities, got shape {array.shape}")
    if (array < 0).any():
        raise ValueError(f"{name} has a negative probability, {array.min()}")
    totals = array.sum(axis=-1, keepdims=True)
    worst = int(np.abs(totals - 1).argmax())
    if abs(totals.flat[worst] - 1) > 1e-6:
        what = f"row {worst} of {name}" if array.ndim > 1 else name
        by_column = array.ndim == 2 and np.allclose(array.sum(axis=0), 1)
        hint = ". Its columns do, so it may need transposing" * by_column
        raise ValueError(f"{what} sums to {totals.flat[worst]:.8g}; it must sum to 1{hint}")
    result: Floats = array / totals
    return result


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raise unless `value` is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def log_of(values: ArrayLike) -> Floats:
    """The logarithm, silent at zero: a structural zero is stored as -inf."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values), dtype=np.float64)


def read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array
