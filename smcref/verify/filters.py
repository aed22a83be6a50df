"""Check a filter's estimates, or its gradient, against exact answers."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from smcref.verify.adapters import (
    Adapter,
    AdapterFault,
    call,
    check_adapter,
    guarded,
    member,
    shaped,
)
from smcref.verify.cases import Batch, Case, load_cases, unchecked
from smcref.verify.causes import explain_filter, explain_gradient
from smcref.verify.report import Check, Measurement, Report, Result, run_checks, worst
from smcref.verify.runs import Runs, read_filter, read_gradient
from smcref.verify.statistics import as_false_alarm, judge_average, judge_limit

Names = str | Iterable[str]


def check_filter(adapter: Adapter, families: Names, **options: Any) -> Report:
    """Check a particle filter against exact answers.

    Parameters
    ----------
    adapter : function of (case, n_particles, seed)
        Filters `case.y` (T, dy) under `case.params`. Returns a dict with "log_likelihood", and any
        of "mean" (T, dx), "variance" (T, dx) and "regime_probs" (T, K), each given y_0..t.
    families : list of names from `FAMILIES`, or "all"
    features : list of names from `FEATURES`, or "all"
        The optional inputs that the filter supports; by default none.
    unbiased : bool
        Whether the likelihood estimate should be unbiased at every N, as it is for every standard
        filter. False asks only for the right limit.
    false_alarm : float
        The most probability that a correct filter fails any check of the run; by default 1e-3.
    effort : int
        Multiplies the work, and divides the smallest visible bias by its square root.
    seed : int

    Returns
    -------
    Report
    """
    checks = filter_checks(adapter, families, **options)
    return run_checks(checks, rate_note(options), unchecked(check.name for check in checks))


def check_gradient(adapter: Adapter, families: Names, **options: Any) -> Report:
    """Check an estimator of the log-likelihood's gradient against the exact score.

    Parameters
    ----------
    adapter : function of (case, n_particles, seed)
        Returns a dict with "gradient", which maps any of the keys of `case.params` to the
        derivative with respect to that array, and preferably with "log_likelihood".
    families, features, false_alarm, effort, seed
        As for `check_filter`.

    Returns
    -------
    Report
    """
    checks = gradient_checks(adapter, families, **options)
    left_out = unchecked((check.name for check in checks), gradient=True)
    return run_checks(checks, rate_note(options), left_out)


def rate_note(options: dict[str, Any]) -> str:
    rate = options.get("false_alarm", 1e-3)
    return f"A correct implementation fails this run with probability below {rate:g}."


def filter_checks(
    adapter: Adapter,
    families: Names,
    *,
    features: Names = (),
    unbiased: bool = True,
    false_alarm: float = 1e-3,
    effort: int = 1,
    seed: int = 0,
) -> list[Check]:
    """The checks of `check_filter`, not yet run."""
    check_adapter(adapter, "(case, n_particles, seed)")
    chosen = [c for c in load_cases(families, features) if unbiased or c.kind != "average"]
    alpha = as_false_alarm(false_alarm) / len(chosen)
    return [filter_check(adapter, c, c.batches(seed, effort), alpha, unbiased) for c in chosen]


def gradient_checks(
    adapter: Adapter,
    families: Names,
    *,
    features: Names = (),
    false_alarm: float = 1e-3,
    effort: int = 1,
    seed: int = 0,
) -> list[Check]:
    """The checks of `check_gradient`, not yet run."""
    check_adapter(adapter, "(case, n_particles, seed)")
    chosen = [case for case in load_cases(families, features) if "gradient" in case.expected]
    alpha = as_false_alarm(false_alarm) / len(chosen)
    return [gradient_check(adapter, c, c.batches(seed, effort), alpha) for c in chosen]


def filter_check(
    adapter: Adapter,
    case: Case,
    batches: list[Batch],
    alpha: float,
    unbiased: bool,
    replay: Result | None = None,
) -> Check:
    def judge() -> Result:
        if case.kind == "impossible":
            return _judge_impossible(adapter, case, batches[0])
        runs = Runs(adapter, case, batches, read_filter)
        if case.kind == "average":
            level, found = 0, [judge_average(runs.average_errors, len(batches), alpha)]
        else:
            level, found = _climb(runs, list(runs[1]), alpha, unbiased)
        return _result(case.name, found, lambda: explain_filter(runs, level, found, replay))

    return guarded(case.name, case.about, judge)


def gradient_check(
    adapter: Adapter,
    case: Case,
    batches: list[Batch],
    alpha: float,
    suffix: str = "",
    replay: Result | None = None,
) -> Check:
    def judge() -> Result:
        runs = Runs(adapter, case, batches, read_gradient)
        quantities = ["gradient", *(name for name in runs[1] if name == "log_likelihood")]
        level, found = _climb(runs, quantities, alpha, unbiased=False)
        return _result(
            case.name + suffix, found, lambda: explain_gradient(runs, level, found, replay)
        )

    return guarded(case.name + suffix, case.about, judge)


def _result(name: str, found: list[Measurement], explain: Callable[[], str]) -> Result:
    verdict = worst(m.verdict for m in found)
    notes = "\n".join(dict.fromkeys(m.note for m in found if m.note))
    return Result(name, verdict, explain() if verdict == "fail" else notes, tuple(found))


def _climb(
    runs: Runs, quantities: list[str], alpha: float, unbiased: bool
) -> tuple[int, list[Measurement]]:
    """Raise N until every quantity has passed or one has failed. Returns the last level used."""
    levels = range(1, len(runs.batches))
    # The rate is shared by each quantity's test at each later level, and the test of a high value.
    alpha /= len(quantities) * (len(levels) - 1) + 1
    found: dict[str, Measurement] = {}
    for level in levels:
        for name in quantities:
            if name not in found or found[name].verdict != "pass":
                errors_at = partial(runs.errors, name)
                found[name] = judge_limit(errors_at, level, alpha, runs.is_efficient(level))
        if unbiased and level == 1:
            # For an unbiased estimate, the product over runs of estimate / truth has mean 1. By
            # Markov's inequality it rarely exceeds 1 / alpha, however heavy the tails.
            errors = runs[1]["log_likelihood"] - runs.case.expected["log_likelihood"]
            if (errors - runs.rounding).sum() > -math.log(alpha):
                found["log_likelihood"] = runs.errors("log_likelihood", 1).measured("fail")
        if worst(m.verdict for m in found.values()) != "inconclusive":
            break
    return level, list(found.values())


def _judge_impossible(adapter: Adapter, case: Case, batch: Batch) -> Result:
    for seed in batch.seeds:
        with np.errstate(all="ignore"):  # the overflow is the point of the case
            output = call(adapter, case.copy(), batch.n_particles, seed)
        value = shaped("log_likelihood", member(output, "log_likelihood"), ())
        if not value < -1e30:
            raise AdapterFault(f"log_likelihood is {value}, and must be -inf".replace("nan", "NaN"))
    return Result(case.name, "pass", "log_likelihood is -inf")
