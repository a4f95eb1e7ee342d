"""Which columns are the labels: by name, pattern or position, or by what an ARFF file and its XML say."""

import re
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from mltorch.columns.limits import DataError
from mltorch.columns.names import Names
from mltorch.columns.table import IDENTIFIER, Table
from mltorch.datasets.formats.streams import inner_name

_HOW = (
    "Name the label columns with labels= (--labels): their names, a pattern such as 'tag_*', 'first:N', "
    "'last:N' or a Mulan XML file. For columns of tags, use tags= (--tags)."
)


def label_columns(table: Table, path: Path | None, labels: Any) -> list[int]:
    """`labels` decides, then the format itself, then an XML file beside the data, then a MEKA header."""
    names = Names(table.names)
    if isinstance(labels, list | tuple) and any(_is_selector(item, names) for item in labels):
        return sorted({column for item in labels for column in label_columns(table, path, str(item))})
    if labels is None:
        if table.labels is not None:
            return table.labels
        labels = (path and find_xml(path)) or _meka_count(table.relation)
    if isinstance(labels, PathLike) or (
        isinstance(labels, str) and labels.lower().endswith(".xml") and names.find(labels) is None
    ):
        listed = {names.require(name, Path(labels).name) for name, _ in read_xml(Path(labels))}
        return check_unambiguous(table, sorted(listed))
    if isinstance(labels, str) and (counted := re.fullmatch(r"(first|last)[: ]\s*(\d+)", labels.strip().lower())):
        labels = int(counted[2]) * (1 if counted[1] == "first" else -1)
    if not isinstance(labels, Integral):
        return check_unambiguous(table, names.choose(labels, "labels"))
    named, count = [j for j, name in enumerate(table.names) if name and table.kind(j) != IDENTIFIER], int(labels)
    if not 0 < abs(count) < len(named):
        raise DataError(
            f"{abs(count)} labels were asked for, but there are {len(named)} columns, and one must be a feature."
        )
    return named[:count] if count > 0 else named[count:]


def _is_selector(item: Any, names: Names) -> bool:
    """Return whether `item` is "first:N", "last:N" or an XML file, and not a column's name."""
    return bool(re.search(r"(?i)^(first|last)[: ]\s*\d+$|\.xml$", str(item))) and names.find(str(item)) is None


def check_unambiguous(table: Table, chosen: list[int]) -> list[int]:
    """Refuse labels chosen by a name that two columns have, of which `numbered` has renamed the second."""
    others = set(table.names).difference(table.names[j] for j in chosen)
    for name in (table.names[j] for j in chosen if f"{table.names[j]} (2)" in others):
        raise DataError(
            f"two columns are named {name!r}, so it is not clear which holds the label. "
            "Rename one or, if they hold tags, give tags= (--tags)."
        )
    return chosen


def find_xml(path: Path) -> Path | None:
    """Mulan's label file: for emotions.arff, emotions-train.arff or emotions.arff.gz it is emotions.xml."""
    stem = inner_name(path).stem.lower()
    beside = {each.name.lower(): each for each in path.parent.glob("*.[xX][mM][lL]")}
    stems = (stem, re.sub(r"([-_](train|test|sparse))+$", "", stem))
    return next((beside[f"{each}.xml"] for each in stems if f"{each}.xml" in beside), None)


def _meka_count(relation: str) -> int:
    found = re.search(r"(?:^|[\s:])-C\s+(-?\d{1,9})\b", relation)
    if found and "weka.filters" in relation:
        raise DataError(
            f"its relation name says -C {found[1]}, but Weka filters have since rewritten the file and may "
            f"have moved the labels. {_HOW}"
        )
    if not found:
        raise DataError(f"it does not say which columns are the labels. {_HOW}")
    return int(found[1])


def read_xml(path: Path) -> list[tuple[str, str]]:
    """Each label, with the one that it is nested in, if any."""
    try:
        root = ElementTree.parse(path).getroot()
    except DefusedXmlException:
        raise DataError(f"{path.name} defines XML entities, which are refused.") from None
    except ParseError as error:
        raise DataError(f"{path.name} is not well-formed XML: {error}.") from None
    names = [
        (each.get("name", ""), outer.get("name", ""))
        for outer in root.iter()
        for each in outer
        if each.tag.rpartition("}")[2].lower() == "label"
    ]
    if not names:
        raise DataError(f'{path.name} has no <label name="..."> elements.')
    return names
