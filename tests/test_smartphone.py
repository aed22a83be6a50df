"""The smartphone study, on synthetic files."""

import json

import numpy as np
import pytest
from scipy.optimize import minimize

import smcref
from analysis.smartphone.__main__ import main
from analysis.smartphone.drives import Drive, DriveError, metres_per_degree, read_drive
from analysis.smartphone.motion import MIN_SD, ONE_REGIME, THREE_REGIMES, fit
from analysis.smartphone.study import GAIN, KALMAN, RAW, SWITCHING, evaluate
from analysis.smartphone.synthetic import write_drive
from tests.figures import assert_wrote_the_figures


@pytest.fixture
def path(tmp_path):
    write_drive(tmp_path / "$drive^$.csv", 300, seed=4)
    return tmp_path / "$drive^$.csv"


def rewrite(path, change):
    rows = [line.split(",") for line in path.read_text().splitlines()]
    path.write_text("\n".join(map(",".join, change(rows))), encoding="utf-8")


def with_cell(row, column, text):
    def change(rows):
        rows[row][column] = text
        return rows

    return change


def test_lengths_of_a_degree():
    np.testing.assert_allclose(metres_per_degree(45.0), [111_132, 78_847], atol=1)


def test_a_spreadsheet_s_file_reads_as_the_clean_one(path):
    clean = read_drive(path)
    rows = [line.split(",") for line in path.read_text().splitlines()]
    rows[0] = [f'"{name.replace("_", " ").title()}"' for name in rows[0]]
    lines = [";".join(["note", *row[::-1]]).replace(".", ",") for row in rows]
    text = "\r\n".join(["Drive 1;;", "", *lines[:50], ";;;;;", *lines[50:], ""])
    path.write_bytes(text.replace(";36010\r", ";36.010\r").encode("utf-8-sig"))
    np.testing.assert_array_equal(read_drive(path)[1:], clean[1:])


@pytest.mark.parametrize("style", ["{}", "{:.3f}", "{:_}"])
def test_skipped_seconds_and_empty_cells_are_missing_even_across_midnight(path, style):
    expected = read_drive(path).fixes.copy()
    expected[[9, 20, 21]] = np.nan

    def change(rows):
        for second, row in enumerate(rows[1:]):
            row[0] = style.format((86_379 + second) % 86_400).replace("_", ".")
        rows[10][2] = "NA"
        return rows[:21] + rows[23:]

    rewrite(path, change)
    np.testing.assert_array_equal(read_drive(path).fixes, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [row[:4] for row in rows], "line 1 has no column truth_lon"),
        (with_cell(0, 3, "phone_lat"), "more than one column phone_lat"),
        (lambda rows: rows[1:], "no header"),
        (with_cell(7, 1, "4S.0"), "line 8: phone_lat is '4S.0'"),
        (with_cell(7, 3, "-122.1"), "line 8: truth_lat is '-122.1'"),
        (with_cell(7, 0, "36006.5"), "line 8: utc_second_of_day is '36006.5'"),
        (with_cell(7, 0, "36005"), "line 8: utc_second_of_day goes from 36005 to 36005"),
        (with_cell(7, 2, "-30,0"), "line 8 has 6 cell"),
        (with_cell(7, 1, "0"), "line 8: the fix is over 5,000 m"),
        (lambda rows: rows[:1] + [[*row[:4], ""] for row in rows[1:]], "truth_lon has no values"),
        (lambda rows: rows[:100], "99 rows have a fix"),
    ],
)
def test_a_bad_file_names_its_fault(path, change, message):
    rewrite(path, change)
    with pytest.raises(DriveError, match=message):
        read_drive(path)


def test_the_baseline_is_fitted_to_its_maximum(path):
    fixes = read_drive(path).fixes

    def loss(log_sds):
        model = ONE_REGIME._replace(sds=np.exp(log_sds).reshape(1, 3)).model()
        return -smcref.exact_filter(model, fixes).log_likelihood

    best = minimize(loss, np.zeros(3), bounds=[(np.log(MIN_SD), 5)] * 3)
    assert loss(np.log(fit(ONE_REGIME, fixes, 1, 50, 0).sds)) < best.fun + 0.01


def test_fitting_recovers_a_known_model():
    truth = THREE_REGIMES._replace(sds=THREE_REGIMES.sds * [1, 2, 1])
    fitted = fit(THREE_REGIMES, smcref.simulate(truth.model(), 1500).y, 20, 25, 0)
    np.testing.assert_allclose(fitted.sds[1:, 1], truth.sds[1:, 1], rtol=0.2)


def test_scores_of_a_straight_line():
    """Fixes 2 m off a line driven at 5 m/s: only holding the last fix falls behind."""
    truth = np.arange(250)[:, None] * [3.0, 4.0]
    drive = Drive("line", truth + np.array([-1.6, 1.2]), truth)
    drive.fixes[[95, 171]] = np.nan
    scores, trace = evaluate(drive, ONE_REGIME, THREE_REGIMES, 50, 0, 1)
    behind = np.hypot(5 * np.arange(1, 11), 2)
    np.testing.assert_allclose(scores.outage_error[RAW].value, behind)
    for method in (KALMAN, SWITCHING):
        assert scores.error[method].value == pytest.approx(2, abs=0.01)
    np.testing.assert_allclose(scores.outage_error[KALMAN].value, 2, atol=0.01)
    # The switching filter lags a little, since the car may have stopped.
    np.testing.assert_allclose(scores.outage_error[SWITCHING].value, 2, atol=0.5)
    assert scores.regime_shares.argmax() == 1
    assert scores.log_likelihood[GAIN].value == pytest.approx(np.nansum(trace.gains) / 238)


@pytest.mark.parametrize("n_files", [1, 3])
def test_command(path, tmp_path, capsys, n_files):
    options = ["--particles", "40", "--iterations", "8", "--workers", "1", "--output", tmp_path]
    assert main([*map(str, [path] * n_files + options)]) == 0
    scores = json.loads((tmp_path / "smartphone.json").read_text())["scores"]
    assert len(scores) == max(n_files - 1, 1)
    assert all(each["log_likelihood"][GAIN]["value"] > 0 for each in scores.values())
    assert "Three regimes against one" in capsys.readouterr().out
    assert (tmp_path / "smartphone.png").stat().st_size > 10_000


def test_with_no_file_the_drives_are_synthetic(tmp_path):
    assert main(["--particles", "20", "--iterations", "1", "--output", str(tmp_path)]) == 0
    assert_wrote_the_figures(tmp_path, "smartphone_synthetic")


def test_command_names_a_missing_file(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "absent.csv"), "--output", str(tmp_path)])
    assert "absent.csv: No such file" in capsys.readouterr().err
