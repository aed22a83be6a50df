"""Saved models come back exactly, old files still open, and bad files are explained."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import smcref
from smcref import Gaussian, Markov, Model, saving
from smcref.parts.base import Part
from smcref.parts.custom import UserPart
from tests.zoo import ZOO, scalar_model

VERSION_1 = Path(__file__).parent / "reference" / "saved_v1"
BUILT_IN = [name for name in ZOO if not name.startswith("own_")]


def round_trip(model, folder):
    smcref.save(model, folder / "model.json")
    loaded = smcref.load(folder / "model.json")
    assert repr(loaded) == repr(model)
    assert smcref.FlatView(loaded).names == smcref.FlatView(model).names
    assert list(loaded.params) == list(model.params)
    for name, values in model.params.items():
        assert_array_equal(loaded.params[name], values, strict=True)
    return loaded


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_loaded_model_filters_identically(name, tmp_path):
    case, view = ZOO[name](), smcref.FlatView(ZOO[name]().model)
    model = view.model(view.vector + np.random.default_rng(0).normal(0, 0.02, view.vector.size))
    before, after = (
        smcref.particle_filter(each, case.y, 20, inputs=case.inputs)
        for each in (model, round_trip(model, tmp_path))
    )
    assert before.log_likelihood == after.log_likelihood
    assert_array_equal(before.mean, after.mean)


@pytest.mark.parametrize(
    "parts",
    [
        {"switching": smcref.Polya([0.0, 2.0, 0.5])},
        {"switching": smcref.Erlang(3, jump_prob=0.0)},
        {"switching": Markov([[1.0, 0.0], [0.3, 0.7]], [0.0, 1.0])},
        {"switching": Markov([[0.6, 0.4], [0.3, 0.7]]), "initial": Gaussian(0.1, cov=[0.0, 2.0])},
        {"observation": Gaussian(smcref.Linear([[1.0], [2.0]]), cov=[[1.0, 2.0], [2.0, 4.0]])},
    ],
)
def test_structural_zeros_survive(parts, tmp_path):
    round_trip(scalar_model(**parts), tmp_path)


def test_every_built_in_part_is_covered():
    exported = (getattr(smcref, name) for name in smcref.__all__)
    kinds = {k for k in exported if isinstance(k, type) and issubclass(k, Part)}
    assert {kind for kind in kinds if not issubclass(kind, UserPart)} <= set(saving._BUILDERS)


@pytest.mark.parametrize("path", sorted(VERSION_1.iterdir()), ids=lambda path: path.stem)
def test_version_1_files_keep_their_meaning(path):
    """These files are never rewritten. Each holds the zoo model of its name."""
    case, model = ZOO[path.stem](), smcref.load(path)
    runs = [smcref.particle_filter(m, case.y, 20, inputs=case.inputs) for m in (model, case.model)]
    assert runs[0].log_likelihood == pytest.approx(runs[1].log_likelihood, abs=1e-9)
    assert smcref.FlatView(model).names == smcref.FlatView(case.model).names


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(encoding, tmp_path):
    content = json.loads((VERSION_1 / "hamilton.json").read_text())
    text = json.dumps(content, indent=2, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "edited.json").write_bytes(text.encode(encoding))
    assert repr(smcref.load(tmp_path / "edited.json")) == repr(ZOO["hamilton"]().model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade"),
        ('"version": 1', '"version": "1"', "damaged: its version must be an integer from 1.*'1'"),
        ("smcref-model", "other", "not a saved model"),
        ('"parts": {', '"parts": ', "not whole JSON"),
        ('"Markov"', '"os.system"', "no part called 'os.system'"),
        ('"log_sd"', '"sd"', "'log_sd' is missing"),
        ('"-inf"', '"nan"', r"switching.logits\[0, 2\] is nan"),
        ('"offset": [', '"offset": [1.0, ', "damaged.*offset must"),
        ('"observation"', '"emission"', "damaged.*emission"),
    ],
)
def test_bad_files_are_explained(old, new, message, tmp_path):
    (tmp_path / "bad.json").write_text((VERSION_1 / "hamilton.json").read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"bad.json.*{message}"):
        smcref.load(tmp_path / "bad.json")


def test_users_code_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="dynamics: a Function holds code"):
        smcref.save(ZOO["own_scalar"]().model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    smcref.save(scalar_model(), path)

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        smcref.save(Model(observation=Gaussian(0.0, sd=2.0)), path)
    assert list(tmp_path.iterdir()) == [path]
    assert repr(smcref.load(path)) == repr(scalar_model())


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model\.json"):
        smcref.save(scalar_model(), tmp_path / "absent" / "model.json")
