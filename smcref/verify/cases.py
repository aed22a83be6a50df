"""Cases: a model, a series, the exact answers, and the runs to ask of an implementation."""

import zlib
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smcref.arrays import Floats, as_count, check_choice
from smcref.model import Model
from smcref.verify import fields
from smcref.verify.families import FAMILIES, Params

CATALOGUE = Path(__file__).with_name("catalogue.json")

FEATURES = {
    "missing": "steps at which all of y is NaN",
    "partly_missing": "steps at which some components of y are NaN",
    "singular": "singular initial and dynamics covariances",
    "zero_likelihood": "a step at which every weight is zero",
}

# "limit": errors must vanish as N grows. "average": the likelihood estimate must be unbiased at
# a small N. "impossible": the log-likelihood must be -inf.
KINDS = ("limit", "average", "impossible")


class Batch(NamedTuple):
    """Runs at one number of particles."""

    n_particles: int
    seeds: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Case:
    """One problem for an adapter.

    Attributes
    ----------
    name : str
        Such as "linear_gaussian/outlier". One name always means the same `params` and `y`.
    family : str
    params : dict of arrays
        docs/verifying.md lists each family's keys and shapes.
    y : (T, dy)
    about : str
        What the case stresses.
    feature : str or None
        What an implementation must declare to be given the case.
    kind : {"limit", "average", "impossible"}
    n_particles : int
        N in the first runs.
    expected : dict
        The exact answers.
    """

    name: str
    family: str
    params: Params = field(repr=False)
    y: Floats = field(repr=False)
    about: str = field(repr=False)
    feature: str | None = field(repr=False)
    kind: str = field(repr=False)
    n_particles: int = field(repr=False)
    expected: dict[str, Any] = field(repr=False)

    @property
    def model(self) -> Model:
        """The case as a smcref model."""
        return FAMILIES[self.family](self.params)

    def copy(self) -> "Case":
        """A copy whose `params` and `y` an adapter is free to overwrite."""
        return replace(self, params={k: v.copy() for k, v in self.params.items()}, y=self.y.copy())

    def batches(self, seed: int, effort: int) -> list[Batch]:
        """The runs of each level of retesting. No two runs share a seed."""
        n, effort = self.n_particles, as_effort(effort)
        if self.kind == "limit":
            sizes = [(n * effort // 4, 64), *((n * effort * k, 32) for k in (1, 4, 16))]
        elif self.kind == "average":
            sizes = [(n, runs * effort) for runs in (400, 1600, 6400)]
        else:
            sizes = [(n, 2)]
        ends = np.cumsum([runs for _, runs in sizes])
        seeds = np.split(generator(seed, self.name).choice(2**31, ends[-1], replace=False), ends)
        return [Batch(n, tuple(s.tolist())) for (n, _), s in zip(sizes, seeds, strict=False)]


def as_effort(effort: object) -> int:
    return as_count("effort", effort, 1, 256)


def generator(seed: int, name: str) -> np.random.Generator:
    """Each check has its own stream, so its result does not depend on which others run."""
    return np.random.default_rng([as_count("seed", seed, 0, 2**128), zlib.crc32(name.encode())])


def read_case(entry: fields.Field) -> Case:
    y, expected = entry["y"].array(), entry["expected"]
    if y.ndim != 2 or y.size == 0:
        raise entry["y"].error(f"must have shape (T, dy), got {y.shape}")
    case = Case(
        name=entry["name"].text(),
        family=entry["family"].choice(FAMILIES),
        params=entry["params"].arrays(),
        y=y,
        about=entry["about"].text(),
        feature=None if entry["feature"].value is None else entry["feature"].text(),
        kind=entry["kind"].choice(KINDS),
        n_particles=entry["n_particles"].integer(1),
        expected=expected.arrays(),
    )
    try:
        model = case.model
    except (TypeError, ValueError, KeyError) as error:
        raise entry["params"].error(f"do not describe a {case.family} model: {error}") from None
    if case.kind != "impossible":
        state = len(y), model.state_size
        shapes = {"log_likelihood": (), "mean": state, "variance": state}
        for name, shape in (shapes | {"regime_probs": (len(y), model.n_regimes)}).items():
            if not np.isfinite(expected[name].array(shape)).all():
                raise expected[name].error("must be finite")
    if "gradient" in expected:
        for name in expected["gradient"].expect(dict):
            for group in ("gradient", "gradient_sd"):
                expected[group][name].array(entry["params"][name].array().shape)
    return case


@cache
def _catalogue(family: str) -> tuple[Case, ...]:
    entries = fields.read(CATALOGUE, "catalogue")["cases"].elements()
    return tuple(read_case(entry) for entry in entries if entry["family"].value == family)


def as_names(name: str, values: str | Iterable[str], choices: Iterable[str]) -> list[str]:
    """One name, several, or "all"."""
    if isinstance(values, str):
        values = choices if values == "all" else [values]
    if not isinstance(values, Iterable):
        raise TypeError(f'{name} must be a list of names, or "all"; got {values!r}')
    names = list(values)
    for value in names:
        check_choice(f"each of {name}", value, choices)
    return names


def load_cases(
    families: str | Iterable[str] = "all", features: str | Iterable[str] = ()
) -> list[Case]:
    """The cases of some families, with those that need any of `features`.

    Parameters
    ----------
    families, features : list of names, one name, or "all"
        From `FAMILIES` and `FEATURES`.
    """
    families = as_names("families", families, FAMILIES)
    allowed = [None, *as_names("features", features, FEATURES)]
    if not families:
        raise ValueError(f"families is empty; name one or more of {', '.join(FAMILIES)}")
    chosen = (case for family in dict.fromkeys(families) for case in _catalogue(family))
    return [deepcopy(case) for case in chosen if case.feature in allowed]


def unchecked(names: Iterable[str], gradient: bool = False) -> str:
    """A note of the features that the checks with these names leave out."""
    chosen = set(names)
    families = {name.split("/")[0] for name in chosen}
    others = (c for family in families for c in _catalogue(family) if c.name not in chosen)
    left = {case.feature for case in others if "gradient" in case.expected or not gradient}
    features = [feature for feature in FEATURES if feature in left]
    return f"Not checked, since not declared: features={features}" if features else ""
