"""Measure genealogies on the eight-regime benchmark, changing one option at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import smcref
from analysis.common import Estimate, Floats, mean_of, rarely_switching, ratio_of, seeds
from analysis.runner import Runner
from smcref import genealogy

RARE_SWITCH = 0.01  # the chance a step of leaving a regime, in the chain that switches rarely
SIZE_STEP = 4  # N is also divided and multiplied by this
_HISTORY_SIZE = 500_000  # particles held at once


class Samples(NamedTuple):
    """One row for each series. Curves are (S, T), by lag from the last step."""

    ancestors: Floats
    effective_ancestors: Floats
    regimes: Floats
    tree_share: Floats  # surviving nodes over T N
    merged: Floats  # whether there is a common ancestor
    mse: Floats


Summary = dict[str, Estimate]  # keyed by the fields of Samples


class LawResults(NamedTuple):
    by_option: dict[str, dict[Any, Summary]]  # by the option's name, and then its value
    uniform_over_bootstrap: Summary


class Results(NamedTuple):
    laws: dict[str, LawResults]
    theory: dict[int, Floats]  # by N: mean ancestors under equal weights and multinomial resampling
    equal_weights: Estimate  # the engine's, in that case


def build_model(switching: str) -> smcref.Model:
    rare = switching == "rare"
    return rarely_switching(RARE_SWITCH) if rare else smcref.models.eight_regimes(switching)


def plan(
    model: smcref.Model, x: Floats, y: Floats, streams: Iterator[int], **options: Any
) -> Callable[[], Samples]:
    """The task of measuring a batch, a few series at a time, with a seed for each few."""
    count = max(1, _HISTORY_SIZE // (y.shape[1] * options["n_particles"]))
    pieces = [(slice(first, first + count), next(streams)) for first in range(0, len(y), count)]
    return partial(measure, model, x, y, pieces, **options)


def measure(
    model: smcref.Model, x: Floats, y: Floats, pieces: list[tuple[slice, int]], **options: Any
) -> Samples:
    """Filter the series, and describe each one's genealogy."""
    size, rows = y.shape[1] * options["n_particles"], []
    for span, seed in pieces:
        run = smcref.particle_filter(model, y[span], history=True, seed=seed, **options)
        assert run.history is not None
        errors = ((run.mean - x[span]) ** 2).mean(axis=(1, 2))
        for s, error in enumerate(errors):
            tree = genealogy.SurvivingTree().extend(
                run.history.ancestors[s],
                regimes=run.history.regimes[s],
                weights=np.exp(run.history.log_weights[s, -1]),
            )
            rows.append(
                (
                    genealogy.ancestor_counts(tree)[::-1],
                    genealogy.effective_ancestor_counts(tree)[::-1],
                    genealogy.regime_diversity(tree).distinct[::-1],
                    genealogy.tree_size(tree) / size,
                    genealogy.time_to_common_ancestor(tree) >= 0,
                    error,
                )
            )
    return Samples._make(np.array(column, dtype=float) for column in zip(*rows, strict=True))


def run_study(
    switching: Sequence[str],
    n_particles: int,
    n_steps: int,
    n_series: int,
    seed: int,
    runner: Runner,
) -> Results:
    """The first value of each option is the base, which holds while another option varies."""
    streams = seeds(seed)
    sizes = n_particles, n_particles // SIZE_STEP, n_particles * SIZE_STEP
    options: dict[str, tuple[Any, ...]] = {
        "proposal": ("bootstrap", "uniform", "equal", "mixture"),
        "resampling": ("systematic", "stratified", "residual", "multinomial", "soft"),
        "ess_threshold": (1.0, 0.5, 0.1),
        "n_particles": sizes,
    }
    base = {option: values[0] for option, values in options.items()} | {"workers": runner.workers}
    changes = [(option, value) for option, values in options.items() for value in values[1:]]

    laws = {}
    for name in dict.fromkeys(switching):
        model = build_model(name)
        data = smcref.simulate(model, n_steps, n_series, seed=next(streams))
        task = partial(plan, model, data.x, data.y, streams, **base)
        tasks = {None: task()} | {
            (option, value): task(**{option: value}) for option, value in changes
        }
        found = runner.run(name, tasks)
        baseline = found[None]
        samples = {option: {base[option]: baseline} for option in options}
        for option, value in changes:
            samples[option][value] = found[option, value]
        uniform = samples["proposal"]["uniform"]
        laws[name] = LawResults(
            {
                option: {value: _summarise(sample) for value, sample in by_value.items()}
                for option, by_value in samples.items()
            },
            {
                field: ratio_of(getattr(uniform, field), getattr(baseline, field))
                for field in ("ancestors", "effective_ancestors", "regimes", "mse")
            },
        )

    # With nothing observed, a bootstrap filter's weights are equal.
    missing, neutral = np.full((n_series, n_steps, 1), np.nan), base | {"resampling": "multinomial"}
    blind = plan(build_model("markov"), missing, missing, streams, **neutral)()
    theory = {size: genealogy.neutral_ancestor_counts(size, n_steps - 1) for size in sizes}
    return Results(laws, theory, mean_of(blind.ancestors))


def _summarise(samples: Samples) -> Summary:
    return {field: mean_of(values) for field, values in samples._asdict().items()}
