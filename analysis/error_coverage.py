"""Measure how often single-run 95% intervals cover the exact log-likelihood and last mean."""

import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

import smcref
from analysis.common import (
    Estimate,
    Floats,
    bounded,
    parse_options,
    print_table,
    ratio_of,
    seeds,
    study_parser,
    write_json,
)
from analysis.runner import Runner, open_runner

RUNS = 10  # on each series


class Case(NamedTuple):
    model: smcref.Model
    n_steps: int
    n_particles: int


class Coverage(NamedTuple):
    founders: float  # the median
    offered: float  # the share of runs that gave both intervals; coverage is among those
    log_likelihood: Estimate
    mean: Estimate


def build_cases() -> dict[str, Case]:
    def linear(noise: float) -> smcref.Model:
        return smcref.models.linear_gaussian(
            initial_mean=0.3,
            initial_cov=1.5,
            dynamics_matrix=0.8,
            dynamics_cov=0.4,
            observation_matrix=1.2,
            observation_cov=noise,
        )

    return {
        "eight regimes": Case(smcref.models.eight_regimes(), 21, 10_000),
        "linear-Gaussian": Case(linear(0.7), 25, 5000),
        "linear-Gaussian, few founders": Case(linear(0.7), 50, 1200),
        "linear-Gaussian, weak data": Case(linear(10.0), 50, 2000),
    }


def measure(case: Case, y: Floats, seed: int, workers: int | None) -> Floats:
    """Filter a series several times, since its exact answer costs more.

    Returns (5, RUNS): the founders, the errors of the two estimates, and their margins.
    """
    exact, batch = smcref.exact_filter(case.model, y), np.tile(y, (RUNS, 1, 1))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fewer than .* founders")  # the table counts them
        run, errors = smcref.genealogy.filter_with_errors(
            case.model, batch, case.n_particles, seed=seed, workers=workers
        )
    misses = run.log_likelihood - exact.log_likelihood, run.mean[:, -1, 0] - exact.mean[-1, 0]
    margins = errors.log_likelihood_margin[:, -1], errors.mean_margin[:, -1, 0]
    return np.array([errors.founders[:, -1], *map(np.abs, misses), *margins])


def coverage(name: str, case: Case, n_series: int, seed: int, runner: Runner) -> Coverage:
    y, streams = smcref.simulate(case.model, case.n_steps, n_series, seed=seed).y, seeds(seed)
    tasks = {
        s: partial(measure, case, y[s], next(streams), runner.workers) for s in range(n_series)
    }
    rows = list(runner.run(name, tasks).values())
    founders, misses, margins = np.split(np.stack(rows, axis=1), [1, 3])
    offered = np.isfinite(margins).all(axis=0)
    covered = ratio_of(((misses < margins) & offered).sum(axis=2).T, offered.sum(axis=1)[:, None])
    return Coverage(float(np.median(founders)), offered.mean(), covered.at(0), covered.at(1))


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("error_coverage", __doc__)
    parser.add_argument("--series", type=bounded(int, 10, 10**4), default=100, help="for a case")
    options = parse_options(parser, argv)
    cases, streams = build_cases(), seeds(options.seed)
    with open_runner(options, executor) as runner:
        results = {
            name: coverage(name, case, options.series, next(streams), runner)
            for name, case in cases.items()
        }
    print_table(
        "Coverage of single-run 95% intervals",
        ["model", "T", "N", "founders", "offered", "log-likelihood", "last mean"],
        ([name, *cases[name][1:], *row] for name, row in results.items()),
    )
    write_json(options, "error_coverage", results, digits=4)
    return 0


if __name__ == "__main__":
    sys.exit(main())
