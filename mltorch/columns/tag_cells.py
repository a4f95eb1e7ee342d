"""The tags in a cell of text: parted by a sign, or printed as a list by some language or database."""

import json
import re
import warnings
from ast import literal_eval
from contextlib import suppress
from typing import NamedTuple

SEPARATORS = ";|,\n\t、，；"
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
# The words that R, Python, SQL, Scala and Julia print before a list.
_MAKERS = r"c|list(?:of)?|dict_keys|(?:frozen|hash)?set|tuple|(?:np\.|wrapped)?array(?:seq|buffer)?|tensor|index"
_MAKERS += "|seq|vector|string|any"
_LISTED = re.compile(rf"(?is)(?:({_MAKERS}) ?|[#@])?([\[({{])(.*)([\])}}])")
_ATTRIBUTES = re.compile(r"(?s),\s*(?:dtype|shape)=[^\[\]]*$")  # which NumPy and pandas print after the list
_QUOTED = r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.)*+\""""
_LIST_ITEM = re.compile(rf"(?s)\s*+(?:np\.str_\(({_QUOTED})\)|[ubL]?({_QUOTED}))\s*+")
_PRINTED_NUMBER = re.compile(r"np\.(?:u?int|float)\d+\((.*)\)|np\.(True|False)_|(\d+)L")
_CELL_ITEM = re.compile(r"""(?s)[ \t]*+("(?:[^"]|"")*+"|'(?:[^']|'')*+')[ \t]*+""")
_SPECIAL = re.compile(r"""["'\[\](){}<]""")
_NULLS = ("None", "null", "NULL", "nan", "NaN", "NA", "nil")


class Tag(NamedTuple):
    text: str | None  # None for a null within a list
    is_quoted: bool


class TagSyntaxError(ValueError):
    """Its text completes a sentence about the cell."""


def split_cell(cell: str, separator: str | None) -> tuple[list[Tag], set[str]]:
    """The tags of a trimmed cell, and the signs that parted them in a way that the column must agree on.

    Without a `separator`, any of `SEPARATORS` parts them, and " " among the signs reports a space within a tag.
    With one, a bracket or quote that is not closed is part of its tag.
    """
    if re.fullmatch(r"(?s)\[\s*[‘“].*[’”]\s*\]", cell):  # a word processor has curled the quotes
        cell = re.sub("[‘“]|[’”](?=\\s*[,\\]])", '"', cell)
    elif re.fullmatch(
        r"""(?s)'\{[^']*\}'|"\[\s*(?:'|\\").*\]"|\[\s*\\".*\]""", cell
    ):  # a list that was quoted once more
        cell = cell.strip("'\"").replace('\\"', '"')
    if listed := _inside_list(cell):
        return _split(listed[0], separator, in_list=listed[1])
    if re.fullmatch(r"(<[^<>]+>[\s,;|]*+)+", cell):
        return [Tag(tag, True) for tag in re.findall(r"<([^<>]+)>", cell)], set()
    if re.match(r"""[\[({]\s*["']|a:\d+:\{""", cell) and not separator:
        raise TagSyntaxError("is not a whole list")
    return _split(cell, separator, in_list="")


def is_plain(cell: str) -> bool:
    """Whether the cell can simply be cut at its separators."""
    return not _SPECIAL.search(cell)


def _inside_list(cell: str) -> tuple[str, str] | None:
    """What is between the brackets of a printed list, and its opening bracket."""
    if re.fullmatch(r"(character|integer|numeric)\(0\)", cell):
        return "", "("
    found = _LISTED.fullmatch(cell)
    if not found or _CLOSERS[found[2]] != found[4]:
        return None
    inner = found[3].strip()
    if found[1] and found[2] == "(" and inner[:1] in _CLOSERS and (nested := _inside_list(_ATTRIBUTES.sub("", inner))):
        return nested
    closes_early = not _LIST_ITEM.match(inner) and re.match(
        rf"[^{re.escape(found[2])}\"']*{re.escape(found[4])}", inner
    )
    return None if closes_early else (inner, found[2])  # as in: (old) oak; pine (red)


def _split(text: str, separator: str | None, in_list: str) -> tuple[list[Tag], set[str]]:
    parting = [separator] if separator else [] if in_list else list(SEPARATORS)
    parting += [","] if in_list else []
    tags: list[Tag] = []
    signs: set[str] = set()
    at = 0
    while at < len(text):
        quoted = (_LIST_ITEM if in_list else _CELL_ITEM).match(text, at)
        follows = quoted and _separator_at(text, quoted.end(), [*parting, ";"] if in_list else parting)
        # NumPy and Lisp part their quoted items by spaces alone.
        spaced = quoted and quoted[0][-1].isspace() and (in_list or separator in (None, " "))
        if quoted and (follows is not None or (spaced and (separator == " " or _LIST_ITEM.match(text, quoted.end())))):
            token = quoted[quoted.lastindex or 0]
            tags.append(Tag(_unescape(token) if in_list else token[1:-1].replace(2 * token[0], token[0]), True))
            at, sign = quoted.end(), follows or ""
        else:
            end, sign = _end_of_bare(text, at, parting, strict=bool(in_list) or not separator)
            bare, at = text[at:end].strip(), end
            if in_list and not separator and not any(each in text for each in ",\"'"):
                return _split_unquoted_list(text, in_list)
            tags.append(_bare_item(bare) if in_list else Tag(bare, False))
            signs.update(" " * (not in_list and " " in bare))
        signs.update([sign] if sign and not (in_list and tags[-1].is_quoted) else [])
        at += len(sign)
    return [tag for tag in tags if tag.text != ""], signs


def _split_unquoted_list(text: str, opener: str) -> tuple[list[Tag], set[str]]:
    """A list without commas or quotes: [oak; pine], NumPy's [1 0 1], or one tag."""
    if re.fullmatch(r"(?:(?:[-+\d.e]+|nan|True|False|:\w+)(?:\s+|$))+", text):
        return [_bare_item(item) for item in text.split()], set()
    tags, signs = _split(text, None, in_list="")
    tags = [_bare_item(tag.text or "") for tag in tags]
    return tags, signs - {" "} if opener == "{" else signs  # SQL would have quoted a space


def _separator_at(text: str, at: int, parting: list[str]) -> str | None:
    """The separator that starts here, "" at the end, or None."""
    return "" if at == len(text) else next((sign for sign in parting if text.startswith(sign, at)), None)


def _end_of_bare(text: str, start: int, parting: list[str], strict: bool) -> tuple[int, str]:
    """Where an unquoted tag ends, and the separator there. One within brackets does not count."""
    pending: list[str] = []
    first, stray = None, text[start:].lstrip()[:1] in ('"', "'")
    for found in re.compile("|".join([*map(re.escape, parting), r'[\[\](){}]|(?<!\d)"'])).finditer(text, start):
        sign = found[0]
        if sign in parting:
            first = first or (found.start(), sign)
            if not pending:
                break
        elif pending and sign == pending[-1]:
            pending.pop()
        elif sign in _CLOSERS or sign == '"':
            pending.append(_CLOSERS.get(sign, sign))
        else:
            stray = True
    else:
        found = None
    if strict and (pending or stray):
        raise TagSyntaxError("is no list, or has a bracket or quote that is not closed")
    if pending or stray:
        return first or (len(text), "")
    return (found.start(), found[0]) if found else (len(text), "")


def _bare_item(text: str) -> Tag:
    if text == "..." or text[:1] in ("[", "{") or "=>" in text:
        raise TagSyntaxError("is cut short, or is not a flat list")
    number = _PRINTED_NUMBER.fullmatch(text)
    return Tag(None if text in _NULLS else number[number.lastindex or 0] if number else text.removeprefix(":"), False)


def _unescape(token: str) -> str:
    """By JSON's rules, or else Python's. SQL doubles a quote."""
    if "\\" not in token:
        return token[1:-1].replace("''", "'") if token[0] == "'" else token[1:-1]
    with suppress(ValueError):
        return json.loads(token, strict=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # of an escape that means nothing, which stays as it is
            return literal_eval(token)
    except (ValueError, SyntaxError):
        raise TagSyntaxError("has a broken escape") from None
