"""Compare the regime proposals by their error against the exact filter, for the time they take."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import smcref
from analysis.common import (
    PROPOSAL_COLOURS,
    Estimate,
    Floats,
    bounded,
    figure,
    mean_of,
    parse_options,
    plain_log_axis,
    plot_points,
    print_table,
    rarely_switching,
    ratio_of,
    seeds,
    study_parser,
    take,
    write_json,
)
from analysis.runner import Runner, open_runner

N_STEPS = 51
BUDGET = 2000  # "equal time" is that of a bootstrap filter with this many particles
SHARES = (1 / 8, 1 / 3, 1, 3)  # of the budget, along each curve
REFERENCE_PARTICLES = 20_000
BENCHMARK = "benchmark"


class Problem(NamedTuple):
    model: smcref.Model
    y: Floats
    log_likelihood: Floats
    mean: Floats


class Errors(NamedTuple):
    n_particles: int
    milliseconds: float  # for one series
    log_likelihood: Floats  # (S,): the mean over runs of the squared error
    mean: Floats  # (S,): the same for the filtering mean, over steps too


class Seeds(NamedTuple):
    """Those of one proposal on one problem."""

    trials: list[list[int]]  # to time the budget, then each guess at N; none if N is BUDGET
    runs: dict[float, list[int]]  # by the share of the budget


def draw_seeds(streams: Iterator[int], timed: bool, shares: Sequence[float], n_runs: int) -> Seeds:
    trials = [take(streams, count) for count in (3, 1, 3, 3)] if timed else []
    return Seeds(trials, {share: take(streams, n_runs) for share in shares})


def chains(n_series: int, streams: Iterator[int], runner: Runner) -> Iterator[tuple[str, Problem]]:
    """The benchmark and two rarely switching chains, with exact answers."""
    benchmark, rare = smcref.models.eight_regimes(), rarely_switching(1e-2)
    data = smcref.simulate(rare, N_STEPS, 10 * n_series + 50, seed=next(streams))
    # Few series of the rarest chain switch at all. Given that one does, once, its law does not
    # depend on the rate, so such series can come from the faster chain.
    once = data.y[(np.diff(data.regimes) != 0).sum(axis=1) == 1][:n_series]
    cases = {
        BENCHMARK: (benchmark, smcref.simulate(benchmark, N_STEPS, n_series, seed=next(streams)).y),
        "1 switch in 100 steps": (rare, data.y[-n_series:]),
        "1 in 10,000, given a switch": (rarely_switching(1e-4), once),
    }
    for name, (model, y) in cases.items():
        tasks = {s: partial(smcref.exact_filter, model, series) for s, series in enumerate(y)}
        exact = runner.run("exact answers", tasks).values()
        log_likelihood = np.array([each.log_likelihood for each in exact])
        yield name, Problem(model, y, log_likelihood, np.array([each.mean for each in exact]))


def other_models() -> dict[str, smcref.Model]:
    """Built-in models on both sides of the default's choice. With one regime it has none."""

    def linear(n_regimes: int, spacing: float) -> smcref.Model:
        stay = np.eye(n_regimes)
        return smcref.models.switching_linear_gaussian(
            0.9 * stay + 0.1 * (1 - stay) / (n_regimes - 1),
            initial_mean=0.2,
            initial_cov=1.0,
            dynamics_matrix=0.6,
            dynamics_offset=spacing * np.arange(n_regimes),
            dynamics_cov=0.5,
            observation_matrix=1.0,
            observation_cov=0.5,
        )

    laws = {
        f"eight regimes, {law}": smcref.models.eight_regimes(law) for law in ("polya", "erlang")
    }
    grid = [(n_regimes, spacing) for n_regimes in (2, 8) for spacing in (0.2, 0.6, 1.5, 4.0)]
    return laws | {f"linear, {k} regimes {gap} apart": linear(k, gap) for k, gap in grid}


def measure(problem: Problem, proposal: str, size: int, run_seeds: list[int]) -> Errors:
    run_filter = partial(smcref.particle_filter, problem.model, proposal=proposal, workers=1)
    run_filter(problem.y[:1, :2], 2)  # so that loading the kernels is not timed
    seconds, likelihoods, means = [], [], []
    for seed in run_seeds:
        # One thread's processor time is its wall time on an idle machine, and steadier.
        start = time.process_time()
        run = run_filter(problem.y, size, seed=seed)
        seconds.append(time.process_time() - start)
        likelihoods.append((run.log_likelihood - problem.log_likelihood) ** 2)
        means.append(((run.mean - problem.mean) ** 2).mean(axis=(1, 2)))
    milliseconds = 1e3 * float(np.median(seconds)) / len(problem.y)
    return Errors(size, milliseconds, np.mean(likelihoods, axis=0), np.mean(means, axis=0))


def curve(problem: Problem, proposal: str, given: Seeds) -> list[Errors]:
    """A proposal's errors, with shares of the particles that it gets in the time of the budget."""
    sample, size = Problem(problem.model, *(values[:20] for values in problem[1:])), BUDGET
    if given.trials:
        budget = measure(sample, "bootstrap", BUDGET, given.trials[0]).milliseconds
        for trial in given.trials[1:]:  # the fixed cost of a step makes this slightly nonlinear
            size = max(1, int(size * budget / measure(sample, proposal, size, trial).milliseconds))
    return [
        measure(problem, proposal, max(1, round(share * size)), run_seeds)
        for share, run_seeds in given.runs.items()
    ]


def curves(
    problem: Problem, n_runs: int, streams: Iterator[int], runner: Runner
) -> dict[str, list[Errors]]:
    tasks = {}
    for name in PROPOSAL_COLOURS:
        given = draw_seeds(streams, name not in ("bootstrap", "uniform"), SHARES, n_runs)
        tasks[name] = partial(curve, problem, name, given)
    return runner.run("proposals", tasks)


def default_against_bootstrap(
    model: smcref.Model, y: Floats, seed: int, given: dict[str, Seeds], workers: int | None
) -> tuple[str, Estimate, Estimate]:
    """The default's choice, then its squared error and look-ahead's over the bootstrap's.

    Urns and Erlang chains have no exact answer at this length, so the reference is a large run.
    """
    reference = smcref.particle_filter(model, y, REFERENCE_PARTICLES, seed=seed, workers=workers)
    problem = Problem(model, y, np.asarray(reference.log_likelihood), reference.mean)
    bootstrap, look_ahead = (curve(problem, *each)[0].log_likelihood for each in given.items())
    ratio = ratio_of(look_ahead, bootstrap)
    return (
        reference.proposal,
        ratio if reference.proposal == "look_ahead" else Estimate(1, 0),
        ratio,
    )


def defaults(
    n_series: int, n_runs: int, streams: Iterator[int], runner: Runner
) -> dict[str, tuple[str, Estimate, Estimate]]:
    tasks = {}
    for name, model in other_models().items():
        y, seed = smcref.simulate(model, N_STEPS, n_series, seed=next(streams)).y, next(streams)
        given = {
            proposal: draw_seeds(streams, proposal != "bootstrap", [1], n_runs)
            for proposal in ("bootstrap", "look_ahead")
        }
        tasks[name] = partial(default_against_bootstrap, model, y, seed, given, runner.workers)
    return runner.run("other models", tasks)


def draw(path: Path, results: dict[str, dict[str, list[Errors]]], gain: Estimate) -> None:
    title = f"In equal time, looking ahead cuts the benchmark's error {gain.value:.0f}-fold"
    note = "Eight-regime model, 51 steps, against the exact filter. Bars are 95% intervals."
    labels = {"log_likelihood": "log-likelihood", "mean": "filtering mean"}
    with figure(path, title, 2, len(results), panel=(3.9, 3.1), note=note, sharex=True) as axes:
        for column, (name, by_proposal) in zip(axes.T, results.items(), strict=True):
            for panel, field in zip(column, labels, strict=True):
                for proposal, points in by_proposal.items():
                    errors = mean_of(np.transpose([getattr(point, field) for point in points]))
                    style = {"fmt": "o-", "color": PROPOSAL_COLOURS[proposal], "label": proposal}
                    plot_points(panel, [point.milliseconds for point in points], errors, **style)
                panel.set_yscale("log")
                plain_log_axis(panel, "x", (0.1, 0.3, 1, 3))
            column[0].set_title(name)
            column[1].set_xlabel("milliseconds a series")
        for panel, label in zip(axes[:, 0], labels.values(), strict=True):
            panel.set_ylabel(f"squared error of the {label}")
        axes[0, 0].legend(ncols=2, columnspacing=0.8)


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("proposals", __doc__)
    parser.add_argument("--series", type=bounded(int, 2, 10_000), default=100, help="of each chain")
    parser.add_argument("--runs", type=bounded(int, 1, 1000), default=3, help="on each series")
    options = parse_options(parser, argv)
    streams, at_budget = seeds(options.seed), SHARES.index(1)
    with open_runner(options, executor) as runner:
        results = {
            name: curves(problem, options.runs, streams, runner)
            for name, problem in chains(options.series, streams, runner)
        }
        others = defaults(max(2, options.series // 4), 2 * options.runs, streams, runner)

    summaries = {}
    for name, by_proposal in results.items():
        summaries[name] = table = {
            proposal: [
                (p.n_particles, p.milliseconds, mean_of(p.log_likelihood), mean_of(p.mean))
                for p in points
            ]
            for proposal, points in by_proposal.items()
        }
        print_table(
            f"{name}: squared errors in equal time",
            ("proposal", "particles", "ms", "log-likelihood", "filtering mean"),
            [(proposal, *rows[at_budget]) for proposal, rows in table.items()],
        )
    errors = {name: points[at_budget].log_likelihood for name, points in results[BENCHMARK].items()}
    gain = ratio_of(min(errors["bootstrap"], errors["uniform"], key=np.mean), errors["look_ahead"])
    print(f"\nOn the benchmark, look-ahead beats the better of bootstrap and uniform {gain} times.")

    print_table(
        "Squared log-likelihood error over the bootstrap's, in equal time",
        ("model", "the default is", "default", "look-ahead"),
        [(name, *row) for name, row in others.items()],
    )
    draw(options.output / "proposals.png", results, gain)
    write_json(options, "proposals", {"curves": summaries, "gain": gain, "other_models": others}, 4)
    return 0


if __name__ == "__main__":
    sys.exit(main())
