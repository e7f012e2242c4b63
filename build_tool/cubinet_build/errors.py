"""What the commands report without a traceback."""

import difflib
from collections.abc import Iterable, Sequence

from cubinet import Error
from cubinet._format.spellings import format_value

_MOST_CHOICES_SHOWN = 40
_MOST_ITEMS_SHOWN = 50
_MOST_NAMES_A_LINE = 5
_LONGEST_NAME = 80


class BuildError(Error):
    """A build or a check failed: exit status 1."""


class UsageError(Error):
    """The command line asks for something impossible: exit status 2."""


def describe(error: BaseException) -> str:
    """A library's error in one line. Some have no text."""
    return " ".join(str(error).split()) or type(error).__name__


def itemized(heading: str, items: Iterable[str], *advice: str) -> str:
    """A message with one indented line an item. A very long list is cut short."""
    lines = list(items)
    if (more := len(lines) - _MOST_ITEMS_SHOWN) > 0:
        lines[_MOST_ITEMS_SHOWN:] = [f"and {more} more"]
    return "\n".join([heading, *(f"  {line}" for line in lines), *advice])


def clipped(name: object) -> str:
    """A name from a file, which may be of any length and have any character, for one line."""
    text = format_value(name)
    shown = "".join(c if c.isprintable() else "?" for c in text[:_LONGEST_NAME])
    return shown + "..." * (len(text) > _LONGEST_NAME)


def abridged(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _MOST_NAMES_A_LINE
    return separator.join(names[:_MOST_NAMES_A_LINE]) + f", and {more:,} more" * (more > 0)


def not_among(given: object, what: str, allowed: Iterable[object]) -> str:
    """Says that `given` is not `what`, what was probably meant, and what is allowed."""
    spelling = format_value(given)[:80]
    choices = [format_value(choice) for choice in allowed]
    close = [] if spelling.isdigit() else difflib.get_close_matches(spelling.lower(), choices, 1)
    guess = f" (did you mean {close[0]}?)" if close else ""
    if len(choices) > _MOST_CHOICES_SHOWN:
        choices[_MOST_CHOICES_SHOWN:] = ["..."]
    return f"{spelling!r} is not {what}{guess}; allowed: {', '.join(choices) or 'none'}"
