"""Run another implementation on our noise, and find where its trace first leaves ours."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from smcref.arrays import Floats, as_fraction, check_choice
from smcref.filtering import Filter, particle_filter
from smcref.gradients import score
from smcref.noise import Noise
from smcref.results import History
from smcref.verify.adapters import (
    Adapter,
    AdapterFault,
    call,
    check_adapter,
    guarded,
    member,
    shaped,
)
from smcref.verify.cases import Case, generator, load_cases
from smcref.verify.families import comparable, to_case_params
from smcref.verify.filters import Names
from smcref.verify.report import Check, Report, Result, run_checks

N_PARTICLES, MAX_STEPS = 24, 10
TOLERANCE = 1e-4  # of the largest value at the step; float32 stays within it

Trace = dict[str, Any]

# In the order that a step computes them: the key in a trace, the stage, and what to look at.
STAGES = (
    ("ancestors", "ancestors", "the resampling scheme, when it is applied, and its uniforms"),
    ("regimes", "regime", "the regime proposal, and that it reads the ancestor's past"),
    ("states", "state", "the transition or initial law, and that it moves the ancestor's state"),
    ("log_weights", "weight", "the observation density, the correction, and the weight carried"),
    ("state_tangents", "tangent", "the derivative of the transition, and the ancestor's tangent"),
    ("log_weight_tangents", "tangent", "the densities' derivatives, and what resampling carries"),
)


def replay(adapter: Adapter, families: Names, **options: Any) -> Report:
    """Compare a filter with smcref's, particle by particle, on the same random numbers.

    Parameters
    ----------
    adapter : function of (case, noise)
        Takes every random number from `noise`, a `smcref.Noise`, as docs/filtering.md describes.
        Returns a dict with "states" (T, N, dx) and "log_weights" (T, N), taken after weighing and
        normalised or not, and if it can, "ancestors" (T, N) and "regimes" (T, N).
    families, features, seed
        As for `check_filter`.
    resampling, proposal, ess_threshold
        The filter's design, as for `smcref.particle_filter`; by default systematic, bootstrap, 1.
    estimator : {"path", "fisher", "frozen", "truncated", "soft"}, optional
        Also compare "state_tangents" and "log_weight_tangents". Each maps keys of `case.params`
        to derivatives, (T, N, dx, *shape) and (T, N, *shape), of the normalised log-weight.
    tolerance : float
        Relative; by default 1e-4, which suits float32.

    Returns
    -------
    Report
        A failing result has the `step` and `stage` of the first difference.
    """
    return run_checks(replay_checks(adapter, families, **options))


def replay_checks(
    adapter: Adapter,
    families: Names,
    *,
    features: Names = (),
    resampling: str = "systematic",
    proposal: str = "bootstrap",
    ess_threshold: float = 1.0,
    estimator: str | None = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
) -> list[Check]:
    """The checks of `replay`, not yet run."""
    check_adapter(adapter, "(case, noise)")
    tolerance = as_fraction("tolerance", tolerance)
    if estimator is not None:
        check_choice("estimator", estimator, ("path", "fisher", "frozen", "truncated", "soft"))
    design: dict[str, Any] = {"resampling": resampling, "proposal": proposal}
    design["ess_threshold"] = ess_threshold
    if estimator == "soft":
        design["soft_alpha"] = 0.5
    chosen = [case for case in load_cases(families, features) if is_replayable(case)]
    if estimator is not None:
        chosen = [case for case in chosen if "gradient" in case.expected]
    Filter(chosen[0].model, N_PARTICLES, **design)  # refuses a bad design now, not in each check

    def judge(case: Case) -> Result:
        noise, ours = reference(case, seed, design, estimator)
        return compare(case, ours, call(adapter, case.copy(), noise), tolerance)

    return [guarded(f"{c.name}/replay", c.about, partial(judge, c)) for c in chosen]


def is_replayable(case: Case) -> bool:
    return case.kind == "limit" and len(case.y) <= MAX_STEPS


def reference(
    case: Case, seed: int, design: dict[str, Any], estimator: str | None = None
) -> tuple[Noise, Trace]:
    """Noise on which rounding cannot flip a discrete choice, and smcref's trace on it."""
    model, rng = case.model, generator(seed, case.name)

    def run(noise: Noise, nudge: float = 0.0) -> History:
        uniforms = (np.clip(u + nudge, 0, 1 - 1e-9) for u in (noise.resampling, noise.regime))
        nudged = Noise(next(uniforms), next(uniforms), noise.normals, noise.uniforms)
        result = particle_filter(model, case.y, N_PARTICLES, noise=nudged, history=True, **design)
        assert result.history is not None
        return result.history

    # Each point moves by about 1e-5 or 1e-4: only multinomial points are not divided by N.
    nudge = 2e-5 if design["resampling"] in ("multinomial", "residual") else 2e-4
    for _ in range(100):
        noise = Noise.draw(model, len(case.y), N_PARTICLES, seed=int(rng.integers(2**63)))
        ours, low, high = run(noise), run(noise, -nudge), run(noise, nudge)
        same = (low.ancestors == high.ancestors) & (low.regimes == high.regimes)
        if same.all() and np.isfinite(ours.log_weights).any(axis=1).all():
            break
    trace = {key: getattr(ours, key) for key, _, _ in STAGES[:4]}
    if estimator is not None:
        options: dict[str, Any] = design | {"estimator": estimator, "noise": noise}
        tangents = score(model, case.y, N_PARTICLES, tangents=True, **options).tangents
        assert tangents is not None
        trace["state_tangents"] = to_case_params(case.family, case.params, tangents.state)
        trace["log_weight_tangents"] = to_case_params(case.family, case.params, tangents.log_weight)
    return noise, trace


def compare(case: Case, ours: Trace, output: Any, tolerance: float = TOLERANCE) -> Result:
    name, pairs = f"{case.name}/replay", list(_pairs(case, ours, output))
    for step in range(len(case.y)):
        alive = np.isfinite(ours["log_weights"][step])
        for label, stage, advice, mine, theirs in pairs:
            want, got = mine[step], theirs[step]
            if stage == "tangent":  # that of a particle with no weight is never used
                want, got = (np.where(alive, np.transpose(a), 0.0).T for a in (want, got))
            scale = np.abs(want[np.isfinite(want)]).max(initial=0.0)
            if stage == "weight":  # the raw log-weights were rounded at their own size
                scale += abs(float(case.expected["log_likelihood"])) / 10
            allowed = 0.0 if stage in ("ancestors", "regime") else tolerance * scale
            if stage == "tangent":  # ours pass through a Jacobian taken by differences
                allowed += max(tolerance, 1e-7) * (1 + np.abs(mine[np.isfinite(mine)]).max())
            wrong = ~np.isclose(got, want, rtol=0.0, atol=allowed)
            if wrong.any():
                where = tuple(np.argwhere(wrong)[0].tolist())
                count = wrong.reshape(len(wrong), -1).any(axis=1).sum()
                cause = (
                    f"The first difference is at step {step}, stage {stage}, in {count} of "
                    f"{len(wrong)} particles: {label}{[step, *where]} is {got[where]:.7g}, and "
                    f"smcref has {want[where]:.7g}.\nLook at {advice}."
                )
                return Result(name, "fail", cause, step=step, stage=stage)
    stages = dict.fromkeys(stage for _, stage, *_ in pairs)
    return Result(name, "pass", f"every step agrees in {', '.join(stages)}")


def _pairs(case: Case, ours: Trace, output: Any) -> Iterator[tuple[str, str, str, Floats, Floats]]:
    """(label, stage, advice, our array, their array) for all that both traces hold."""
    for key in ("states", "log_weights"):
        member(output, key)
    tangents = [key for key, stage, _ in STAGES if stage == "tangent" and key in ours]
    if tangents and not any(key in output for key in tangents):
        raise AdapterFault(f"an estimator is named, so the adapter must give one of {tangents}")
    for key, stage, advice in (row for row in STAGES if row[0] in ours and row[0] in output):
        if stage != "tangent":
            theirs = shaped(key, output[key], ours[key].shape)
            if stage == "weight":
                with np.errstate(invalid="ignore"):
                    theirs -= np.logaddexp.reduce(theirs, axis=1, keepdims=True)
            elif stage == "ancestors":
                theirs[0] = ours[key][0]  # there are none at step 0
            yield key, stage, advice, ours[key].astype(float), theirs
            continue
        given = output[key]
        if not isinstance(given, Mapping) or not given or not set(given) <= set(ours[key]):
            raise AdapterFault(f"{key} must be a dict with keys from {list(ours[key])}")
        for name, values in given.items():
            label, mine = f"{key}[{name!r}]", ours[key][name]
            theirs = comparable(name, case.params[name], shaped(label, values, mine.shape))
            yield label, stage, advice, mine, theirs
