"""Measure the bias, variance and cost of the eight gradient estimators against the exact score, as
the series length T and the number of particles N grow."""

import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from analysis.common import Estimate, bounded, parse_options, print_table, study_parser, write_json
from analysis.gradient_variance.figures import draw_figures
from analysis.gradient_variance.measures import Ancestry, Errors, exponent, quotient
from analysis.gradient_variance.study import CONSISTENT, Results, Sweep, run_study
from analysis.runner import open_runner

_COLUMNS = ["N", "squared bias", "variance", "ms", "MSE x seconds"]


def exponents(sweep: Sweep, ancestry: list[Ancestry], size: str) -> dict[str, Estimate]:
    """Of the variance of each estimator, then of each measure of the ancestry."""
    fits = {
        name: exponent([getattr(p, size) for p in points], [p.variance for p in points])
        for name, points in sweep.items()
    }
    sizes = [getattr(point, size) for point in sweep["paris"]]
    labels = "ancestors at step 0", "ancestors, mean over steps", "sum of 1 / effective ancestors"
    columns = zip(labels, zip(*ancestry, strict=True), strict=True)
    return fits | {label: exponent(sizes, column) for label, column in columns}


def summarise(results: Results) -> dict[str, Any]:
    paris, fisher = (results.by_length[name][-1] for name in ("paris", "fisher"))
    return {
        "length_exponents": exponents(results.by_length, results.ancestry_by_length, "n_steps"),
        "particle_exponents": exponents(
            results.by_particles, results.ancestry_by_particles, "n_particles"
        ),
        "bias_length_exponents": {
            name: exponent([p.n_steps for p in points], [p.squared_bias for p in points])
            for name, points in results.by_length.items()
            if all(point.is_biased for point in points)
        },
        "equal_n_ratio": quotient(fisher.variance, paris.variance),
        "equal_time_ratio": quotient(results.equal_time.variance, paris.variance),
    }


def finding(results: Results, summary: dict[str, Any]) -> str:
    growth, paris = summary["length_exponents"], results.by_length["paris"][-1]
    return (
        f"As lineages merge, variance grows like T^{growth['fisher'].value:.1f} for fisher and "
        f"T^{growth['paris'].value:.1f} for paris:\nat T = {paris.n_steps} and N = "
        f"{paris.n_particles} fisher has {summary['equal_n_ratio'].value:.0f} times the variance"
    )


def _cells(errors: Errors) -> list[object]:
    cost = 1000 * errors.seconds
    return [errors.n_particles, errors.squared_bias, errors.variance, cost, errors.inefficiency]


def print_tables(results: Results, summary: dict[str, Any]) -> None:
    longest = {name: points[-1] for name, points in results.by_length.items()}
    benchmark = {name: points[-1] for name, points in results.benchmark.items()}
    labels = "Two regimes", "Eight regimes"
    scales = results.squared_scores.values()
    for label, table, scale in zip(labels, (longest, benchmark), scales, strict=True):
        print_table(
            f"{label}, T = {table['paris'].n_steps}; the exact score's squared norm is {scale:.0f}",
            ["estimator", *_COLUMNS],
            ([name, *_cells(errors)] for name, errors in table.items()),
        )
    bias = summary["bias_length_exponents"]
    print_table(
        "Growth exponents, on two regimes",
        ["", "variance in T", "variance in N", "squared bias in T"],
        (
            [name, fit, summary["particle_exponents"][name], bias.get(name, "")]
            for name, fit in summary["length_exponents"].items()
        ),
    )
    print_table(
        f"fisher against paris, T = {longest['paris'].n_steps}",
        ["", *_COLUMNS, "variance over paris's"],
        [
            ["paris", *_cells(longest["paris"]), ""],
            ["fisher, equal N", *_cells(longest["fisher"]), summary["equal_n_ratio"]],
            ["fisher, equal time", *_cells(results.equal_time), summary["equal_time_ratio"]],
        ],
    )
    print_table(
        f"paris, T = {results.backward_steps[1].n_steps}",
        ["backward_steps", *_COLUMNS],
        ([steps, *_cells(errors)] for steps, errors in results.backward_steps.items()),
    )


def advice(results: Results) -> list[list[object]]:
    """For each situation, the two estimators of least MSE times seconds among those that apply."""
    lineage = ("path", "fisher", "fixed_lag")
    situations = [
        ("long series", results.by_length, -1, (*CONSISTENT, "fixed_lag")),
        ("long series, where paris does not apply", results.by_length, -1, lineage),
        ("short series", results.by_length, 0, (*CONSISTENT, "fixed_lag")),
        ("the benchmark", results.benchmark, -1, (*CONSISTENT, "fixed_lag")),
    ]
    rows: list[list[object]] = []
    for label, sweep, index, names in situations:
        costs = {name: sweep[name][index].inefficiency for name in names}
        best, second, *_ = sorted(costs, key=costs.__getitem__)
        where = f"{label} (T = {sweep[best][index].n_steps})"
        rows.append([where, best, second, quotient(costs[second], costs[best])])
    return [
        *rows,
        ["dynamics with no density", "path", "none applies", ""],
        ["to reproduce autodiff through a filter", "frozen", "truncated, soft", ""],
    ]


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("gradient_variance", __doc__)
    add = parser.add_argument
    add("--particles", type=bounded(int, 80, 5000), default=500, help="N; N / 4 and 4 N run too")
    add("--steps", type=bounded(int, 128, 10_000), default=1000, help="the longest series")
    add("--runs", type=bounded(int, 10, 10_000), default=64, help="of each estimator in each case")
    options = parse_options(parser, argv)
    with open_runner(options, executor) as runner:
        results = run_study(options.particles, options.steps, options.runs, options.seed, runner)
    summary = summarise(results)
    print_tables(results, summary)
    print(f"\n{finding(results, summary)}.")
    print_table(
        "Which estimator to use, by MSE x seconds",
        ["situation", "use", "next best", "times worse"],
        advice(results),
    )
    write_json(options, "gradient_variance", summary | results._asdict(), digits=4)
    draw_figures(results, options, finding(results, summary))
    print(f"\nFigures and numbers: {options.output / 'gradient_variance*'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
