"""What every study shares: options, statistics, tables, progress bars, figures and JSON."""

import argparse
import dataclasses
import json
import math
import multiprocessing
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from tqdm import tqdm

import smcref
from smcref import genealogy

Floats = NDArray[np.float64]
Item = TypeVar("Item")
Number = TypeVar("Number", int, float)

BLUE, RED, GREEN, ORANGE, PINK, SKY, BLACK, YELLOW = COLOURS = genealogy.COLOURS
GREY = "#707070"
PROPOSAL_COLOURS = {
    "bootstrap": BLUE,
    "uniform": RED,
    "mixture": GREEN,
    "equal": ORANGE,
    "per_regime": PINK,
    "look_ahead": BLACK,
}
LAW_NAMES = {"markov": "Markov", "polya": "Pólya", "erlang": "Erlang", "rare": "Rare switches"}
Z_95 = 1.96
FIGURES = Path("figures")

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "figure.titlesize": 13,
    "figure.titleweight": "bold",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
}


def bounded(kind: type[Number], low: float, high: float) -> Callable[[str], Number]:
    """An option's `type`: an int or a float from `low` to `high`."""

    def convert(text: str) -> Number:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        what = "an integer" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {what} from {low} to {high}, got {text!r}")

    return convert


def study_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """The options of every study: --seed, --output, --workers and --processes."""
    parser = argparse.ArgumentParser(
        prog=f"python -m analysis.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=bounded(int, 0, 2**63), default=0, help="of all the random numbers")
    add("--output", type=Path, default=FIGURES, help="folder for figures and JSON")
    add("--workers", type=bounded(int, 1, 4096), help="threads; None: one a core, or a process")
    add("--processes", type=bounded(int, 1, 4096), help="to spread the independent runs over")
    return parser


def parse_options(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> argparse.Namespace:
    """Parse the options, and make sure before any work that the output can be written."""
    options = parser.parse_args(argv)
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.output).close()
    except OSError as error:
        parser.error(
            f"argument --output: must be a folder that can be written, got '{options.output}' "
            f"({error.strerror})"
        )
    return options


def rarely_switching(rate: float) -> smcref.Model:
    """The eight-regime model, leaving its regime with probability `rate` for any other."""
    return smcref.models.eight_regimes(smcref.Markov(np.where(np.eye(8), 1 - rate, rate / 7)))


def seeds(seed: int) -> Iterator[int]:
    """Endless seeds for a study's runs. Counting up would reuse those of the next seed."""
    generator = np.random.default_rng(seed)
    while True:
        yield int(generator.integers(2**63))


def take(streams: Iterator[int], count: int) -> list[int]:
    """The next seeds, for a task to carry with it."""
    return [next(streams) for _ in range(count)]


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Iterate with a progress bar, which shows only on a terminal and not from a pool's workers."""
    if multiprocessing.parent_process():
        return items
    return tqdm(items, desc=label, total=total, leave=False, disable=None)


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error: two scalars, or arrays of one shape."""

    value: Any
    error: Any

    def at(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.error[index])

    def __str__(self) -> str:
        """A scalar estimate, to two figures of its standard error."""
        if not 0 < self.error < math.inf:
            return f"{self.value:.4g}"
        places = max(0, 1 - math.floor(math.log10(self.error)))
        style = f".{places}f" if places <= 7 else ".2e"
        return f"{self.value:{style}} +- {self.error:{style}}"


def mean_of(samples: ArrayLike) -> Estimate:
    """The mean over the first axis, of independent samples."""
    values = np.asarray(samples, dtype=float)
    return Estimate(values.mean(axis=0), values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def ratio_of(top: Floats, bottom: Floats) -> Estimate:
    """The ratio of two means over the first axis, of paired samples, by the delta method."""
    scale = bottom.mean(axis=0)
    ratio = top.mean(axis=0) / scale
    return Estimate(ratio, mean_of((top - ratio * bottom) / scale).error)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns under a title. Floats get four significant figures."""
    lines = [
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}")
    for first, *rest in lines:
        print("  " + "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def write_json(
    options: argparse.Namespace, name: str, results: dict[str, Any], digits: int = 12
) -> None:
    """Write `results`, and the options that shaped them, to ``<output>/<name>.json``.

    Arrays become lists, records become objects, and floats keep `digits` significant figures.
    JSON has no NaN or infinity, so they are null.
    """
    where = "output", "workers", "processes"
    settings = {name: value for name, value in vars(options).items() if name not in where}
    text = json.dumps(
        _plain({"options": settings} | results, digits), allow_nan=False, separators=(",", ":")
    )
    (options.output / f"{name}.json").write_text(text + "\n", encoding="utf-8")


def _plain(value: Any, digits: int) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item, digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if math.isfinite(value) else None
    return value


@contextmanager
def figure(
    path: Path,
    title: str,
    rows: int = 1,
    columns: int = 1,
    *,
    panel: tuple[float, float] = (5.2, 3.5),
    note: str = "",
    **sharing: Any,
) -> Iterator[Any]:
    """Give a (rows, columns) array of axes in the common style, and save them as a PNG on exit.

    `panel` is the size of each in inches, `note` goes underneath, and `sharing` may hold
    Matplotlib's `sharex` and `sharey`.
    """
    with matplotlib.rc_context(_STYLE):
        size = panel[0] * columns, panel[1] * rows + 0.7
        sheet = Figure(figsize=size, dpi=140, layout="constrained")
        sheet.suptitle(title, wrap=True)
        if note:
            sheet.supxlabel(note, fontsize=8.5, color=GREY, wrap=True)
        yield sheet.subplots(rows, columns, squeeze=False, **sharing)
        pixels, shape = FigureCanvasAgg(sheet).print_to_buffer()  # type: ignore[no-untyped-call]
    # A palette makes the file a third of the size.
    image = Image.frombytes("RGBA", shape, pixels).convert("RGB")
    image.quantize(256).save(path, optimize=True)


def plain_log_axis(axes: Axes, which: Literal["x", "y"], ticks: Sequence[float] = ()) -> None:
    """Make an axis logarithmic, labelled 0.1, 1, 10 or at `ticks`."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
    if len(ticks):
        axis.set_ticks(ticks)
        axis.set_ticks([], minor=True)


def plot_band(axes: Axes, x: ArrayLike, estimate: Estimate, **style: Any) -> None:
    """Draw a curve with its pointwise 95% interval."""
    (line,) = axes.plot(x, estimate.value, **style)
    low, high = estimate.value - Z_95 * estimate.error, estimate.value + Z_95 * estimate.error
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def plot_points(axes: Axes, x: ArrayLike, estimate: Estimate, **style: Any) -> None:
    """Draw points with their 95% intervals."""
    defaults: dict[str, Any] = {"fmt": "o", "elinewidth": 1.1, "zorder": 3}
    axes.errorbar(x, estimate.value, Z_95 * estimate.error, **defaults | style)
