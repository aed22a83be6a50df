import argparse
import json
import re
from dataclasses import dataclass

import numpy as np
import pytest

from analysis import common
from tests.figures import FIGURES


def test_json_is_strictly_valid(tmp_path):
    @dataclass
    class Record:
        values: object

    results = {
        "array": np.array([[1.5, np.nan], [np.inf, -np.inf]]),
        "records": {np.int64(3): Record(common.Estimate(np.float32(2), np.nan))},
        "flag": np.True_,
    }
    common.write_json(argparse.Namespace(output=tmp_path, seed=4, workers=1), "study", results)
    assert json.loads((tmp_path / "study.json").read_text(), parse_constant=pytest.fail) == {
        "options": {"seed": 4},
        "array": [[1.5, None], [None, None]],
        "records": {"3": {"values": {"value": 2.0, "error": None}}},
        "flag": True,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seed", "-1"], "--seed: must be an integer from 0"),
        (["--workers", "two"], "--workers: must be an integer from 1 to 4096, got 'two'"),
        (["--share", "nan"], "--share: must be a number from 0 to 1, got 'nan'"),
        (["--output", __file__], "--output: must be a folder that can be written"),
    ],
)
def test_bad_options_are_explained(arguments, message, capsys):
    parser = common.study_parser("study", None)
    parser.add_argument("--share", type=common.bounded(float, 0, 1))
    with pytest.raises(SystemExit, match="2"):
        common.parse_options(parser, arguments)
    assert message in capsys.readouterr().err


def test_make_figures_runs_the_study_behind_every_file():
    makefile = (FIGURES.parent / "Makefile").read_text()
    listed, recipe = re.search(r"STUDIES := (.*?)\n.*\nfigures:(.*?)\n\n", makefile, re.S).groups()
    studies = (*listed.split(), *re.findall(r"analysis\.(\w+)", recipe))
    assert [
        path.name for path in FIGURES.glob("[!.]*.*") if not path.name.startswith(studies)
    ] == []


def test_error_of_a_ratio_is_its_spread_over_repeats():
    generator, repeats = np.random.default_rng(0), 2000
    bottom = generator.gamma(3.0, size=(400, repeats))
    ratio = common.ratio_of(0.3 * bottom + generator.gamma(2.0, size=bottom.shape), bottom)
    assert ratio.error.mean() == pytest.approx(ratio.value.std(), rel=4 / np.sqrt(2 * repeats))


def test_table_is_aligned_and_rounded_to_the_error(capsys):
    rows = [["a", common.Estimate(3.14159, 0.0123)], ["longer", 2 / 3]]
    common.print_table("Title", ["name", "value"], rows)
    assert capsys.readouterr().out.splitlines()[2:] == [
        "  name             value",
        "  ------  --------------",
        "  a       3.142 +- 0.012",
        "  longer          0.6667",
    ]
