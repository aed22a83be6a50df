"""Run every estimator against the exact score, as the series and the filter grow."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import smcref
from analysis.common import Floats, seeds, take
from analysis.gradient_variance.measures import Ancestry, Errors, measure_ancestry, measure_errors
from analysis.runner import Runner

CONSISTENT = ("path", "fisher", "marginal", "paris")
ESTIMATORS = (*CONSISTENT, "fixed_lag", "frozen", "truncated", "soft")
SIZE_STEP = 4  # between successive lengths, and numbers of particles
MARGINAL_SHARE = 10  # "marginal" costs N^2 a step, so it gets this many times fewer particles
BENCHMARK_STEPS = 51
# Under the bootstrap proposal, three estimators would have no gradient for the switching at all.
PROPOSAL = "mixture"
_N_TREES = 12
_LEAST_RUNS = 8  # on each stretch

Sweep = dict[str, list[Errors]]  # by estimator, and then by size


class Results(NamedTuple):
    by_length: Sweep
    by_particles: Sweep  # on the second shortest series
    benchmark: Sweep  # by the number of particles
    ancestry_by_length: list[Ancestry]
    ancestry_by_particles: list[Ancestry]
    equal_time: Errors  # "fisher" on the longest series, with as long to run as "paris"
    backward_steps: dict[int, Errors]  # "paris" on the second longest series
    squared_scores: dict[str, float]  # of the longest series and the benchmark's, for scale


def two_regimes() -> smcref.Model:
    """Calm and persistent, or noisy and quick. Every estimator applies, and quadrature is quick."""
    return smcref.Model(
        switching=smcref.Markov([[0.95, 0.05], [0.15, 0.85]]),
        initial=smcref.Gaussian(0.0, sd=1.0),
        dynamics=smcref.Gaussian(smcref.Linear([0.8, 0.4], [0.0, 1.0]), sd=[0.6, 0.9]),
        observation=smcref.Gaussian(smcref.Identity(), sd=0.8),
    )


class Problem(NamedTuple):
    model: smcref.Model
    y: Floats  # (W, T, 1): W stretches of data
    exact: Floats  # (W, P)


def solve(model: smcref.Model, y: Floats) -> Problem:
    return Problem(model, y, smcref.FlatView(model).flatten(smcref.exact_score(model, y).gradient))


def run_study(n_particles: int, n_steps: int, n_runs: int, seed: int, runner: Runner) -> Results:
    """The longest series is cut up to make the shorter ones.

    Were each only its first steps, an easy or hard beginning would pass for a rate of growth.
    """
    streams = seeds(seed)
    model, eight = two_regimes(), smcref.models.eight_regimes()
    y = smcref.simulate(model, n_steps, seed=next(streams)).y
    lengths = [round(n_steps / SIZE_STEP**power) for power in (3, 2, 1, 0)]
    sizes = [n_particles // SIZE_STEP, n_particles, n_particles * SIZE_STEP]
    solutions = {
        length: partial(solve, model, y[: n_steps // length * length].reshape(-1, length, 1))
        for length in lengths
    }
    problems = list(runner.run("exact scores", solutions).values())
    benchmark = solve(eight, smcref.simulate(eight, BENCHMARK_STEPS, 1, seed=next(streams)).y)

    def task(problem: Problem, size: int, estimator: str, **options: Any) -> Callable[[], Errors]:
        size = max(2, size // MARGINAL_SHARE) if estimator == "marginal" else size
        options |= {"estimator": estimator, "proposal": PROPOSAL, "workers": runner.workers}
        count = max(n_runs // len(problem.y), _LEAST_RUNS)
        return partial(measure_errors, *problem, size, count, seed=next(streams), **options)

    def sweep(label: str, cases: list[tuple[Problem, int]]) -> Sweep:
        tasks = {(e, i): task(*case, e) for e in ESTIMATORS for i, case in enumerate(cases)}
        found = runner.run(label, tasks)
        return {e: [found[e, i] for i in range(len(cases))] for e in ESTIMATORS}

    def ancestry(cases: list[tuple[Problem, int]]) -> list[Ancestry]:
        measure = partial(measure_ancestry, proposal=PROPOSAL)
        tasks = {
            i: partial(measure, problem.model, problem.y, size, take(streams, _N_TREES))
            for i, (problem, size) in enumerate(cases)
        }
        return list(runner.run("ancestors", tasks).values())

    longer = [(problem, n_particles) for problem in problems]
    wider = [(problems[1], size) for size in sizes]
    by_length = sweep("series length", longer)
    longest = {estimator: row[-1] for estimator, row in by_length.items()}
    matched = round(n_particles * longest["paris"].seconds / longest["fisher"].seconds)
    return Results(
        by_length,
        sweep("particles", wider),
        sweep("benchmark", [(benchmark, size) for size in sizes]),
        ancestry(longer),
        ancestry(wider),
        runner.run("equal time", {0: task(problems[-1], max(matched, 1), "fisher")})[0],
        runner.run(
            "backward steps",
            {n: task(problems[-2], n_particles, "paris", backward_steps=n) for n in (1, 2, 4)},
        ),
        {"longest": sum(problems[-1].exact[0] ** 2), "benchmark": sum(benchmark.exact[0] ** 2)},
    )
