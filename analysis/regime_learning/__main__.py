"""Rebuild the tables of Brady and Li's talk, with rows for smcref.fit and the exact filter.

By default this is a quick run with little training. Finished runs are kept, so an interrupted
study goes on where it stopped. Only the whole study replaces the results in figures/; anything less
goes to figures/partial/.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from pathlib import Path

from analysis.common import (
    FIGURES,
    LAW_NAMES,
    bounded,
    parse_options,
    print_table,
    study_parser,
    write_json,
)
from analysis.regime_learning import figures
from analysis.regime_learning.runs import METHODS, Experiment, Sizes
from analysis.regime_learning.summary import PAPER_MSE, TALK_RMSE, Row, collect
from analysis.runner import open_runner

NAME = "regime_learning"
NAMES = LAW_NAMES | {"plane": "The plane model"}
QUICK = Sizes(n_training=500, n_test=100, n_epochs=5)
# What runs on each law; the published methods are scalar, and the exact filter needs a chain.
METHODS_OF = {
    "markov": METHODS,
    "polya": tuple(name for name in METHODS if name not in ("fit+spare", "exact")),
    "erlang": ("RSPF", "fit"),
    "plane": ("RSPF", "fit", "fit+spare"),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = study_parser(NAME, __doc__)
    add = parser.add_argument
    add("--full", action="store_true", help="the published sizes, 3 seeds, and 10 for fit")
    add("--laws", nargs="+", choices=list(METHODS_OF), help="None: all if --full, else the talk's")
    add("--methods", nargs="+", choices=METHODS, default=METHODS, help="RSPF always runs")
    add("--seeds", type=bounded(int, 1, 1000), help="repeats of each method")
    add("--training", type=bounded(int, 20, 10**5), help="series to train on")
    add("--test", type=bounded(int, 2, 10**5), help="series to validate on, and to test on")
    add("--epochs", type=bounded(int, 1, 10**4), help="of the published methods")
    add("--particles", type=bounded(int, 8, 10**6), help="in testing")
    add("--runs", type=Path, default=Path("runs"), help="folder that keeps finished runs")
    add("--report", action="store_true", help="run nothing, and report the finished runs")
    options = parse_options(parser, argv)
    given = options.training, options.test, options.epochs, options.particles
    usual = Sizes() if options.full else QUICK
    options.sizes = Sizes(*(size or default for size, default in zip(given, usual, strict=True)))
    options.laws = options.laws or list(METHODS_OF if options.full else TALK_RMSE)
    return options


def n_seeds(method: str, law: str, options: argparse.Namespace) -> int:
    headline = method in ("fit", "RSPF") and law in TALK_RMSE
    return int(options.seeds or ((10 if headline else 3) if options.full else 1))


def asks_for_the_whole_study(options: argparse.Namespace) -> bool:
    return bool(
        options.full
        and (options.seed, options.seeds, options.sizes) == (0, None, Sizes())
        and set(options.laws) == set(METHODS_OF)
        and {"RSPF", *options.methods} == set(METHODS)
    )


def print_rows(law: str, rows: dict[str, Row]) -> None:
    def cells(name: str, row: Row) -> list[object]:
        talk, paper = TALK_RMSE.get(law, {}).get(name), PAPER_MSE.get(law, {}).get(name)
        ratios = dict.fromkeys(f"{ratio:.3f}" for ratio in (row.ratios.min(), row.ratios.max()))
        return [
            name,
            len(row.mses),
            *(f"{value:.3f}" for value in row.rmse),
            " ".join(f"{value:.3f}" for value in talk or ()),
            f"{row.mses.mean():.3f}",
            f"{paper:.3f}" if paper else "",
            " to ".join(ratios),
            f"{row.seconds:.0f}",
        ]

    header = "method,seeds,mean,best,worst,SD,the talk's four,MSE,paper's,MSE / RSPF,train s"
    print_table(
        f"{NAMES[law]}: RMSE of the test series, then their MSE",
        header.split(","),
        (cells(name, row) for name, row in rows.items()),
    )


def report(experiments: dict[str, list[Experiment]], options: argparse.Namespace) -> int:
    methods = [name for name in METHODS if name in ("RSPF", *options.methods)]
    tables = {law: rows for law, each in experiments.items() if (rows := collect(each, methods))}
    if not tables:
        print(
            f"No run with these settings and this code has finished in '{options.runs}'.",
            file=sys.stderr,
        )
        return 1
    for law, rows in tables.items():
        print_rows(law, rows)
    if options.sizes != Sizes():
        print(f"\nThis run had {options.sizes}.\nThe published rows need --full.")

    options.output.mkdir(exist_ok=True)

    def path(suffix: str) -> Path:
        return Path(options.output, f"{NAME}_{suffix}.png")

    drawn = [law for law in TALK_RMSE if "fit" in tables.get(law, {})]
    gaps = {law: figures.measure_forgetting(experiments[law][0]) for law in drawn}
    if drawn:
        figures.draw_regimes(experiments[drawn[0]][0], path("regimes"))
        figures.draw_tracking(experiments[drawn[0]][0], path("tracking"))
        figures.draw_curves({law: tables[law] for law in drawn}, path("curves"))
        figures.draw_forgetting(gaps, path("forgetting"))
    del options.runs  # where they were kept does not shape the results
    write_json(options, NAME, {"tables": tables, "forgetting": gaps}, digits=4)
    print(f"Figures and numbers: {options.output / NAME}*")
    return 0


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    options = parse(argv)
    experiments = {
        law: [
            Experiment(law, repeat, options.seed, options.sizes, options.runs)
            for repeat in range(n_seeds("RSPF", law, options))
        ]
        for law in options.laws
    }
    # Seed by seed, so that a study cut short still fills every row.
    in_order = sorted(chain(*experiments.values()), key=lambda experiment: experiment.repeat)
    unfinished = [
        (experiment, method)
        for experiment in in_order
        for method in dict.fromkeys(["RSPF", *options.methods])
        if method in METHODS_OF[experiment.law]
        and experiment.repeat < n_seeds(method, experiment.law, options)
        and not experiment.finished(method)
    ]
    if not options.report:
        try:
            with open_runner(options, executor) as runner:
                tasks = {run: partial(Experiment.run, *run, runner.workers) for run in unfinished}
                runner.run("runs", tasks, lambda run, outcome: Experiment.keep(*run, outcome))
        except KeyboardInterrupt:
            print("Stopped. The same command goes on from here.", file=sys.stderr)
            return 130
    # The published results take over an hour to make, so nothing less may replace them.
    whole = asks_for_the_whole_study(options) and not (options.report and unfinished)
    if not whole and options.output.resolve() == FIGURES.resolve():
        options.output /= "partial"
    return report(experiments, options)


if __name__ == "__main__":
    sys.exit(main())
