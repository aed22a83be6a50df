"""Fit a stopped / cruising / manoeuvring model to a phone's fixes on the first drive. On the
others, compare it with the raw fixes and with a Kalman filter fitted in the same way."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from analysis.common import (
    Z_95,
    Estimate,
    bounded,
    parse_options,
    print_table,
    study_parser,
    write_json,
)
from analysis.runner import open_runner
from analysis.smartphone.drives import COLUMNS, Drive, DriveError, read_drive
from analysis.smartphone.figures import draw
from analysis.smartphone.motion import ONE_REGIME, REGIMES, THREE_REGIMES, Motion, fit
from analysis.smartphone.study import GAIN, KALMAN, METHODS, OUTAGE, Scores, evaluate
from analysis.smartphone.synthetic import write_drive

MAX_FILES = 12


def finding(results: Sequence[Scores]) -> str:
    def verdict(gains: list[Estimate], sign: int) -> str:
        wins, losses = (sum(way * g.value > Z_95 * g.error for g in gains) for way in (sign, -sign))
        clear = [
            f"{word} on {count} of {len(gains)} drives" if len(gains) > 1 else word
            for word, count in (("better", wins), ("worse", losses))
            if count
        ]
        return ", ".join(clear) or "no clear difference"

    return (
        "Three regimes against one. "
        f"Prediction: {verdict([s.log_likelihood[GAIN] for s in results], 1)}.\n"
        f"Position: {verdict([s.error[GAIN] for s in results], -1)}. After a {OUTAGE} s outage: "
        f"{verdict([s.outage_error[GAIN].at(-1) for s in results], -1)}."
    )


def print_models(name: str, single: Motion, switching: Motion) -> None:
    rows = zip(REGIMES, switching.sds, switching.transitions, strict=True)
    print_table(
        f"Fitted on {name}: standard deviations of the noise, and where each regime leads",
        ["", "position (m)", "velocity (m/s)", "fix (m)", *REGIMES],
        [
            [KALMAN, *single.sds[0].round(3), "", "", ""],
            *([regime, *sds.round(3), *row.round(4)] for regime, sds, row in rows),
        ],
    )


def print_scores(name: str, scores: Scores) -> None:
    print_table(
        f"Tested on {name}: means +- standard errors",
        ["", "log-likelihood a fix", "error (m)", "3 s outage (m)", f"{OUTAGE} s outage (m)"],
        (
            [
                method,
                scores.log_likelihood.get(method, ""),
                scores.error[method],
                *map(scores.outage_error[method].at, (2, -1)),
            ]
            for method in (*METHODS, GAIN)
        ),
    )
    shares = (f"{r} {share:.0%}" for r, share in zip(REGIMES, scores.regime_shares, strict=True))
    print(f"  Gain a fix: median {scores.median_gain:.2f}; mean while moving {scores.moving_gain}.")
    print(f"  Time in each regime: {', '.join(shares)}.")


def load(options: argparse.Namespace) -> list[Drive]:
    """The drive to fit on, then those to test on."""
    if not options.files:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"synthetic drive {i}.csv") for i in (1, 2)]
            for i, path in enumerate(paths):
                write_drive(path, 1200, 2 * options.seed + i)
            return [read_drive(path) for path in paths]
    drives = [read_drive(Path(file)) for file in options.files]
    if len(drives) > 1:
        return drives
    name, fixes, truth = drives[0]
    known = np.flatnonzero(~np.isnan(fixes[:, 0]))
    half = known[len(known) // 2]
    return [
        Drive(f"{name}, first half", fixes[:half], truth[:half]),
        Drive(f"{name}, second half", fixes[half:] - fixes[half], truth[half:] - fixes[half]),
    ]


def main(argv: Sequence[str] | None = None, executor: Executor | None = None) -> int:
    parser = study_parser("smartphone", __doc__)
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help=f"CSV with the columns {', '.join(COLUMNS)}. One file is split in half; with none, "
        "the drives are synthetic",
    )
    add("--particles", type=bounded(int, 20, 20_000), default=1000, help="N; fits take N / 20")
    add("--iterations", type=bounded(int, 1, 1000), default=50, help="gradient steps of each fit")
    options = parse_options(parser, argv)
    if len(options.files) > MAX_FILES:
        parser.error(f"give at most {MAX_FILES} files, got {len(options.files)}")
    try:
        first, *others = load(options)
    except DriveError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")

    size, seed = options.particles, options.seed
    with open_runner(options, executor) as runner:
        fits = {
            i: partial(fit, start, first.fixes, max(size // 20, 10), options.iterations, seed)
            for i, start in enumerate((ONE_REGIME, THREE_REGIMES))
        }
        single, switching = runner.run("models", fits).values()
        print_models(first.name, single, switching)
        tests = {}
        for number, drive in enumerate(others, start=2):
            name = f"{drive.name} (file {number})" if drive.name in tests else drive.name
            tests[name] = partial(evaluate, drive, single, switching, size, seed, runner.workers)
        results = runner.run("drives", tests)
    scores = {name: result[0] for name, result in results.items()}
    for name, each in scores.items():
        print_scores(name, each)
    title = "Synthetic data. " * (not options.files) + finding(list(scores.values()))
    print(f"\n{title}")
    stem = "smartphone" if options.files else "smartphone_synthetic"
    write_json(options, stem, {"single": single, "switching": switching, "scores": scores}, 4)
    draw(options.output / f"{stem}.png", title, results)
    print(f"Figure and numbers: {options.output / stem}.*")
    return 0


if __name__ == "__main__":
    sys.exit(main())
