"""Models as JSON files. docs/saved_format.md defines the format, which later releases must open.

A file is never trusted: its parts are rebuilt by their own constructors, which check them.
"""

import json
import os
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from smcref.arrays import Floats, as_count
from smcref.model import Model, check_model
from smcref.parts.base import Part
from smcref.parts.erlang import Erlang
from smcref.parts.gaussian import Gaussian
from smcref.parts.initial import Stationary, Uniform
from smcref.parts.links import Autoregression, Constant, Identity, Linear, SqrtAbs
from smcref.parts.markov import Markov, NoSwitching
from smcref.parts.neural import Neural
from smcref.parts.neural_switching import GatedSwitching
from smcref.parts.observations import Bernoulli, Poisson, Volatility
from smcref.parts.polya import Polya
from smcref.parts.student import StudentT

FORMAT, VERSION = "smcref-model", 1

Arrays = dict[str, Floats]


def _gaussian(p: Arrays, link: Any, pattern: Any = None) -> Gaussian:
    if pattern is None:
        return Gaussian(link, sd=np.ones_like(p["log_sd"]))
    factors = np.array(pattern, dtype=bool).astype(float)
    return Gaussian(link, cov=factors @ factors.mT)


def _markov(p: Arrays, initial: str | None = None) -> Markov:
    even = np.full(p["logits"].shape, 1 / len(p["logits"]))
    return Markov(even, even[0] if initial is None else initial)


def _student(p: Arrays, link: Any) -> StudentT:
    return StudentT(link, scale=np.ones_like(p["log_scale"]), dof=np.ones_like(p["log_dof"]))


# For each kind of part, how to make one of the right shape from its parameters, link and settings.
# The exact values are set afterwards, since going through natural values would round them.
_BUILDERS: dict[type[Part], Callable[..., Part]] = {
    NoSwitching: lambda p: NoSwitching(),
    Markov: _markov,
    Polya: lambda p: Polya(np.ones_like(p["log_prior_counts"])),
    Erlang: lambda p, n_regimes: Erlang(n_regimes),
    GatedSwitching: lambda p, head: GatedSwitching(*p["output_weights"].shape, head=head),
    Gaussian: _gaussian,
    StudentT: _student,
    Uniform: lambda p, low, high: Uniform(low, high),
    Stationary: lambda p: Stationary(),
    Volatility: lambda p, link: Volatility(link),
    Poisson: lambda p, link: Poisson(link),
    Bernoulli: lambda p, link: Bernoulli(link),
    Constant: lambda p: Constant(*next(iter(p.items()))),
    Identity: lambda p: Identity(),
    Linear: lambda p: Linear(**p),
    SqrtAbs: lambda p: SqrtAbs(**p),
    Neural: lambda p: Neural(**p),
    Autoregression: lambda p: Autoregression(p["level"], np.zeros_like(p["atanh_persistence"])),
}
_KINDS = {kind.__name__: build for kind, build in _BUILDERS.items()}


def _settings(part: Part) -> dict[str, Any]:
    """What the parameters do not say about a part."""
    match part:
        case Markov(initial=str(initial)) if part.params:
            return {"initial": initial}
        case Erlang():
            return {"n_regimes": part.n_regimes}
        case GatedSwitching():
            return {"head": part.head}
        case Uniform():
            return {"low": part.low.tolist(), "high": part.high.tolist()}
        case Gaussian() if "log_cholesky" in part.params:
            return {"pattern": part._movable.astype(int).tolist()}
    return {}


def _describe(part: Part) -> dict[str, Any]:
    if type(part) not in _BUILDERS:
        raise ValueError(
            f"{part.place.role}: a {type(part).__name__} holds code, so it cannot be saved. Keep "
            "model.params with numpy.savez, and restore them with model.with_params"
        )
    link = None if isinstance(part, Stationary) else part.link
    params = {
        name: np.where(np.isfinite(values), values.astype(object), "-inf").tolist()
        for name, values in part._params.items()
    }
    description = {"type": type(part).__name__, "settings": _settings(part), "params": params}
    return description | ({"link": _describe(link)} if link else {})


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model made of built-in parts to a JSON file, exactly.

    An existing file is replaced in one step, so an interruption leaves it as it was.
    """
    check_model(model)
    parts = {role: _describe(part) for role, part in model.parts.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, "parts": parts}, allow_nan=False)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _build(description: dict[str, Any], params: Arrays) -> Part:
    """A part of the described shape. Its values, and its link's, are added to `params`."""
    if description["type"] not in _KINDS:
        raise ValueError(f"this release has no part called {description['type']!r}")
    own = {name: np.array(values, dtype=float) for name, values in description["params"].items()}
    link = {"link": _build(description["link"], params)} if "link" in description else {}
    params.update(own)
    return _KINDS[description["type"]](own, **link, **description["settings"])


def _assemble(descriptions: dict[str, Any]) -> Model:
    parts: dict[str, Any] = {}
    params: Arrays = {}
    for role, description in descriptions.items():
        own: Arrays = {}
        parts[role] = _build(description, own)
        params |= {f"{role}.{name}": values for name, values in own.items()}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # said when first built
        model = Model(**parts)
    if missing := model.params.keys() - params.keys():
        raise KeyError(min(missing))
    return model.with_params(params)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` wrote, in this release or any earlier one. No code is run."""
    name = os.fspath(path)
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not a saved model: it is not whole JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'{name} is not a saved model: it lacks "format": "{FORMAT}"')
    version = as_count(f"{name} is damaged: its version", content.get("version"))
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this release reads up to {VERSION}; "
            "upgrade smcref"
        )
    try:
        return _assemble(content["parts"])
    except KeyError as error:
        raise ValueError(f"{name} is damaged: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, StopIteration) as error:
        raise ValueError(f"{name} is damaged: {error}") from None
