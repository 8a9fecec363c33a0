"""Run as a script: a study unbroken, then killed at random moments. It forks, so that torch is imported only once."""

import os
import random
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import tumorbench
import tumorbench.methods.network_runtime
import tumorbench.studies.results
from tumorbench.training import loop

KILLS = 20


def attempt(out, seconds=float("inf")):
    """Whether the run ended by itself."""
    if not (child := os.fork()):
        try:
            tumorbench.run(study, data, out=out)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.01)
    assert os.waitstatus_to_exitcode(ended[1]) in (0, -signal.SIGKILL)
    return ended[1] == 0


if __name__ == "__main__":
    study, data, folder = map(Path, sys.argv[1:])
    loop.CHECKPOINT_SECONDS = (0.05, 0.05)
    began = time.monotonic()
    attempt(folder / "unbroken")
    longest, moments, kills = (time.monotonic() - began) / 3, random.Random(0), 0
    while kills < KILLS:
        shutil.rmtree(folder / "broken", ignore_errors=True)
        while not attempt(folder / "broken", moments.uniform(0, longest) if kills < KILLS else float("inf")):
            kills += 1
        for name in ("scores.csv", "stored/curves.csv"):
            assert (folder / "broken" / name).read_bytes() == (folder / "unbroken" / name).read_bytes()
    print(kills)
