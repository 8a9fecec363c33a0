"""`prepare` on BraTS cases whose sequences were moved and thinned: python benchmarks/prepare.py FOLDER_OF_CASES"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tumorbench
from tumorbench.intake.record import Record

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from raw_scans import misalignment, spoil_case

for seed, source in enumerate(sorted(path.parent for path in Path(sys.argv[1]).rglob("*_t1ce.nii*"))):
    for still in (("t1ce",), ()):
        with tempfile.TemporaryDirectory() as name:
            moves, points = spoil_case(source, Path(name, "raw"), np.random.default_rng(100 + seed), still)
            began, used = time.perf_counter(), time.process_time()
            [case] = tumorbench.prepare(Path(name, "raw"), Path(name, "out"))
            seconds = f"{time.perf_counter() - began:.0f} s, {time.process_time() - used:.0f} s of CPU"
            errors = misalignment(Record.find(case), moves, points)
        shown = ", ".join(f"{name} {each.mean():.2f} (worst {each.max():.2f})" for name, each in errors.items())
        print(f"{source.name}, T1ce {'as it was' if still else 'moved too'}: {shown} mm; {seconds}", flush=True)
