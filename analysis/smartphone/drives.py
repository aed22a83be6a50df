"""Read a drive: a CSV file of a phone's fixes and the true position, one row a second."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.common import Floats

DAY = 86_400
RANGES = {
    "utc_second_of_day": (0, DAY),
    "phone_lat": (-90, 90),
    "phone_lon": (-180, 180),
    "truth_lat": (-90, 90),
    "truth_lon": (-180, 180),
}
COLUMNS = list(RANGES)
MIN_FIXES, MAX_SECONDS, MAX_GAP, MAX_BYTES = 240, 4 * 3600, 600, 20_000_000
MAX_ERROR = 5000.0  # metres between a fix and the truth, beyond which a cell must be wrong

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.694_379_990_14e-3  # WGS 84


class DriveError(ValueError):
    """A file cannot be used; the message says where and why."""


class Drive(NamedTuple):
    """Metres east and north of the first fix, (T, 2), for every second. NaN where unknown."""

    name: str
    fixes: Floats
    truth: Floats


def metres_per_degree(latitude: float) -> Floats:
    """Of latitude and of longitude, on the ellipsoid."""
    angle = math.radians(latitude)
    squeeze = 1 - _ECCENTRICITY_SQUARED * math.sin(angle) ** 2
    radii = np.array([(1 - _ECCENTRICITY_SQUARED) / squeeze, math.cos(angle)])
    return np.asarray(radii * math.radians(_RADIUS / math.sqrt(squeeze)))


def read_drive(path: Path) -> Drive:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise DriveError(f"it is over {MAX_BYTES // 10**6} MB; give one drive a file")
        return _as_drive(path.stem, list(_rows(text)))
    except OSError as error:
        raise DriveError(f"{path}: {error.strerror}") from None
    except (DriveError, csv.Error) as error:
        raise DriveError(f"{path}: {error}") from None


def _label(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip(" \t\xa0#").lower())


def _rows(text: str) -> Iterator[list[float]]:
    """Each row's line number, then its values in the order of COLUMNS."""
    first, delimiter = _find_header(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    records = (cells for cells in reader if reader.line_num >= first)
    header = [_label(cell) for cell in next(records)]
    for name in COLUMNS:
        if header.count(name) != 1:
            fault = "more than one column" if name in header else "no column"
            raise DriveError(f"line {first} has {fault} {name}; it needs {', '.join(COLUMNS)}")
    places = [header.index(name) for name in COLUMNS]
    rows = {}
    for cells in records:
        line, cells = reader.line_num, [cell.strip() for cell in cells]
        if not any(cells) or cells[0].startswith("#") or list(map(_label, cells)) == header:
            continue
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise DriveError(f"line {line} has {len(cells)} cell(s); the header has {len(header)}")
        rows[line] = [cells[i] for i in places]
    # "1.000" is a thousand seconds, unless every time is written to three decimal places.
    has_decimals = all(re.fullmatch(r"\d+[,.]000", time) for time, *_ in rows.values())
    for line, (time, *degrees) in rows.items():
        cells = [time if has_decimals else _ungrouped(time), *degrees]
        yield [line, *(_number(c, name, line) for c, name in zip(cells, COLUMNS, strict=True))]


def _ungrouped(seconds: str) -> str:
    grouped = re.fullmatch(r"(\d\d?)[,.'\s](\d{3})([,.]0+)?", seconds)
    return grouped[1] + grouped[2] if grouped else seconds


def _find_header(text: str) -> tuple[int, str]:
    """The first line that names two of the columns, and its delimiter."""
    for number, line in enumerate(text.split("\n", 100)[:100], start=1):
        for delimiter in ",;\t|":
            labels = {_label(cell.replace('"', "")) for cell in line.split(delimiter)}
            if len(labels & set(COLUMNS)) > 1:
                return number, delimiter
    raise DriveError(
        f"it has no header with the columns {', '.join(COLUMNS)}; it must be CSV, saved as UTF-8"
    )


def _number(cell: str, column: str, line: int) -> float:
    is_time, (low, high) = column == COLUMNS[0], RANGES[column]
    if cell.lower() in _MISSING and not is_time:
        return math.nan
    try:  # degrees never reach a thousand, so their comma is a decimal one
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not low <= value <= high or (is_time and not value.is_integer()):
        kind = "a whole number" if is_time else "degrees"
        raise DriveError(
            f"line {line}: {column} is {cell[:40]!r}; it must be {kind}, {low} to {high}"
        )
    return value


def _as_drive(name: str, rows: list[list[float]]) -> Drive:
    table = np.array(rows).reshape(-1, 1 + len(COLUMNS))
    if rows and (empty := np.isnan(table[:, 1:]).all(axis=0)).any():
        raise DriveError(f"the column {COLUMNS[empty.argmax()]} has no values")
    lines, times, degrees = table[:, 0].astype(int), table[:, 1], table[:, 2:].reshape(-1, 2, 2)
    degrees[np.isnan(degrees).any(axis=2)] = np.nan  # half a position is none
    complete = np.flatnonzero(~np.isnan(degrees).any(axis=(1, 2)))
    if len(complete) < MIN_FIXES:
        raise DriveError(f"{len(complete)} rows have a fix and the truth; {MIN_FIXES} are needed")
    gaps = np.diff(times) % DAY  # a drive may pass midnight
    if (wrong := np.flatnonzero((gaps == 0) | (gaps > MAX_GAP))).size:
        i = wrong[0]
        raise DriveError(
            f"line {lines[i + 1]}: {COLUMNS[0]} goes from {times[i]:.0f} to {times[i + 1]:.0f}; "
            f"it must rise by 1 to {MAX_GAP} from row to row"
        )
    seconds = np.append(0, gaps.cumsum()).astype(int)
    if seconds[-1] >= MAX_SECONDS:
        raise DriveError(f"it spans {seconds[-1] + 1:,} seconds; the limit is {MAX_SECONDS:,}")
    origin = degrees[complete[0], 0]
    metres = (((degrees - origin + 180) % 360 - 180) * metres_per_degree(origin[0]))[..., ::-1]
    if (wrong := np.flatnonzero(np.hypot(*(metres[:, 0] - metres[:, 1]).T) > MAX_ERROR)).size:
        raise DriveError(
            f"line {lines[wrong[0]]}: the fix is over {MAX_ERROR:,.0f} m from the truth; leave a "
            "position empty if it is unknown"
        )
    tracks = np.full((seconds[-1] + 1, 2, 2), np.nan)
    tracks[seconds] = metres
    fixes, truth = tracks[seconds[complete[0]] :].swapaxes(0, 1)
    return Drive(name, fixes, truth)
