"""Labels from columns of tags, whether their cells are lists, objects or text."""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.label_checks import (
    check_delimiter_suffix,
    check_joined_tags,
    find_split_tags,
    may_have_split_tags,
    select_whole_tags,
)
from mltorch.columns.label_columns import UNKNOWN, LabelValues, is_label_value, label_matrix
from mltorch.columns.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mltorch.columns.limits import DataError, check_columns
from mltorch.columns.table import Table, as_text, is_list, is_number, whole
from mltorch.columns.tag_cells import SEPARATORS, TagSyntaxError, is_plain, split_cell
from mltorch.columns.tag_objects import extract_object_tags, has_objects
from mltorch.columns.words import NO_VALUE, Words, as_number, case_merges, composed, describe_merges, in_order, is_code

_NO_TAGS = ("none", "(none)", "<none>", "nil", "-", "--", "---", "–", "—")
_PLACEHOLDERS = frozenset([*NO_VALUE, *_NO_TAGS])
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_UNUSED_SEPARATOR = "\0"  # leaves each cell as one tag


class TagColumn(NamedTuple):
    """A column to read tags from."""

    column: int
    key: str | None = None  # the dotted path of the tags, if the cells hold objects
    separator: str | None = None  # overrides the `separator` argument of `read_tags`


class _Lists(NamedTuple):
    """The tags of each distinct cell, and each row's cell (-1 if it is empty)."""

    cells: list[list[str | None] | None]  # None where the tags are unknown
    places: np.ndarray
    exact: set[str | None]  # the tags that a program wrote, whose letter case is as meant
    notes: Sequence[str] = ()

    def count_rows(self) -> list[int]:
        """Return the number of rows that have each cell."""
        return np.bincount(self.places + 1, minlength=len(self.cells) + 1)[1:].tolist()


def read_tags(
    table: Table,
    columns: int | Sequence[TagColumn],
    separator: str | None = None,
    options: LabelOptions = DEFAULT_LABEL_OPTIONS,
    *,
    validate: bool = False,
) -> LabelValues:
    """Return the union of the tags in `columns`. Equal-length lists of 0 and 1 in one column are labels by position.

    A row whose tags are unknown is flagged in `unknown_rows`. With `validate`, a `DataError` is raised if the result
    suggests that the cells were split at the wrong delimiter.
    """
    sources = [TagColumn(int(columns))] if isinstance(columns, int | np.integer) else list(columns)
    if len(sources) > 1 and separator is None and _are_option_columns(table, sources, options):
        separator = _UNUSED_SEPARATOR
    parsed = [
        _parse_column(table, source, source.separator or separator, options, validate, len(sources) > 1)
        for source in sources
    ]
    if len(sources) == 1 and (by_position := _by_position(table, sources[0].column, parsed[0], options)) is not None:
        return by_position
    counts: Counter[str] = Counter()
    for lists in parsed:
        for tags, count in zip(lists.cells, lists.count_rows(), strict=True):
            for tag in tags or ():
                counts[tag or ""] += count
    del counts[""]
    unknown_tags, exact = set(filter(options.is_unknown, counts)), set().union(*(lists.exact for lists in parsed))
    aliases = _find_integer_aliases(counts.keys() - unknown_tags, exact)
    for tag in unknown_tags:
        del counts[tag]
    for tag, integer in aliases.items():
        counts[integer] += counts.pop(tag)
    merges = {word: best for word, best in case_merges(counts).items() if not exact & {word, best}}
    names = in_order(counts.keys() - merges.keys(), any_case=True)
    check_columns(len(names))
    indices = {tag: index for index, tag in enumerate(names)}
    indices |= {alias: indices[name] for alias, name in (merges | aliases).items()}
    matrices = [_encode_rows(lists, indices, len(names)) for lists in parsed]
    is_unknown = np.column_stack([_find_unknown_cells(lists, unknown_tags) for lists in parsed])
    if options.blank_label == 1:
        raise DataError("blank_label (--blank-label) must be 0 or 'unknown' for tags, got 1.")
    if options.blank_label == UNKNOWN:
        is_unknown[np.all([lists.places < 0 for lists in parsed], axis=0)] = True
    name = ", ".join(dict.fromkeys(table.names[source.column] for source in sources))
    notes = [note for lists in parsed for note in lists.notes]
    notes += describe_merges(merges, name) + _describe_near_twins(names, name)
    values, unknown_rows = _merge_columns(matrices, is_unknown)
    return LabelValues(values, names, list(dict.fromkeys(notes)), from_tags=True, unknown_rows=unknown_rows)


def _are_option_columns(table: Table, sources: list[TagColumn], options: LabelOptions) -> bool:
    """Return whether each column holds one option's text or nothing. Refuse columns of yes and no."""
    if any(source.key or _is_nested(table, source.column) for source in sources):
        return False
    texts = [Words.of(table.text(source.column)).values_only().words for source in sources]
    if max(map(len, texts)) > 10:
        return False
    values = [[text for text in column.to_pylist() if not options.is_unknown(text)] for column in texts]
    if any(values) and all(map(is_label_value, chain.from_iterable(values))):
        raise DataError(
            f"the columns {table.names[sources[0].column]!r} and {table.names[sources[1].column]!r} hold yes/no "
            "values, and not tags. Name them with labels= (--labels)."
        )
    return max(map(len, values)) <= 1 and not any(re.search("[;|]", text) for text in chain.from_iterable(values))


def _is_nested(table: Table, column: int) -> bool:
    return column in table.arrays and pa.types.is_nested(table.arrays[column].type)


def _parse_column(
    table: Table, source: TagColumn, separator: str | None, options: LabelOptions, validate: bool, allow_spaces: bool
) -> _Lists:
    column = source.column
    if has_objects(table, column):
        rows = extract_object_tags(table, column, source.key)
        cells = [None if tags and len(tags) == 1 and str(tags[0]).lower() in NO_VALUE else tags for tags in rows]
        indices = np.where([tags is None for tags in rows], -1, np.arange(len(rows)))
        lists, has_empty_list = _Lists(cells, indices, set(chain.from_iterable(filter(None, cells)))), [] in rows
    elif column in table.arrays and is_list(table.arrays[column].type):
        lists = _from_lists(table, column)
        has_empty_list = [] in lists.cells
    else:
        words = Words.of(table.text(column))
        separator = separator or (_UNUSED_SEPARATOR if source.key else None)  # a string beside objects is one tag
        lists = _parse(table, column, words, separator, options, validate, allow_spaces)
        has_empty_list = bool(words.matches(r"^\[\]$").any())
    # CSV has no null. In ARFF it is the question mark. Elsewhere it is unknown if "no tags" is written as [].
    is_null_unknown = table.all_features or (has_empty_list and table.separator is None)
    if not is_null_unknown or options.blank_label == 0:
        return lists
    is_null = lists.places < 0 if _is_nested(table, column) else np.asarray(table.text(column).is_null())
    return lists._replace(cells=[*lists.cells, None], places=np.where(is_null, len(lists.cells), lists.places))


def _find_integer_aliases(tags: Collection[str], exact: set[str | None]) -> dict[str, str]:
    """Map unquoted tags such as 1.0 to 1, if the tag 1 occurs too or the column holds integers in both forms."""
    aliases = {tag: match[1] for tag in tags if tag not in exact and (match := re.fullmatch(r"(-?\d+)\.0+", tag))}
    if not aliases or not any(tag.lstrip("-").isdigit() for tag in tags):
        return {}
    are_integers = all(tag in aliases or tag.lstrip("-").isdigit() for tag in tags)
    return {tag: integer for tag, integer in aliases.items() if integer in tags or are_integers}


def _encode_rows(lists: _Lists, label_indices: dict[str, int], label_count: int) -> Any:
    """Return the int8 indicator matrix of one column, of shape (rows, labels)."""
    rows = [[label_indices[tag] for tag in tags or () if tag in label_indices] for tags in lists.cells] + [[]]
    indices = np.fromiter(chain.from_iterable(rows), np.int64)
    matrix = sp.csr_array(
        (np.ones(len(indices), bool), indices, np.cumsum([0, *map(len, rows)])), (len(rows), label_count)
    )
    matrix.sum_duplicates()
    by_cell = matrix.astype(np.int8)
    # With few labels a dense row is no larger than a sparse one, and quicker to copy.
    return by_cell.toarray().take(lists.places, axis=0) if label_count <= 16 else by_cell[lists.places]


def _find_unknown_cells(lists: _Lists, unknown_tags: set[str]) -> np.ndarray:
    """Return the mask of the rows whose cell is unknown, or lists one of `unknown_tags`."""
    is_unknown = [tags is None or bool(unknown_tags and unknown_tags.intersection(tags)) for tags in lists.cells]
    return np.array([*is_unknown, False])[lists.places]


def _merge_columns(matrices: list[Any], is_unknown: np.ndarray) -> tuple[Any, np.ndarray | None]:
    """Return the union of the columns' indicator `matrices`, and the mask of the rows with no known label.

    `is_unknown` has shape (rows, columns). An unknown cell makes its column's tags unknown, unless the row has them.
    """
    values = reduce(operator.add, (matrix.astype(bool) for matrix in matrices)).astype(np.int8)
    if not is_unknown.any():
        return values, None
    vocabularies = np.array([matrix.sum(axis=0) > 0 for matrix in matrices])
    # Columns that have mostly the same tags are slots for one vocabulary, as is a column without any tags.
    overlaps, sizes = vocabularies.astype(np.float32) @ vocabularies.T, vocabularies.sum(axis=1)
    vocabularies = (2 * overlaps > np.minimum.outer(sizes, sizes)) @ vocabularies | (sizes == 0)[:, None]
    covers_all_labels = is_unknown.all(axis=1) | is_unknown[:, vocabularies.all(axis=1)].any(axis=1)
    unknown_rows = covers_all_labels & (values.sum(axis=1) == 0)
    if (is_partial := is_unknown & ~unknown_rows[:, None]).any():
        present = sp.csr_array(values, dtype=bool)
        unknown = (sp.csr_array(is_partial) @ sp.csr_array(vocabularies)) > present
        values = present.astype(np.int8) + UNKNOWN * unknown.astype(np.int8)
    return values, unknown_rows if unknown_rows.any() else None


def _describe_near_twins(tags: list[str], name: str) -> list[str]:
    """Tags in a list are taken as they are, also where that looks like a slip."""
    first: dict[str, str] = {}
    for tag in tags:
        if (twin := first.setdefault(composed(tag).strip().casefold(), tag)) != tag and not is_code(tag.strip()):
            return [f"In {name!r}, tags such as {twin!r} and {tag!r} are kept apart, as they are written."]
    return []


def _from_lists(table: Table, column: int) -> _Lists:
    lists = whole(table.arrays[column])
    items = lists.flatten()
    if pa.types.is_nested(items.type):
        raise DataError(f"the column {table.names[column]!r} holds {lists.type}, and not lists of tags.")
    sizes = pc.list_value_length(lists).fill_null(-1).to_numpy()
    check_columns(sizes.max(initial=0))
    words = Words.exactly(as_text(pc.if_else(pc.is_nan(items), None, items) if is_number(items.type) else items))
    tags = np.array([*words.words.to_pylist(), None], object)[words.places].tolist()
    stops = np.cumsum(sizes.clip(0)).tolist()
    cells = [None if size < 0 else tags[stop - size : stop] for size, stop in zip(sizes.tolist(), stops, strict=True)]
    return _Lists(cells, np.where(sizes < 0, -1, np.arange(len(cells))), set(words.words.to_pylist()))


def _parse(
    table: Table,
    column: int,
    words: Words,
    separator: str | None,
    options: LabelOptions,
    validate: bool,
    allow_spaces: bool,
) -> _Lists:
    name, texts = table.names[column], words.words.to_pylist()
    separator = resolve_separator(separator)
    cells: list[list[str | None] | None] = [[] for _ in texts]
    plain: dict[int, str] = {}
    gaps, exact, signs = [], set[str | None](), set[str]()
    for at, text in enumerate(texts):
        if options.is_unknown(text):
            cells[at] = None
        elif text.lower() in _PLACEHOLDERS:
            gaps.append(at)
        elif is_plain(text):
            plain[at] = text
        else:
            try:
                tags, own_signs = split_cell(text, separator)
            except TagSyntaxError as error:
                row = int(np.argmax(words.places == at))
                is_serialized = re.match(r"""[\[({]\s*["'\[{]""", text)  # no delimiter would give its tags
                advice = (
                    "" if is_serialized else " or, if the sign belongs to a tag, give tag_separator= (--tag-separator)"
                )
                raise DataError(
                    f"{table.where(row)}: {text[:60]!r}, in {name!r}, {error}. Mend the cell{advice}."
                ) from None
            cells[at] = [tag.text for tag in tags]
            exact.update(tag.text for tag in tags if tag.is_quoted)
            signs |= own_signs
    delimiter = separator or _find_separator(plain.values(), signs, name, allow_spaces)
    for at, text in plain.items():
        cells[at] = [tag for part in composed(text).split(delimiter) if (tag := part.strip())]
    seen = set(chain.from_iterable(tags or () for tags in cells)) if gaps else set()
    among_codes = bool(seen) and all(tag and tag.isupper() and len(tag) <= 5 and not tag[-1].isdigit() for tag in seen)
    for at in gaps:  # a word that other cells list beside other tags is a tag, and so is NA beside EU
        if texts[at] in seen or (texts[at] == "NA" and among_codes and any(is_code(tag or "") for tag in seen)):
            cells[at] = [texts[at]]
        elif texts[at].lower() in NO_VALUE:
            cells[at] = None
    lists = _Lists(cells, words.places, exact)
    _rejoin_tags(lists, [*options.whole_tags, *options.known_tags], delimiter)
    if validate:
        return _validate_delimiter(lists, texts, name, separator, delimiter, options.known_tags)
    return lists


def resolve_separator(separator: str | None) -> str | None:
    """Return the delimiter that a `tag_separator` argument such as "tab" names."""
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)


def _rejoin_tags(lists: _Lists, whole_tags: Iterable[str], delimiter: str) -> None:
    """In place, replace consecutive tags by the one of `whole_tags` that splits into them at `delimiter`."""
    candidates = defaultdict(list)
    for tag in sorted((tag for tag in whole_tags if delimiter in tag), key=len, reverse=True):
        if len(fragments := [part.strip().casefold() for part in tag.split(delimiter) if part.strip()]) > 1:
            candidates[fragments[0]].append((fragments, tag))
    for tags in filter(None, lists.cells if candidates else ()):
        for index, first_fragment in enumerate(tags):  # `tags` shrinks only after `index`
            for fragments, tag in (
                () if first_fragment in lists.exact else candidates.get(str(first_fragment).casefold(), ())
            ):
                if [str(part).casefold() for part in tags[index : index + len(fragments)]] == fragments:
                    tags[index : index + len(fragments)] = [tag]
                    break


def _validate_delimiter(
    lists: _Lists, texts: list[str], name: str, separator: str | None, delimiter: str, known_tags: frozenset[str]
) -> _Lists:
    """Refuse tags that `delimiter` did not split, and rejoin or refuse those that it should not have split.

    `separator` is the user's argument, and `texts` are the cells before splitting.
    """
    text = "\0".join(texts)
    if separator is None:
        check_delimiter_suffix(text, name, delimiter)
        bare_tags = dict.fromkeys(chain.from_iterable(filter(None, lists.cells)))
        new_tags = [tag for tag in bare_tags if tag and tag not in lists.exact]
        if len(known_tags.intersection(new_tags)) <= len(new_tags) / 2:
            is_split = any(len(tags) > 1 for tags in filter(None, lists.cells))
            check_joined_tags(new_tags, name, delimiter, is_split)
    in_prose = f"{delimiter.strip()} "
    if in_prose not in (", ", "; ") or in_prose not in text or not may_have_split_tags(lists.cells, lists.places):
        return lists
    cells = [[tag for tag in tags or () if tag and tag not in lists.exact] for tags in lists.cells]
    split_tags = [
        tag
        for tag in find_split_tags(cells, lists.count_rows(), in_prose)[:100]
        if tag.text in text and known_tags.isdisjoint(tag.text.split(in_prose))
    ]
    whole_tags = select_whole_tags(split_tags, len(lists.places), name, separator)
    _rejoin_tags(lists, whole_tags, delimiter)
    notes = [f"In {name!r}, {tag!r} is read as one tag, since its parts never occur separately." for tag in whole_tags]
    return lists._replace(notes=notes)


def _find_separator(plain: Collection[str], signs: set[str], name: str, allow_spaces: bool) -> str:
    text = "\0".join(plain)
    signs = signs | {sign for sign in (*SEPARATORS, " ") if sign in text}
    found = [sign for sign in SEPARATORS if sign in signs]
    if signs == {" "} and re.fullmatch(r"[\d \0]+", text):
        return " "
    if len(found) > 1 or (signs == {" "} and not allow_spaces):
        if not found:
            check_joined_tags(plain, name, ";", is_split=False)  # its error names the delimiter
        raise DataError(
            f"the column {name!r} has {' and '.join(map(repr, found)) or 'spaces'}, so it is not clear what parts its "
            "tags. Give tag_separator= (--tag-separator); for one tag to a cell, any sign that does not occur."
        )
    if found == [","] and ", " in text and not re.fullmatch(r"[\d, \0]+", text):
        unspaced_count = text.count(",") - text.count(", ")
        if unspaced_count and unspaced_count == len(_THOUSANDS_SEPARATOR.findall(text)):  # Cash, $1,000 or more
            return ", "
    return found[0] if found else ";"


def _by_position(table: Table, column: int, lists: _Lists, options: LabelOptions) -> LabelValues | None:
    """Lists such as [1, 0, 1], 101 or Y;N;Y. Lists of the label numbers 0 and 1 ascend, and repeat none."""
    cells, name = [tags or [] for tags in lists.cells], table.names[column]
    if all(len(tags) <= 1 and re.fullmatch("([01]{2,})?", "".join(map(str, tags))) for tags in cells):
        digits = [list(tags[0] or "") if tags else [] for tags in cells]
        if len({len(each) for each in digits if each}) == 1 and any(each[:1] == ["0"] for each in digits):
            cells = digits  # type: ignore[assignment]
    items = {tag for tag in set(chain.from_iterable(cells)) if tag is not None and not options.is_unknown(tag)}
    if any(np.isnan(as_number(tag)) and not is_label_value(tag) for tag in items):
        return None
    repeats = sum(len(set(tags)) < len(tags) for tags in cells)
    if all(0 <= abs(as_number(tag or "")) <= 1 for tag in items):
        if all(len(tags) < 2 or [as_number(tag or "") for tag in tags] == [0, 1] for tags in cells):
            return None
    else:
        are_labels = repeats and all(is_label_value(tag or "") for tag in items)
        # Other numbers that mostly repeat are no tags either, and are refused below.
        are_counts = 2 * repeats > len(cells) and not np.isnan([as_number(tag or "") for tag in items]).any()
        if not (are_labels or are_counts):
            return None
    sizes = np.array([*map(len, cells), 0])[lists.places]
    length = int(np.bincount(sizes[sizes > 0]).argmax())
    for row in np.flatnonzero((sizes != length) & (sizes > 0))[:1]:
        raise DataError(
            f"{table.where(row)}: the list in {name!r} has {sizes[row]} values, and most have {length}. Lists of 0 and "
            "1 are labels by position, and must be equally long."
        )
    columns = zip(*(tags or [None] * length for tags in [*cells, []]), strict=True)
    arrays = [pa.array(["?" if tag is None else tag for tag in own]).take(lists.places % len(own)) for own in columns]
    spread = Table.of_arrays([f"{name}[{j}]" for j in range(length)], arrays, locate=table.where)
    return label_matrix(spread, list(range(length)), options)
