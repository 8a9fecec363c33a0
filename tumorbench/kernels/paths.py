"""The strongest path from any seed to each voxel."""

import numba
import numpy as np

LEVELS = 2**14
STRENGTH, AFTER, BEFORE = 3, 4, 5  # a voxel's record starts with its three links


def strongest_paths(links: np.ndarray, seeds: np.ndarray, product: bool) -> np.ndarray:
    """A path is as strong as the product of its links, or else as its weakest link. A seed has strength 1.

    `links[axis, z, y, x]`, from 0 to 1, joins a voxel to the next along that axis, and is 0 where there is none.
    """
    _, height, width = seeds.shape
    flat = np.ascontiguousarray(links, np.float32).reshape(3, -1)
    return _spread(flat, seeds.ravel(), height, width, product).reshape(seeds.shape)


@numba.njit(cache=True, nogil=True)
def _spread(links: np.ndarray, seeds: np.ndarray, height: int, width: int, product: bool) -> np.ndarray:
    # Dijkstra's order, kept only roughly by one queue for each level of strength. A voxel that gains after its turn
    # gets another, so the result is exact. Each queue is a ring, headed by record size + level. The time goes to
    # cache misses, so all that is known of a voxel lies together.
    size = len(seeds)
    values = np.empty((size + LEVELS + 1, 6), np.float32)
    ring = values.view(np.int32)
    for record in range(len(ring)):
        ring[record, AFTER] = ring[record, BEFORE] = record
    for record in range(size):
        for axis in range(3):
            values[record, axis] = links[axis, record]
        values[record, STRENGTH] = 0

    def leave(voxel: int) -> None:
        after, before = ring[voxel, AFTER], ring[voxel, BEFORE]
        ring[before, AFTER], ring[after, BEFORE] = after, before

    def offer(voxel: int, value: float) -> None:
        values[voxel, STRENGTH] = value
        leave(voxel)
        head = size + int(value * LEVELS)
        last = ring[head, BEFORE]
        ring[last, AFTER] = ring[head, BEFORE] = voxel
        ring[voxel, BEFORE], ring[voxel, AFTER] = last, head

    for seed in range(size):
        if seeds[seed]:
            offer(seed, 1.0)
    steps = (height * width, width, 1)
    for head in range(size + LEVELS, size - 1, -1):
        while ring[head, AFTER] != head:
            voxel = ring[head, AFTER]
            leave(voxel)
            ring[voxel, AFTER] = ring[voxel, BEFORE] = voxel
            own = values[voxel, STRENGTH]
            for axis in range(3):
                for other in (voxel - steps[axis], voxel + steps[axis]):
                    if 0 <= other < size:
                        link = values[min(voxel, other), axis]
                        value = own * link if product else min(own, link)
                        if value > values[other, STRENGTH]:
                            offer(other, value)
    return values[:size, STRENGTH].copy()
