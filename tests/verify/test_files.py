"""export and check, with a filter in JavaScript, and with files of version 1."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import smcref
from smcref import verify
from smcref.verify.__main__ import main

HERE = Path(__file__).parent
# Written by version 0.1.0. Every later release must open them, so never write them again.
CASES, RESULTS = HERE / "version_1_cases.json", HERE / "version_1_results.json"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


def strict(path):
    return json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "cases.json"
    assert main(["export", str(path), "--families", "linear_gaussian", "--features", "all"]) == 0
    return path


def through_node(cases, results, *fault):
    subprocess.run(["node", HERE / "filter.js", cases, results, *fault], check=True)
    return main(["check", str(cases), str(results)])


def test_the_export_is_strict_json(exported):
    cases = {case["name"]: case for case in strict(exported)["cases"]}
    assert cases["linear_gaussian/missing"]["y"][0] == [None, None]
    assert cases["linear_gaussian/zero_likelihood"]["expected"]["log_likelihood"] == "-Infinity"


@needs_node
def test_a_javascript_filter_passes(exported, tmp_path, capsys):
    assert through_node(exported, tmp_path / "results.json") == 0
    assert "PASS: 25 pass" in capsys.readouterr().out


@needs_node
def test_a_faulty_javascript_filter_fails(exported, tmp_path, capsys):
    document, cases = strict(exported), tmp_path / "cases.json"
    document["cases"] = [case for case in document["cases"] if case["name"].endswith("basic")]
    cases.write_text(json.dumps(document))
    assert through_node(cases, tmp_path / "results.json", "transposed") == 1
    out = capsys.readouterr().out
    assert "dynamics_matrix is transposed" in out
    assert "step 1, stage state" in out


def test_version_1_files_open(capsys):
    assert main(["check", str(CASES), str(RESULTS)]) == 0
    out = capsys.readouterr().out
    assert "PASS: 7 pass" in out
    assert "one_step/gradient: gradient within" in out


def check_edited(tmp_path, source, edit):
    document, paths = strict(source), {CASES: CASES, RESULTS: RESULTS}
    edit(document)
    paths[source] = tmp_path / source.name
    paths[source].write_text(json.dumps(document))
    return main(["check", *map(str, paths.values())])


def written(folder, case, runs, replays):
    cases, results = folder / "cases.json", folder / "results.json"
    cases.write_text(json.dumps(strict(CASES) | {"cases": [case]}))
    results.write_text(json.dumps(strict(RESULTS) | {"runs": runs, "replays": replays}))
    return str(cases), str(results)


def setting(*path):
    def edit(document):
        for key in path[:-2]:
            document = document[key]
        document[path[-2]] = path[-1]

    return edit


@pytest.mark.parametrize(
    ("source", "edit", "words"),
    [
        (RESULTS, setting("version", 2), "version is above 1"),
        (RESULTS, setting("format", "smcref-verify-cases"), "format is 'smcref-verify-cases'"),
        (RESULTS, lambda d: d.pop("format"), "the top level has no field 'format'"),
        (RESULTS, setting("replay", []), "the top level has an unknown field 'replay'"),
        (RESULTS, lambda d: d.update(runs=[], replays=[]), 'has no "runs" and no "replays"'),
        (RESULTS, setting("runs", {}), "runs must be a list"),
        (RESULTS, setting("runs", 3, "case", "other"), "runs[3].case is 'other'"),
        (RESULTS, setting("runs", 3, "seed", 7), "runs[3] has n_particles 1920 and seed 7"),
        (RESULTS, setting("runs", 3, "seed", "7"), "runs[3].seed must be an integer"),
        (RESULTS, setting("runs", 3, "log_likelihood", True), "runs[3].log_likelihood must be a"),
        (RESULTS, setting("runs", 3, "mean", [1.0, 2.0]), "runs[3].mean must have shape (1, 2)"),
        (RESULTS, setting("runs", 3, "mean", [[1.0, "a"]]), "runs[3].mean[0][1] must be a number"),
        (RESULTS, setting("runs", 3, "mean", [[1.0], []]), "runs[3].mean must be a rectangular"),
        (RESULTS, setting("runs", 3, "means", []), "runs[3] has an unknown field 'means'"),
        (RESULTS, setting("runs", 3, "gradient", "A", 1), "runs[3].gradient has an unknown field"),
        (RESULTS, lambda d: d["runs"].insert(0, d["runs"][0]), "runs[1] has the same case"),
        (RESULTS, lambda d: d["replays"][0].pop("states"), "replays[0] has no field 'states'"),
        (CASES, setting("cases", 0, "y", [1.0]), "cases[0].y must have shape (T, dy)"),
        (CASES, setting("cases", 0, "params", {}), "cases[0].params do not describe"),
        (CASES, setting("cases", 0, "expected", "mean", [[None, 0]]), "mean must be finite"),
        (CASES, setting("cases", 0, "batches", 1, "seeds", [1]), "batches[1].seeds must hold"),
        (CASES, setting("cases", 0, "batches", []), "cases[0].batches are not as they were"),
    ],
)
def test_a_malformed_file_gets_its_field_named(source, edit, words, tmp_path, capsys):
    assert check_edited(tmp_path, source, edit) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (lambda d: d["runs"].pop(3), 3, "has no such run"),
        (setting("runs", 3, "log_likelihood", None), 1, "log_likelihood is NaN"),
        (lambda d: d.pop("runs"), 0, "Only replays were checked"),
    ],
)
def test_exit_codes(edit, code, words, tmp_path, capsys):
    assert check_edited(tmp_path, RESULTS, edit) == code
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--ess-threshold", "500"], "error: --ess-threshold must be a number"),
        (["--effort", "0"], "error: --effort must be an integer"),
    ],
)
def test_a_bad_option_is_named_as_its_flag(options, words, tmp_path, capsys):
    assert main(["export", str(tmp_path / "cases.json"), "--families", "all", *options]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shift", "words"), [(-0.01, "export with a higher --effort"), (9, "pass --biased to check")]
)
def test_advice_names_flags(shift, words, tmp_path, capsys):
    (case,) = (case for case in strict(CASES)["cases"] if case["kind"] == "average")
    case["batches"] = [{"n_particles": 2, "seeds": list(range(200))}] * 2
    exact, run = case["expected"]["log_likelihood"], {"case": case["name"], "n_particles": 2}
    runs = [run | {"seed": i, "log_likelihood": exact + shift + i % 2 / 20} for i in range(200)]
    main(["check", *written(tmp_path, case, runs, [])])
    out = capsys.readouterr().out
    assert words in out
    assert "export with --features missing partly_missing singular zero_likelihood" in out


@pytest.mark.parametrize("replay_agrees", [True, False])
def test_a_cause_defers_to_the_replay(replay_agrees, exported, tmp_path):
    """Normals that are too wide look like a wrong transition, which the replay has cleared."""
    case, entry = verify.load_cases("linear_gaussian")[1], strict(exported)["cases"][1]
    trace = entry["replay"]["expected"] | {"case": case.name}
    trace["log_weights"][2][0] += 0 if replay_agrees else 1
    wide = case.params | {"dynamics_cov": 2 * case.params["dynamics_cov"]}
    wrong = smcref.exact_filter(verify.FAMILIES[case.family](wide), case.y)
    output = {"log_likelihood": wrong.log_likelihood, "mean": wrong.mean.tolist()}
    runs = [
        {"case": case.name, "n_particles": batch["n_particles"], "seed": seed} | output
        for batch in entry["batches"]
        for seed in batch["seeds"]
    ]
    cause = verify.check_files(*written(tmp_path, entry, runs, [trace]))[case.name].cause
    assert ("own random numbers" if replay_agrees else "step 2, stage weight") in cause
    assert "the transition" not in cause


def test_export_shows_progress_on_a_terminal(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    verify.export(tmp_path / "cases.json", "linear_gaussian")
    assert "exporting" in capsys.readouterr().err


def test_files_that_are_not_json(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["check", str(CASES), str(path)]) == 2
    path.write_text('{"format": "smcref-verify-results",\n "runs": [{"log_likelihood": -nan}]}')
    assert main(["check", str(CASES), str(path)]) == 2
    assert "line 2 column 30" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    path = tmp_path / "results.json"
    path.write_text(RESULTS.read_text("utf-8"), encoding, newline="\r\n")
    assert main(["check", str(CASES), str(path)]) == 0
