"""The study's figures."""

import argparse
from typing import Any

from matplotlib.axes import Axes

from analysis.common import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    figure,
    plain_log_axis,
    plot_points,
)
from analysis.gradient_variance.measures import Ancestry, Errors, stack
from analysis.gradient_variance.study import CONSISTENT, ESTIMATORS, MARGINAL_SHARE, Results, Sweep

_COLOURS = dict(zip(ESTIMATORS, (BLUE, RED, BLACK, GREEN, ORANGE, PINK, GREY, SKY), strict=True))
_MARKERS = dict(zip(ESTIMATORS, "osD^vPX*", strict=True))


def draw_figures(results: Results, options: argparse.Namespace, finding: str) -> None:
    note = (
        f"Errors are summed over the gradient's entries. Bars: 95% intervals from {options.runs} "
        "runs on one series, or at least 8 on each stretch of it. Dashed estimators are biased at "
        f"every N. marginal has N / {MARGINAL_SHARE} particles."
    )
    short = results.by_particles["paris"][0].n_steps
    rows = [
        (results.by_length, results.ancestry_by_length, "n_steps", f"N = {options.particles}"),
        (results.by_particles, results.ancestry_by_particles, "n_particles", f"T = {short}"),
    ]
    path = options.output / "gradient_variance.png"
    with figure(path, finding, 2, 3, panel=(4.1, 3.5), note=note) as axes:
        for row, (sweep, ancestry, size, held) in zip(axes, rows, strict=True):
            sizes = [getattr(errors, size) for errors in sweep["paris"]]
            for estimator, points in sweep.items():
                _curve(row[0], estimator, points, size, "variance")
                biased = [errors for errors in points if errors.is_biased]
                _curve(row[1], estimator, biased, size, "squared_bias")
            _ancestors(row[2], sizes, ancestry)
            titles = "Variance", "Bias, where it is detected", "Ancestors of the last step"
            labels = "variance", "squared bias", "distinct ancestors"
            x_label = "series length T" if size == "n_steps" else "particles"
            for panel, title, label in zip(row, titles, labels, strict=True):
                panel.set(title=f"{title} ({held})", xlabel=x_label, ylabel=label)
                plain_log_axis(panel, "x", sizes if size == "n_steps" or panel is row[2] else ())
                plain_log_axis(panel, "y")
        axes[0, 2].legend()
        key = axes[0, 0].get_legend_handles_labels()
        axes[1, 1].legend(*key, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=4)

    title = "Bias puts a floor under frozen, truncated and soft, however long they run"
    sweeps = {"Two regimes": results.by_particles, "Eight-regime benchmark": results.benchmark}
    with figure(options.output / "gradient_variance_cost.png", title, 1, 2, note=note) as axes:
        for panel, (name, sweep) in zip(axes[0], sweeps.items(), strict=True):
            _against_time(panel, name, sweep)
        axes[0, 1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _curve(axes: Axes, estimator: str, points: list[Errors], x: str, y: str) -> None:
    if points:
        style: dict[str, Any] = {"color": _COLOURS[estimator], "fmt": _MARKERS[estimator]}
        style |= {"linestyle": "-" if estimator in CONSISTENT else "--", "linewidth": 1.4}
        estimates = stack([getattr(errors, y) for errors in points])
        places = [getattr(errors, x) for errors in points]
        plot_points(axes, places, estimates, label=estimator, **style)


def _ancestors(axes: Axes, sizes: list[int], ancestry: list[Ancestry]) -> None:
    for field, label, line in (("mean", "averaged over steps", "o-"), ("first", "at step 0", "s:")):
        counts = stack([getattr(point, field) for point in ancestry])
        plot_points(axes, sizes, counts, fmt=line, color=BLACK, label=label)


def _against_time(axes: Axes, name: str, sweep: Sweep) -> None:
    for estimator, points in sweep.items():
        _curve(axes, estimator, points, "seconds", "mse")
    first, *_, last = sweep["paris"]
    axes.set(
        title=f"{name}: T = {first.n_steps}, N from {first.n_particles} to {last.n_particles}",
        xlabel="CPU seconds for one gradient",
        ylabel="mean squared error",
    )
    plain_log_axis(axes, "x")
    plain_log_axis(axes, "y")
