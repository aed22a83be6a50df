"""Test the argument of Brady and Li that proposing regimes uniformly raises the variance of the
weights. Exits with status 1 if the filter's weights contradict their identity."""

import sys
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from analysis.common import Z_95, bounded, parse_options, print_table, study_parser, write_json
from analysis.runner import open_runner
from analysis.variance_gap.averages import COUNTEREXAMPLE
from analysis.variance_gap.figures import draw_figures
from analysis.variance_gap.study import Results, run_study
from analysis.variance_gap.whole_filter import SHOWN_SIZES

LAWS = ("markov", "polya", "erlang")


def print_tables(results: Results) -> None:
    laws = results.laws.items()
    first, law = next(iter(laws))
    print_table(
        f"1. Var[w] uniform - Var[w] bootstrap = sum_i (K Q_i - 1) Q_i E[G_i^2]   ({first})",
        ["ancestor", "y", "uniform", "bootstrap", "identity", "engine's weights"],
        (
            [
                f"k = {case.ancestor.regime}, x = {case.ancestor.state:g}",
                y,
                case.variance["uniform"].exact[m],
                case.variance["bootstrap"].exact[m],
                case.gap.exact[m],
                case.gap.estimate.at(m),
            ]
            for case in law.cases
            for m, y in enumerate(case.y)
        ),
    )
    print_table(
        "2. Error of the informative-likelihood approximation, averaged over y",
        ["observation variance", *(f"{level:g}" for level in law.by_noise)],
        (
            [name, *(f"{gap.approximate / gap.exact - 1:+.1%}" for gap in law.by_noise.values())]
            for name, law in laws
        ),
    )
    exact, sampled = results.unequal_noise.counterexample
    probs = np.array([COUNTEREXAMPLE, 1 - COUNTEREXAMPLE])
    approximate = (2 * probs**3 - probs**2) @ results.unequal_noise.constants
    print_table(
        '3. The gap averaged over y: zero if Q is uniform, and not always "> 0" otherwise',
        ["model", "exact", "approximation", "engine's weights"],
        [
            *([name, *law.average[:2], law.sampled_average] for name, law in laws),
            ["two regimes, the rare one sharper", exact, approximate, sampled],
        ],
    )
    print_table(
        "4. The whole filter: uniform over bootstrap",
        ["switching", "N", "Var[w]", "Var[resampled x]", "survivors", "filtering MSE"],
        (
            [
                name,
                size,
                *map(law.whole_filter.resampled_ratio[size].at, range(3)),
                law.whole_filter.mse_ratio.at(law.whole_filter.sizes.index(size)),
            ]
            for name, law in laws
            for size in SHOWN_SIZES
        ),
    )


def print_verdict(results: Results) -> None:
    print()
    for name, law in results.laws.items():
        negative = sum((check.gap.exact < 0).sum() for check in law.checks)
        print(
            f"{name}: the identity {'holds' if law.holds else 'FAILS'} over {law.z.size} "
            f"observations, {negative} with a negative gap; {np.mean(abs(law.z) < Z_95):.0%} are "
            "inside their 95% interval."
        )
    print("Verdict:", "PASS" if results.holds else "FAIL, the weights contradict the identity")


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("variance_gap", __doc__)
    add = parser.add_argument
    add("--switching", nargs="+", choices=LAWS, default=list(LAWS[:2]), help="switching laws")
    add("--noise", type=bounded(float, 0.001, 100), default=0.1, help="observation variance")
    add("--samples", type=bounded(int, 1000, 10**7), default=100_000, help="weights for each y")
    add("--series", type=bounded(int, 10, 10**4), default=300, help="for the whole filter's error")
    options = parse_options(parser, argv)
    print("Running the study. The first run also compiles the kernels.", file=sys.stderr)
    with open_runner(options, executor) as runner:
        results = run_study(
            options.switching, options.noise, options.samples, options.series, options.seed, runner
        )
    print_tables(results)
    print_verdict(results)
    write_json(options, "variance_gap", {"identity_holds": results.holds, **results._asdict()})
    draw_figures(results, options)
    print(f"Figures and numbers: {options.output / 'variance_gap*'}")
    return 0 if results.holds else 1


if __name__ == "__main__":
    sys.exit(main())
