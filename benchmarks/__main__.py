"""`make bench`: each stage beside its peer, on the same input in one run. Each side gets a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import inputs, sides

# Row: the unit of its times, our side, and its peers.
ROWS = {
    "preprocess": ("case", "our_preprocessing", ["nnunet_preprocessing"]),
    "tissues": ("brain", "our_tissues", ["ants_tissues"]),
    "augment-4": ("patch", "our_augmentation 4", ["nnunet_augmentation 4"]),
    "augment-7": ("patch", "our_augmentation 7", ["nnunet_augmentation 7"]),
    "train": ("step", "our_training", ["nnunet_training"]),
    "predict": ("tile", "our_prediction", ["nnunet_prediction"]),
    "score": ("case", "our_scoring", ["monai_scoring", "deepmind_scoring"]),
}


def measure(side: str, work: Path) -> tuple[float, float]:
    """The side's seconds, and the peak memory of all its processes in GB."""
    folders = {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
    with (work / "log").open("w+") as log:
        command = [sys.executable, "-m", sides.__name__, str(work), *side.split()]
        process = psutil.Popen(command, env=os.environ | folders, stdout=log, stderr=subprocess.STDOUT)
        peak = 0
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{side} failed:\n{(work / 'log').read_text()[-3000:]}")
    return json.loads((work / "seconds.json").read_text()), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(ROWS)}; all by default")
    parser.add_argument("--data", type=Path, help="BraTS cases at 1 mm; phantoms by default")
    parser.add_argument("--cases", type=int, default=32)
    arguments = parser.parse_args()
    wanted = set(arguments.rows or ROWS)
    if unknown := wanted - set(ROWS):
        parser.error(f"no row {', '.join(unknown)}")
    if wanted & {"augment-4", "augment-7", "train", "predict"}:  # these read what preprocessing wrote
        wanted.add("preprocess")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        inputs.prepare(work, arguments.data, arguments.cases if "preprocess" in wanted else 1)
        print("| Stage | Ours | Peer | Peer's time | Ratio |\n|---|---|---|---|---|")
        for row, (unit, ours, peers) in ROWS.items():
            if row in wanted:
                seconds, memory = measure(ours, work)
                for peer in peers:
                    their_seconds, their_memory = measure(peer, work)
                    cells = [row, f"{seconds:.3g} s/{unit}, {memory:.1f} GB", peer.split("_")[0]]
                    cells += [f"{their_seconds:.3g} s/{unit}, {their_memory:.1f} GB", f"{their_seconds / seconds:.1f}x"]
                    print(f"| {' | '.join(cells)} |", flush=True)


main()
