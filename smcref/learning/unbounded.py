"""Data on which the likelihood has no maximum, or none that floating point can reach."""

import numpy as np

from smcref.learning.dataset import Dataset
from smcref.learning.objective import Objective
from smcref.learning.units import Space
from smcref.model import Model

_LARGEST = 1e150  # sums of squares must stay finite


def check_data(model: Model, data: Dataset, free: list[str]) -> None:
    """Raise if there is plainly no maximum to find."""
    if np.isnan(data.y).all():
        raise ValueError("there is nothing to fit to: all of y is missing")
    for name, values in (("y", data.y), ("x", data.x), ("inputs", data.inputs)):
        if (huge := values[np.abs(values) > _LARGEST]).size:
            raise ValueError(
                f"{name} holds {huge[0]:g}, and fitting needs values below {_LARGEST:g}; use "
                "larger units" + ", or NaN if it marks a missing value" * (name == "y")
            )
    # If the noise alone is free, the mean cannot move onto the data.
    if len(free) > 1 and not (np.fmax.reduce(data.y) > np.fmin.reduce(data.y)).any():
        for name in Space(model, data, free).floors:
            if name.startswith("observation."):
                raise ValueError(
                    "y never varies, so the likelihood can grow without bound as the noise "
                    f"shrinks; give more data, or add {name!r} to `fixed`"
                )


def vanished_noise(model: Model, data: Dataset, objective: Objective, at_rest: bool) -> str | None:
    """Say which noise has shrunk to nothing with the likelihood still rising, if any has.

    `at_rest` says that L-BFGS could go no further. The narrow valley stalls it short of the floor,
    and in every law, even if only the initial one collapsed. Adam's steps do not suffer from that.
    """
    for name, floor in Space(model, data, objective.free).floors.items():
        logs = model.params[name]
        low = np.isfinite(logs) & (logs < floor + np.log(1000 if at_rest else 2))
        if not low.any() or (name.startswith("initial.") and not at_rest):
            continue
        # Each point that is matched exactly gives a slope of -1. A true maximum at zero gives 0.
        if (objective(model, data).gradient[name][low] < -0.5).any():
            return (
                f"{name} shrank to almost no noise with the likelihood still rising, since the law "
                "matches some of the data exactly. Look for a single value, repeated values, a "
                "redundant component or too many regimes; or add it to `fixed`"
            )
    return None
