"""When early stopping would have ended a run."""

from collections.abc import Sequence

PATIENCE = 50


def convergence(losses: Sequence[float], patience: int = PATIENCE) -> tuple[int, int | None]:
    """The best epoch before stopping, and the epoch of stopping (None if the run ended first), from 1."""
    best = 0
    for epoch, loss in enumerate(losses):
        if loss < losses[best]:
            best = epoch
        elif epoch - best >= patience:
            return best + 1, epoch + 1
    return best + 1, None
