"""What only a separate process shows: the cache, a read-only install, Ctrl-C and another CPU."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import smcref
from smcref.resources import one_blas_thread

PACKAGE = Path(smcref.__file__).parent

KERNEL = """
from smcref.kernels.compiling import kernel
from smcref.kernels.middle import middle

@kernel
def answer():
    return middle()
"""
MIDDLE = """
from smcref.kernels.compiling import helper
from smcref.kernels.leaf import leaf

@helper
def middle():
    return leaf()
"""
LEAF = """
from smcref.kernels.compiling import inline

@inline
def leaf():
    return {}
"""
LONG_RUN = """
import sys, threading, time
import numpy as np
import smcref
from smcref.resources import one_blas_thread

def announce():
    while threading.active_count() < 3:  # until a worker has started
        time.sleep(0.01)
    print("running", flush=True)

model = smcref.models.eight_regimes()
online = smcref.Filter(model, 200_000)
smcref.particle_filter(model, [0.0], 10)
threading.Thread(target=announce, daemon=True).start()
try:
    online.update(np.zeros((int(sys.argv[1]), 200_000, 1)))  # minutes of work for each series
except KeyboardInterrupt:
    print("interrupted at", online.n_steps)
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package, with a small kernel that reaches a helper two modules away."""
    shutil.copytree(PACKAGE, tmp_path / "smcref", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in {"small": KERNEL, "middle": MIDDLE, "leaf": LEAF.format(1)}.items():
        (tmp_path / "smcref" / "kernels" / f"{name}.py").write_text(source)
    return tmp_path


def answer_and_cache_hits(folder, **variables):
    code = "from smcref.kernels.small import answer; print(answer(), len(answer.stats.cache_hits))"
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(command, cwd=folder, env=env | variables, text=True).split()


def test_the_cache_is_used_until_a_helper_is_edited(install):
    assert answer_and_cache_hits(install) == ["1", "0"]
    assert answer_and_cache_hits(install) == ["1", "1"]
    (install / "smcref" / "kernels" / "leaf.py").write_text(LEAF.format(2))
    assert answer_and_cache_hits(install) == ["2", "0"]


def test_an_install_with_no_writable_cache_folder(install):
    # A file in place of each folder stops root too, which permissions would not.
    for package in install.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    nowhere = str(install / "smcref" / "__pycache__")
    assert answer_and_cache_hits(install, HOME=nowhere, XDG_CACHE_HOME=nowhere) == ["1", "0"]
    assert not list(install.rglob("*.nbi"))


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("n_series", [1, 5])
def test_ctrl_c_stops_a_long_run(n_series):
    # A process started in the background inherits an ignored SIGINT.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", prelude + LONG_RUN, str(n_series)]
    with subprocess.Popen(command, cwd=PACKAGE.parent, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            # The process cannot exit until its workers have stopped too.
            assert child.communicate(timeout=30)[0] == "interrupted at 0\n"
        finally:
            child.kill()


def test_a_helper_can_be_compiled_again_after_a_kernel_has_changed_its_own_copy():
    code = """
import numpy as np, smcref
from tests.test_random import draws
smcref.particle_filter(smcref.models.eight_regimes(), [0.1, 0.2])
print(round(draws(np.uint64(1), 0, 100_000)[1].std(), 1))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent).strip() == b"1.0"
    )


def test_a_processor_without_vector_extensions_gives_the_same_run():
    code = """
import smcref
switching = smcref.GatedSwitching(8)
run = smcref.particle_filter(smcref.models.eight_regimes(switching), [0.1, 2.2, -1.4], 203)
print(run.log_likelihood, *run.mean[-1], *run.regime_probs[-1])
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", code]
    here, plain = (
        subprocess.check_output(command, cwd=PACKAGE.parent, env=os.environ | variables).split()
        for variables in ({}, generic)
    )
    assert len(here) == 10
    assert list(map(float, plain)) == pytest.approx(list(map(float, here)), rel=1e-10)


def test_overlapping_fits_hold_blas_to_one_thread_and_then_restore_it():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = counts()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
