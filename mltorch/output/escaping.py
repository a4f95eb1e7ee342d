"""Users' text stays text, in a spreadsheet and on a terminal; and names and counts in sentences."""

import re

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
# C0 and C1 control characters other than tab and newline, and the bidirectional overrides and isolates.
_TERMINAL_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def printable(name: str) -> str:
    """A user's name on one line, without control characters."""
    return "".join(sign if sign.isprintable() else " " for sign in name)


def escape_control_characters(text: str) -> str:
    r"""Replace each character that a terminal would interpret by its escape, such as \x1b. Lines are preserved."""
    return _TERMINAL_CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def some_of(names: list[str], most: int = 20) -> str:
    """The first names, and how many more there are."""
    return ", ".join(map(printable, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shape_in_words(*counts: int) -> str:
    nouns = zip(counts, ("row", "feature", "label"), strict=True)
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in nouns)
