"""The error that users see."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

_spellings: dict[str, str] = {}  # of arguments, in the interface that is in use

MOST_CHOICES = 30  # that a message lists
LIKENESS = 0.7  # from which a name is taken for a misspelling, as difflib measures it


class InputError(ValueError):
    """Bad input. The message names the place and the cure.

    Parameters
    ----------
    message : str
        What is wrong, and what to do.
    *key : str or int
        The path to the setting at fault, if there is one.

    Examples
    --------
    >>> try:
    ...     simkit.make_agent({"type": "exponential_forgetting", "forgetting": 1.2})
    ... except simkit.InputError as error:
    ...     print("forgetting" in str(error))
    True
    """

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key = key

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), *self.key)


class FileError(InputError):
    """Bad input in a data file. The message names its own place, so no setting is put before it."""


@contextmanager
def under(*parents: str | int) -> Iterator[None]:
    """Place any complaint about a setting inside these keys."""
    try:
        yield
    except InputError as error:
        if isinstance(error, FileError):
            raise
        raise InputError(str(error), *parents, *error.key) from None


def argument(name: str) -> str:
    """A function's argument or a scenario's key, for a message, as the user would write it."""
    return _spellings.get(name, f"`{name}`")


def spell_arguments(spellings: Mapping[str, str]) -> None:
    """Set how messages spell each argument, for an interface with its own names, such as the command line."""
    _spellings.clear()
    _spellings.update(spellings)


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """The closest spelling if there is one, and otherwise the choices."""
    options = {choice.casefold(): choice for choice in choices}
    if not options:
        return "none is allowed here."
    if close := difflib.get_close_matches(str(wrong).casefold(), options, n=1, cutoff=LIKENESS):
        return f"did you mean {options[close[0]]}?"
    names = list(options.values())
    if len(names) > MOST_CHOICES:
        names[MOST_CHOICES:] = ["…"]
    return f"choose from {', '.join(names)}."
