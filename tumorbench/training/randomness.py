"""Random numbers addressed by what they are for, so that no draw depends on any other."""

import zlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Streams:
    """The randomness of one sample."""

    seed: int
    fold: int
    step: int
    slot: int

    def of(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.fold, self.step, self.slot, zlib.crc32(purpose.encode())])
