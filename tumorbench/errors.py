"""The one way to fail on a user's mistake."""

from collections.abc import Sequence


class InputError(Exception):
    """Something that the user can fix. The message names the file, the cause and the remedy."""


def refuse(problems: Sequence[str]) -> None:
    """Raise all problems at once, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError("\n".join([f"{len(problems)} problems:", *(f"- {text}" for text in problems)]))
