"""The header of an ARFF file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mltorch.columns.limits import DataError, check_columns
from mltorch.datasets.formats.streams import Block

ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_DECLARATION = re.compile(rf"\s*@(\w+)\s*({_QUOTED}|[^\s{{%'\"][^\s{{]*+)?\s*(.*)")
_VALUE = re.compile(rf"\s*+(?:({_QUOTED})\s*+|([^,}}'\"][^,}}]*+))?([,}}])")
_DATE_FIELDS = {
    "yy": "%y",
    "y": "%Y",
    "MMMM": "%B",
    "MMM": "%b",
    "M": "%m",
    "d": "%d",
    "D": "%j",
    "EEEE": "%A",
    "E": "%a",
}
_DATE_FIELDS |= {
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "X": "%z",
    "Z": "%z",
    "z": "%Z",
    "%": "%%",
}


@dataclass
class Header:
    relation: str = ""
    names: list[str] = field(default_factory=list)
    categories: dict[int, list[str]] = field(default_factory=dict)
    strings: list[int] = field(default_factory=list)
    dates: dict[int, str] = field(default_factory=dict)  # the pattern of each, as pandas takes it
    tags: int | None = None  # the hierarchical attribute, which is also among the strings
    classes: list[str] | None = None


def read_header(blocks: Iterator[Block]) -> tuple[Header, Block]:
    """The header, and what follows it in the block where it ends."""
    header = Header()
    for first_line, text in blocks:
        for number, match in enumerate(re.finditer(r".*\n", text), first_line):
            line = match[0].strip()
            if not line or line.startswith("%"):
                continue
            declaration = _DECLARATION.match(line)
            keyword = declaration[1].lower() if declaration else ""
            if declaration is None or keyword not in ("relation", "attribute", "data"):
                raise DataError(f"line {number}: expected @relation, @attribute or @data, got {line[:40]!r}.")
            if keyword == "data":
                if not header.names:
                    raise DataError(f"line {number}: @data comes before any @attribute.")
                if declaration[2] or declaration[3][:1] not in ("", "%"):
                    raise DataError(f"line {number}: the rows must start on the line after @data.")
                return header, Block(number + 1, text[match.end() :])
            name = _unquote(declaration[2] or "")
            if keyword == "relation":
                header.relation = f"{name} {declaration[3]}"
                continue
            _add_attribute(header, name, declaration[3], number)
    raise DataError("there is no @data line. The file is cut off, or is not ARFF.")


def _add_attribute(header: Header, name: str, kind: str, line: int) -> None:
    column, word = len(header.names), re.split(r"\W", kind, maxsplit=1)[0].lower()
    header.names.append(name)
    check_columns(column + 1)
    if kind.startswith("{"):
        header.categories[column] = _nominal_values(kind, line)
    elif word == "string":
        header.strings.append(column)
    elif word == "hierarchical":
        if header.classes or not (classes := re.findall(r"[^\s,{}]+", kind[len(word) :].partition("%")[0])):
            raise DataError(f"line {line}: there may be one hierarchical attribute, and it must list its classes.")
        header.strings.append(column)
        header.tags, header.classes = column, classes
    elif word == "date":
        header.dates[column] = _date_pattern(kind[4:].strip(), line)
    elif word not in ("numeric", "real", "integer"):
        raise DataError(
            f"line {line}: the attribute {name!r} has the type {kind[:40]!r}, and not numeric, string, date or "
            "{values}. A name with spaces needs quotes."
        )


def _date_pattern(text: str, line: int) -> str:
    """From the letters of Java's SimpleDateFormat."""
    given = re.match(rf"{_QUOTED}|[^%]*", text)
    java = _unquote(given[0].strip()) if given else ""

    def field(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1].replace("%", "%%") or "'"
        if not (known := _DATE_FIELDS.get(found[0][:4]) or _DATE_FIELDS.get(found[0][0])):
            raise DataError(f"line {line}: {found[0][:40]!r}, in the date pattern, is not supported.")
        return known

    return re.sub(r"'([^']*)'|([A-Za-z%])\2*", field, java) if java else "ISO8601"


def _nominal_values(text: str, line: int) -> list[str]:
    if (inner := re.match(rf"\{{((?:{_QUOTED}|[^,}}'\"])*+)\}}", text)) and inner[1].strip():  # parted by spaces
        text = "{" + ",".join(re.findall(rf"{_QUOTED}|[^\s'\"]+", inner[1])) + "}"
    values, at = [], 1
    while match := _VALUE.match(text, at):
        if match[1] or match[2]:
            values.append(_unquote(match[1]) if match[1] else match[2].strip())
        at = match.end()
        if match[3] == "}":
            if len(set(values)) < len(values):
                raise DataError(f"line {line}: a nominal value is declared twice.")
            return values
    raise DataError(f"line {line}: the list of nominal values is not closed, or has a stray quote.")


def _unquote(text: str) -> str:
    if not text.startswith(("'", '"')):
        return text
    return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[1]), text[1:-1])
