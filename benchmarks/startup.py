"""Time a new process to its first result, with and without Numba's cache, and time Ctrl-C."""

import os
import signal
import subprocess
import sys
import tempfile
import time

FIRST_RESULT = """
import smcref
model = smcref.models.eight_regimes()
y = smcref.simulate(model, 51).y
smcref.particle_filter(model, y)
"""
LONG_RUN = f"""{FIRST_RESULT}
y = smcref.simulate(model, 10_000).y
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
print(flush=True)
smcref.particle_filter(model, y, 1_000_000)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for label in ("no cache", "warm cache"):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", FIRST_RESULT], env=environment, check=True)
            print(f"First result, {label}: {time.perf_counter() - start:.1f} s")

        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-c", LONG_RUN], env=environment, **pipes) as run:
            run.stdout.readline()
            time.sleep(1.0)
            start = time.perf_counter()
            run.send_signal(signal.SIGINT)
        print(f"From Ctrl-C to exit, with N = 1,000,000: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
