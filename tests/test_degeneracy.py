import json

import numpy as np

from analysis.degeneracy.__main__ import main
from tests.figures import assert_wrote_the_figures


def test_command_reports_the_cost_of_the_uniform_proposal(tmp_path, capsys):
    small = ["--particles", "80", "--steps", "25", "--series", "40", "--workers", "1"]
    assert main([*small, "--switching", "rare", "--output", str(tmp_path)]) == 0
    assert "The uniform proposal costs diversity in the past" in capsys.readouterr().out
    assert_wrote_the_figures(tmp_path, "degeneracy")

    numbers = json.loads((tmp_path / "degeneracy.json").read_text())
    sampled, law = numbers["equal_weights"], numbers["laws"]["rare"]
    gaps = np.abs(np.subtract(sampled["value"], numbers["theory"]["80"]))
    assert (gaps <= 4 * np.array(sampled["error"])).all()
    for size, summary in law["by_option"]["n_particles"].items():
        assert summary["ancestors"]["value"][0] == int(size)
    # One proposal in eight is the true regime, and the others seldom survive resampling.
    one_back = law["by_option"]["proposal"]["uniform"]["ancestors"]
    assert abs(one_back["value"][1] - 80 / 8) < 4 * one_back["error"][1]
    regimes = law["uniform_over_bootstrap"]["regimes"]
    assert regimes["value"][0] - 4 * regimes["error"][0] > 1
