"""The errors that every package raises for a cause that the user can remove."""

from collections.abc import Container, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a setting or a file. The message names the cause and the remedy."""


class TooLittleDataError(InputError):
    """A method has more unknowns than it was given samples."""

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
        self.needed = needed


class StackingError(Exception):
    """Runs cannot share a stack. None has failed: each can go on alone from its last checkpoint.

    The message completes "because ...".
    """


def unknown(kind: str, name: str, choices: Iterable[str], otherwise: str = "") -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    choices = list(choices)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    tail = f"; or {otherwise}" if otherwise else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}{tail}.")


def refuse_unused(asked: Iterable[str], used: Container[str], by: str) -> None:
    """Refuse the settings that were asked for and that nothing uses."""
    if unused := [f"`{name}`" for name in asked if name not in used]:
        raise InputError(f"{', '.join(unused)} would have no effect on {by}. Leave it out, or choose what uses it.")
