"""The strongest path from any seed to each voxel."""

import numba
import numpy as np

LEVELS = 2**14


def strongest_paths(links: np.ndarray, seeds: np.ndarray, product: bool) -> np.ndarray:
    """A path is as strong as the product of its links, or else as its weakest link. A seed has strength 1.

    `links[axis, z, y, x]`, from 0 to 1, joins a voxel to the next along that axis, and is 0 where there is none.
    """
    strength = seeds.astype(np.float32, order="C")
    _, height, width = seeds.shape
    _spread(np.ascontiguousarray(links, np.float32).reshape(3, -1), strength.reshape(-1), height, width, product)
    return strength


@numba.njit(cache=True, nogil=True)
def _spread(links: np.ndarray, strength: np.ndarray, height: int, width: int, product: bool) -> None:
    # Dijkstra's order, kept only roughly by one queue for each level of strength. A voxel that gains after its turn
    # gets another, so the result is exact. Each queue is a ring through `after` and `before`, headed by size + level.
    size = len(strength)
    after = np.arange(size + LEVELS + 1, dtype=np.int32)
    before = after.copy()

    def leave(voxel: int) -> None:
        after[before[voxel]], before[after[voxel]] = after[voxel], before[voxel]

    def offer(voxel: int, value: float) -> None:
        strength[voxel] = value
        leave(voxel)
        head = size + int(value * LEVELS)
        last = before[head]
        after[last], before[voxel], after[voxel], before[head] = voxel, last, head, voxel

    for seed in range(size):
        if strength[seed] > 0:
            offer(seed, strength[seed])
    steps = (height * width, width, 1)
    for head in range(size + LEVELS, size - 1, -1):
        while after[head] != head:
            voxel = after[head]
            leave(voxel)
            after[voxel] = before[voxel] = voxel
            own = strength[voxel]
            for axis in range(3):
                for other in (voxel - steps[axis], voxel + steps[axis]):
                    if 0 <= other < size and strength[other] < own:
                        link = links[axis, min(voxel, other)]
                        value = own * link if product else min(own, link)
                        if value > strength[other]:
                            offer(other, value)
