"""Count the distinct ancestors of a filter's particles against lag, by proposal, resampling
scheme, ESS threshold and number of particles."""

import sys
from collections.abc import Sequence
from concurrent.futures import Executor

from analysis.common import (
    LAW_NAMES,
    Z_95,
    bounded,
    parse_options,
    print_table,
    study_parser,
    write_json,
)
from analysis.degeneracy.figures import draw_figures
from analysis.degeneracy.study import Results, run_study
from analysis.runner import open_runner

LAGS = [1, 5, 20]
PAST = 5  # the lag that stands for the past in the finding


def finding(results: Results) -> str:
    """Does the uniform proposal cost diversity in the past?"""
    ratios = [law.uniform_over_bootstrap["ancestors"].at(PAST) for law in results.laws.values()]
    low, high = min(r.value for r in ratios), max(r.value for r in ratios)
    share = " to ".join(dict.fromkeys([f"{low:.0%}", f"{high:.0%}"]))
    costs = all(ratio.value + Z_95 * ratio.error < 1 for ratio in ratios)
    return (
        f"The uniform proposal {'costs' if costs else 'does not clearly cost'} diversity in the "
        f"past:\n{PAST} steps back it has {share} of the bootstrap filter's ancestors"
    )


def print_tables(results: Results, n_particles: int) -> None:
    lag_names = [f"lag {lag}" for lag in LAGS]
    for name, law in results.laws.items():
        rows = [
            [
                f"{option} {value}",
                *map(summary["ancestors"].at, LAGS),
                f"{summary['tree_share'].value:.1%}",
                f"{summary['merged'].value:.0%}",
                summary["mse"],
            ]
            for option, by_value in law.by_option.items()
            for value, summary in list(by_value.items())[option != "proposal" :]
        ]
        print_table(
            f"{name}: distinct ancestors of {n_particles} particles. Each row changes one option "
            "of the first",
            ["option", *lag_names, "tree / TN", "one root", "filtering MSE"],
            rows,
        )
    print_table(
        "Equal weights and multinomial resampling",
        ["", *lag_names],
        [
            ["occupancy law", *results.theory[n_particles][LAGS]],
            ["filter", *map(results.equal_weights.at, LAGS)],
        ],
    )
    print_table(
        "Uniform over bootstrap",
        ["switching", "counting", "lag 0", *lag_names],
        (
            [name, field.replace("_", " "), *map(law.uniform_over_bootstrap[field].at, [0, *LAGS])]
            for name, law in results.laws.items()
            for field in ("regimes", "ancestors", "effective_ancestors")
        ),
    )


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("degeneracy", __doc__)
    add, laws = parser.add_argument, ["markov", "polya", "rare"]
    add("--switching", nargs="+", choices=list(LAW_NAMES), default=laws, help="switching laws")
    add("--particles", type=bounded(int, 8, 1250), default=500, help="N; N / 4 and 4 N run too")
    add("--steps", type=bounded(int, LAGS[-1] + 1, 2000), default=101, help="length of a series")
    add("--series", type=bounded(int, 10, 2000), default=200, help="series to average over")
    options = parse_options(parser, argv)
    with open_runner(options, executor) as runner:
        results = run_study(
            options.switching,
            options.particles,
            options.steps,
            options.series,
            options.seed,
            runner,
        )
    print_tables(results, options.particles)
    print(f"\n{finding(results)}.")
    write_json(options, "degeneracy", results._asdict(), digits=4)
    draw_figures(results, options, finding(results))
    print(f"Figures and numbers: {options.output / 'degeneracy*'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
