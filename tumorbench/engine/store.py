"""The store: finished steps, entries cached by case, and remembered file hashes."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from tumorbench.engine.files import read_json, remove_scratch, write_json
from tumorbench.engine.parallel import map_threads
from tumorbench.engine.step import Step, digest


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, step: Step) -> Path:
        return self.named(step.name)

    def named(self, name: str) -> Path:
        return self.root / "steps" / name

    def has(self, step: Step) -> bool:
        return self.folder(step).is_dir()

    def entry(self, kind: str, identity: Any) -> Path:
        """Where the result that `identity` determines is cached, whether or not it is there yet."""
        return self.root / kind / digest(identity)

    def build(self, folder: Path, fill: Callable[[Path], object]) -> Path:
        """Make `folder` unless it exists. Work in progress outlives a failure, so `fill` can resume."""
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.is_dir():
                    work = unfinished(folder)
                    work.mkdir(exist_ok=True)
                    remove_scratch(work)
                    fill(work)
                    work.rename(folder)
        return folder

    def content_hashes(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Hash each file's bytes, except where its path, size and times are as last seen."""
        memory = self.root / "hashes.json"
        known = read_json(memory) if memory.exists() else {}
        stamps = {path: _stamp(path) for path in paths}
        new = [path for path, stamp in stamps.items() if stamp not in known]
        if new:
            known.update(zip((stamps[path] for path in new), map_threads(hash_file, new), strict=True))
            write_json(memory, known)
        return {path: known[stamp] for path, stamp in stamps.items()}


def unfinished(folder: Path) -> Path:
    return folder.with_suffix(".work")


def _stamp(path: Path) -> str:
    status = path.stat()
    # The change time catches an edit that keeps the size and restores the modification time.
    return digest(str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
