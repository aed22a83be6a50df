"""Say in words why a check failed.

Verdicts never depend on this module. It tries rival explanations, each of which predicts what the
implementation should have returned, and names one only if the prediction fits.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from smcref.arrays import Floats
from smcref.exact.oracles import exact_filter
from smcref.verify.cases import Case
from smcref.verify.families import FAMILIES, Params
from smcref.verify.report import Measurement, Result
from smcref.verify.runs import MOMENTS, Runs
from smcref.verify.statistics import Errors


def explain_filter(runs: Runs, level: int, found: list[Measurement], replay: Result | None) -> str:
    """`replay` is the outcome of replaying the same case, if that is known."""
    case = runs.case
    if case.kind == "average":
        if found[0].standard_error < 1e-12:
            return "Every seed gives the same wrong result: is the seed used?"
        return (
            f"The likelihood estimate is biased at N = {case.n_particles}. If larger cases pass, "
            "look for N - 1 in place of N, a particle left out, or biased resampling. If the "
            "method is only consistent, set unbiased=False."
        )
    errors = {m.quantity: runs.errors(m.quantity, level) for m in found if m.quantity != "gradient"}
    wrong = [name for name, e in errors.items() if not _fits(e, 0.0)]
    cause = ""
    if wrong == ["log_likelihood"]:
        cause = _constant(case, errors["log_likelihood"])
    if not (replay and replay.verdict == "pass"):  # which shows that the problem is read rightly
        cause = cause or _misreading(runs, level)
    cause = cause or _pattern(case, errors, wrong, replay)
    return f"Likely cause: {cause}.\nThis case has {case.about}."


def _fits(errors: Errors, predicted: Floats | float) -> bool:
    """Whether the errors are what a rival predicts, within Monte Carlo error."""
    return bool((np.abs(errors.bias - predicted) <= 1.5 * errors.margin + errors.floor).all())


def _constant(case: Case, errors: Errors) -> str:
    """A term that is missing from the log-likelihood, or is counted twice."""
    exact, n_regimes = float(case.expected["log_likelihood"]), case.model.n_regimes
    n_steps, log_n, log_k = len(case.y), math.log(errors.n_particles), math.log(n_regimes)
    gaussian = np.isfinite(case.y).sum() * math.log(2 * math.pi) / 2
    rivals = [
        (gaussian, "high by log(2 pi) / 2 an observation: the Gaussian constant is missing"),
        (-gaussian, "low by log(2 pi) / 2 an observation: the Gaussian constant is counted twice"),
        (-2 * exact, "of the wrong sign: it is the negative log-likelihood"),
        (exact / n_steps - exact, "divided by T: it is a mean over steps, not a sum"),
    ]
    for count, times in ((n_steps, "T "), (n_steps - 1, "(T - 1) "), (1, "")):
        rivals += [
            (-count * log_k, f"low by {times}log K: the uniform proposal's correction is missing"),
            (count * log_k, f"high by {times}log K: the regime proposal is divided out twice"),
            (count * log_n, f"high by {times}log N: weights are summed, not averaged"),
            (-count * log_n, f"low by {times}log N: the weights are divided by N twice"),
        ]
    if np.ndim(cov := case.params.get("observation_cov", 0.0)) == 2:
        half = n_steps * np.linalg.slogdet(cov)[1] / 2
        rivals += [
            (half, "off by T log det(R) / 2: the density's determinant is missing"),
            (-half, "off by T log det(R) / 2: the determinant lacks its square root"),
            (half + gaussian, "off by the whole of the Gaussian's normalising constant"),
        ]
    size, words = min(rivals, key=lambda rival: abs(rival[0] - errors.bias[0]))
    return f"the log-likelihood is {words}" if size and _fits(errors, size) else ""


def _misreadings(case: Case) -> Iterator[tuple[str, Params, Floats]]:
    """Other problems that an implementation may be solving by mistake."""
    params, y = case.params, case.y

    def changed(words: str, **values: Any) -> tuple[str, Params, Floats]:
        return words, params | values, y

    squares = {}
    for name, value in params.items():
        if name.endswith("_matrix") and value.shape[-1] == value.shape[-2]:
            flipped = np.swapaxes(value, -1, -2)
            if name == "transition_matrix":
                flipped = flipped / flipped.sum(axis=1, keepdims=True)
            yield changed(f"{name} is transposed", **{name: flipped})
        if name.endswith(("_offset", "_mean")):
            yield changed(f"{name} is left out", **{name: 0 * value})
        if name.endswith("_variance"):
            squares[name] = value**2
        if name.endswith("_cov"):
            squares[name] = value @ value
            yield changed(f"{name} is read as diagonal", **{name: value * np.eye(value.shape[-1])})
            if np.linalg.eigvalsh(value).min() > 0:
                factor = np.linalg.cholesky(value)
                words = f"the Cholesky factor of {name} is transposed"
                yield changed(words, **{name: np.swapaxes(factor, -1, -2) @ factor})
    for name, square in squares.items():
        yield changed(f"{name} is used as a standard deviation", **{name: square})
    if squares:
        yield changed("variances are used as standard deviations", **squares)
    if "initial_probs" in params:
        start = params["initial_probs"]
        yield changed("initial_probs is taken as uniform", initial_probs=0 * start + 1 / start.size)
    if np.isnan(y).any():
        yield "missing values are read as zeros", params, np.nan_to_num(y)
        partial = np.isnan(y).any(axis=1, keepdims=True)
        yield "a partly missing observation is skipped whole", params, np.where(partial, np.nan, y)
    unseen = np.nan * y[:1]
    yield "the state moves once before y_0, which observes x_0", params, np.vstack([unseen, y])
    yield "y_0 is ignored", params, np.vstack([unseen, y[1:]])


def _misreading(runs: Runs, level: int) -> str:
    case, out = runs.case, runs[level]

    def misfit(params: Params, y: Floats, n_steps: int) -> float:
        """The worst gap over the first steps, as a share of what Monte Carlo error allows."""
        try:
            model = FAMILIES[case.family](params)
            rival = exact_filter(model, y[: len(y) - len(case.y) + n_steps])
        except ValueError:  # the misread problem has no exact answer
            return math.inf
        pairs = [(out[k][:, :n_steps], getattr(rival, k)[-n_steps:]) for k in MOMENTS if k in out]
        if n_steps == len(case.y) and "log_likelihood" in out:
            pairs.append((out["log_likelihood"], rival.log_likelihood))
        gaps = [
            np.max(np.abs(got.mean(0) - want) / (got.std(0) + 1e-3 * np.abs(got).max() + 1e-100))
            for got, want in pairs
        ]
        return float(max(gaps, default=0.0))

    # Exact answers can be slow, and two steps dismiss most rivals.
    start = min(2, len(case.y))
    misfits = {
        words: misfit(params, y, len(case.y))
        for words, params, y in _misreadings(case)
        if misfit(params, y, start) < 1.5
    }
    if min(misfits.values(), default=math.inf) >= 1.5:
        return ""
    best = min(misfits, key=misfits.__getitem__)
    return f"{best} (the results match the exact answer to that problem)"


def _pattern(case: Case, errors: dict[str, Errors], wrong: list[str], replay: Result | None) -> str:
    """What the pattern of errors says, when no rival fits."""
    if replay and replay.stage:
        return f"the fault that the replay finds at step {replay.step}, stage {replay.stage}"
    if wrong == ["log_likelihood"]:
        others = "the moments agree, so " if len(errors) > 1 else ""
        return (
            f"{others}look at how the log-likelihood is summed: a constant, dead particles, or "
            f"the weights carried through a step that does not resample "
            f"({errors['log_likelihood'].bias[0] / len(case.y):+.3g} a step)"
        )
    steps = [
        int(np.argmax(e.excess > 1.5 * e.margin)) // case.expected[name].shape[1]
        for name, e in errors.items()
        if name in wrong and name in MOMENTS
    ]
    if steps and min(steps) == 0 and "log_likelihood" in errors.keys() - wrong:
        return (
            f"the log-likelihood agrees, so look at how {wrong[0]} is reported: it must use the "
            "weights after y_t, once, with the particles that they belong to"
        )
    if replay and replay.verdict == "pass":
        return (
            "the replay agrees, so look at what it leaves out: your own random numbers, how the "
            "outputs are computed from the particles, and any code that only the runs use"
        )
    if steps and min(steps) == 0:
        return "step 0 is already wrong, so look at the initial laws, and the terms of the weight"
    if steps and min(steps) < len(case.y):
        return (
            f"the results first go wrong at step {min(steps)}, so look at resampling (all of the "
            "particle, with weights reset), the transition, and the proposal's correction"
        )
    return "none is recognised; `replay` finds the first step and stage that differ"


def explain_gradient(
    runs: Runs, level: int, found: list[Measurement], replay: Result | None
) -> str:
    if any(m.quantity == "log_likelihood" and m.verdict == "fail" for m in found):
        return f"The filter itself is wrong. {explain_filter(runs, level, found, replay)}"
    errors, expected = runs.errors("gradient", level), runs.case.expected
    exact, n_steps = expected["gradient"], len(runs.case.y)
    rivals = {
        ESTIMATORS.get(name, name): limit for name, limit in expected.get("estimators", {}).items()
    }
    for factor, words in (
        (-1.0, "the gradient of the negative log-likelihood"),
        (1 / n_steps, "the gradient of the mean over steps, not the sum"),
        (0.0, "zero: nothing is being differentiated"),
    ):
        rivals[words] = {name: factor * value for name, value in exact.items()}
    distances = {
        words: np.linalg.norm(runs.standardised(limit) - errors.bias)
        for words, limit in rivals.items()
        if limit.keys() == exact.keys()
    }
    nearest = min(distances, key=lambda words: float(distances[words]))
    biased = np.asarray(errors.labels)[errors.excess > 1.5 * errors.margin]
    names = dict.fromkeys(label.removeprefix(" of ").split("[")[0] for label in biased)
    text = f"Biased, not just noisy: the error stays as N grows, in {', '.join(names)}."
    if distances[nearest] < 0.35 * np.linalg.norm(errors.bias):
        return f"{text}\nIt resembles {nearest}."
    return f"{text}\nIt resembles no known estimator; look at those parameters' own derivatives."


_FROZEN = '"frozen": autodiff through the filter, which ignores how resampling depends on weights'
ESTIMATORS = {
    "frozen": _FROZEN,
    "frozen_uniform": f"{_FROZEN} (with a uniform regime proposal)",
    "truncated": '"truncated": gradients are cut at each resampling',
    "truncated_uniform": '"truncated": gradients are cut at each resampling (uniform proposal)',
    "soft": '"soft": soft resampling, which restores only part of resampling\'s gradient',
    "soft_uniform": '"soft": soft resampling (with a uniform regime proposal)',
}
