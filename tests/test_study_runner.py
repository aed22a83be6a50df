"""A study gives the same results on any executor as in turn."""

import argparse
import itertools
import json
import multiprocessing
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial

import pytest

from analysis import error_coverage, proposals
from analysis.degeneracy import __main__ as degeneracy
from analysis.gradient_variance import __main__ as gradient_variance
from analysis.regime_learning import __main__ as regime_learning
from analysis.runner import Runner, open_runner
from analysis.smartphone import __main__ as smartphone
from analysis.variance_gap import __main__ as variance_gap

TINY = {
    variance_gap: "--switching polya --samples 1000 --series 10",
    degeneracy: "--switching rare --particles 8 --steps 21 --series 10",
    error_coverage: "--series 10",
    gradient_variance: "--particles 80 --steps 128 --runs 10",
    proposals: "--series 2 --runs 1",
    smartphone: "--particles 20 --iterations 1",
    regime_learning: "--laws polya --methods DBPF --training 20 --test 2 --epochs 1 --particles 8",
}


@pytest.fixture
def files_of(tmp_path, monkeypatch):
    """Run a tiny study in a folder of its own, without drawing, and read what it wrote."""
    cases = {"a": error_coverage.build_cases()["linear-Gaussian"]._replace(n_steps=2)}
    models = dict([proposals.other_models().popitem()])
    smaller = {
        "variance_gap.study": {"NOISES": (), "Y": [0.0], "CASES": [(1.0, 2, [0.5])]},
        "variance_gap.whole_filter": {"SIZES": (200, 2000), "N_STEPS": 3},
        "error_coverage": {"build_cases": lambda: cases},
        "gradient_variance.study": {"BENCHMARK_STEPS": 2, "_N_TREES": 3},
        "proposals": {"N_STEPS": 6, "other_models": lambda: models},
    }
    for module, values in smaller.items():
        for name, value in values.items():
            monkeypatch.setattr(f"analysis.{module}.{name}", value)
    for study, name in itertools.product(TINY, ("draw", "draw_figures")):
        monkeypatch.setattr(study, name, lambda *_: None, raising=False)
    folders = (tmp_path / str(i) for i in itertools.count())

    def run(study, executor=None):
        (folder := next(folders)).mkdir()
        with chdir(folder):
            assert study.main(TINY[study].split(), executor) == 0
        paths = [*folder.glob("figures/**/*.json"), *folder.glob("runs/*/*.model.json")]
        assert paths
        return {path.name: json.loads(path.read_bytes(), object_hook=untimed) for path in paths}

    return run


def untimed(record):
    return {name: value for name, value in record.items() if name != "seconds"}


class Elsewhere(ThreadPoolExecutor):
    """Passes tasks and results through pickle, but shares the test's clock."""

    def submit(self, task):
        sent = pickle.dumps(task)
        return super().submit(lambda: pickle.loads(pickle.dumps(pickle.loads(sent)())))


@pytest.mark.parametrize(
    "study", [gradient_variance, proposals, variance_gap, degeneracy, smartphone]
)
def test_with_a_steady_clock(study, files_of, monkeypatch):
    """The first two choose numbers of particles by timing."""
    monkeypatch.setattr(time, "process_time", itertools.count().__next__)
    with Elsewhere(1) as executor:
        assert files_of(study, executor) == files_of(study)


def test_process_pool_and_dask(files_of):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with (
        open_runner(argparse.Namespace(processes=2, workers=None), None) as runner,
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert runner.workers == 1
        for study in error_coverage, regime_learning:
            serial = files_of(study)
            assert files_of(study, runner.executor) == serial
            assert files_of(study, client.get_executor()) == serial


def test_results_are_kept_as_they_arrive_and_returned_in_order():
    kept = threading.Event()
    tasks = {"waits for the next": partial(kept.wait, 60), "quick": int}
    with ThreadPoolExecutor(2) as pool:
        results = Runner(pool).run("", tasks, lambda key, result: kept.set())
    assert list(results.items()) == [("waits for the next", True), ("quick", 0)]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_interruption_ends_the_pool_in_mid_task():
    def interrupt(key, result):
        workers.extend(set(multiprocessing.active_children()) - others)
        raise KeyboardInterrupt

    workers, others = [], set(multiprocessing.active_children())
    tasks = {i: partial(time.sleep, 20 * i) for i in range(5)}
    options = argparse.Namespace(processes=1, workers=None)
    with pytest.raises(KeyboardInterrupt), open_runner(options, None) as runner:
        runner.run("", tasks, interrupt)
    (worker,) = workers
    assert multiprocessing.connection.wait([worker.sentinel], timeout=10)


def test_bad_executors_are_explained(tmp_path):
    with pytest.raises(TypeError, match="get_executor"):
        error_coverage.main(["--output", str(tmp_path)], 4)
    with pytest.raises(ValueError, match="not both"), ThreadPoolExecutor(1) as pool:
        error_coverage.main(["--output", str(tmp_path), "--processes", "2"], pool)
