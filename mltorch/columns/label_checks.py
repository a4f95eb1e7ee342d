"""Checks of parsed labels for the patterns that a misreading leaves. Each error names the option that resolves it."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mltorch.columns.limits import DataError

_PUNCTUATION = re.compile(r"\s*(<br ?/?>|[^\w\s]+|_+)\s*|( )")
_WORD_JOINERS = frozenset("-_.: '")  # common within one tag, also between words that are tags themselves
_SAMPLE_ROWS = 2000
_MIN_SEQUENCE_ROWS, _MIN_SEQUENCE_FRACTION = 4, 0.01  # below these, two tags can be adjacent by chance


class SplitTag(NamedTuple):
    """Consecutive tags that never occur apart, and so may be one tag that contains the delimiter."""

    text: str
    row_count: int
    is_sentence_case: bool  # whether only the first fragment is capitalized, as the first tag of every cell is


def check_known_negatives(names: list[str], positives: np.ndarray, negatives: np.ndarray, blanks: np.ndarray) -> None:
    """Refuse blank cells if reading them as unknown leaves a label almost without negatives. Counts are per label."""
    has_stray_negatives = (10 * negatives <= blanks) & ((5 * negatives <= positives) | (negatives == 1))
    # A label with many zeros beside its blanks shows that the table uses a blank for unknown.
    unknown_count = blanks[2 * negatives >= blanks].max(initial=0)
    has_stray_negatives &= (negatives == 0) | (blanks > 2 * unknown_count)
    for index in np.flatnonzero(has_stray_negatives & (positives > 0) & (blanks >= 3))[:1]:
        raise DataError(
            f"the label {names[index]!r} has {positives[index]:,} positive, {negatives[index]:,} negative and "
            f"{blanks[index]:,} blank cells, so a blank may mean 0 or unknown. Give blank_label=0 (--blank-label 0) or "
            "blank_label='unknown' (--blank-label unknown)."
        )


def check_joined_tags(tags: Collection[str], column_name: str, separator: str, is_split: bool) -> None:
    """Refuse tags that are other tags joined by a delimiter, such as noise#lights beside noise and lights.

    `separator` is the delimiter that was applied, and `is_split` is whether any cell contained it.
    """
    tags_by_delimiter = defaultdict(list)
    for tag in tags:
        if not tag.isalnum():
            for delimiter in {symbol or space for symbol, space in _PUNCTUATION.findall(tag)}:
                tags_by_delimiter[delimiter].append(tag)
    for delimiter, candidates in sorted(tags_by_delimiter.items(), key=lambda item: (item[0] == " ", -len(item[1]))):
        if len(candidates) < (0.25 if is_split else 0.1) * len(tags) or (is_split and delimiter in _WORD_JOINERS):
            continue
        fragments = {tag: [part.strip() for part in tag.split(delimiter) if part.strip()] for tag in candidates}
        joined = _find_joined_tags(fragments, set(tags), delimiter, is_split)
        min_joined_count = 3 if is_split else 2 if delimiter in {*_WORD_JOINERS, "/", "&"} else 1  # TCP/IP is one tag
        if 2 * len(joined) >= len(candidates) and len(joined) >= min_joined_count:
            delimiter = _pad_delimiter(tags, delimiter)
            raise DataError(
                f"tags in {column_name!r} such as {joined[0][:60]!r} consist of other tags joined by {delimiter!r}. To "
                f"split them, give tag_separator={delimiter!r} (--tag-separator {delimiter!r}). To read them as they "
                f"are, give tag_separator={separator!r}."
            )


def check_delimiter_suffix(text: str, column_name: str, delimiter: str) -> None:
    """Refuse cells such as oak;#pine, in which a symbol follows every `delimiter` but starts no cell.

    `text` is the distinct cells, joined by NUL.
    """
    if not (match := re.search(rf"{re.escape(delimiter)}([^\w\s\0\"'(\[{{<])", text)) or match[1] == delimiter:
        return
    if text.count(match[0]) == text.count(delimiter) >= 3 and f"\0{match[1]}" not in f"\0{text}":
        raise DataError(
            f"in {column_name!r}, every {delimiter!r} is followed by {match[1]!r}. If both are the delimiter, give "
            f"tag_separator={match[0]!r} (--tag-separator {match[0]!r}). Otherwise give tag_separator={delimiter!r}."
        )


def _pad_delimiter(tags: Collection[str], delimiter: str) -> str:
    """Return `delimiter` with its surrounding spaces if, without them, it would split tags such as AC/DC."""
    padded = f" {delimiter} "
    parts = {part.strip() for tag in tags for part in tag.split(padded)}
    compounds = [part.split(delimiter) for part in parts if delimiter in part]
    has_unpadded_joins = any(parts.issuperset(map(str.strip, compound)) for compound in compounds)
    return padded if compounds and not has_unpadded_joins and any(padded in tag for tag in tags) else delimiter


def _find_joined_tags(fragments: dict[str, list[str]], tags: set[str], delimiter: str, is_split: bool) -> list[str]:
    """Return the keys of `fragments` whose fragments are also used as tags."""
    fragments = {tag: parts for tag, parts in fragments.items() if len(set(parts)) == len(parts) > 1}
    is_numeric = all(part.isdigit() for parts in fragments.values() for part in parts)
    if is_numeric and (is_split or delimiter == "."):  # decimal numbers, or the paths of a hierarchy
        return []
    joined = [tag for tag, parts in fragments.items() if tags.issuperset(parts)]
    if is_split or is_numeric or (delimiter in _WORD_JOINERS and not joined):
        return joined
    # Unlike a component of a path or a code, a tag occurs both first and later in a cell.
    initial = tags | {parts[0] for parts in fragments.values()}
    reused = initial.intersection(part for parts in fragments.values() for part in parts[1:])
    return [tag for tag, parts in fragments.items() if not reused.isdisjoint(parts)] if len(reused) > 1 else joined


def find_split_tags(cells: Sequence[Sequence[str]], row_counts: Iterable[int], delimiter: str) -> list[SplitTag]:
    """Find runs of tags that always occur together and in order, in distinct `cells` that `row_counts` rows have."""
    predecessors: defaultdict[str, set[str]] = defaultdict(set)
    successors: defaultdict[str, set[str]] = defaultdict(set)
    for cell in filter(None, cells):
        for left, right in pairwise(["", *cell, ""]):
            successors[left].add(right)
            predecessors[right].add(left)
    is_capitalized = not any(map(_starts_lowercase, successors[""]))

    def is_continuation(left: str, right: str) -> bool:
        return is_capitalized and _starts_lowercase(right) and all(map(_starts_lowercase, successors[left]))

    def is_sentence_case(run: tuple[str, ...]) -> bool:
        # A fragment that follows several others may be a tag of its own: Bug, urgent and Task, urgent.
        return all(is_continuation(left, right) and len(predecessors[right]) == 1 for left, right in pairwise(run))

    runs: Counter[tuple[str, ...]] = Counter()
    for cell, row_count in zip(cells, row_counts, strict=True):
        run = list(cell[:1])
        for left, right in pairwise([*cell, ""]):
            if right and (len(successors[left]) == len(predecessors[right]) == 1 or is_continuation(left, right)):
                run.append(right)
                continue
            if len(run) > 1:
                runs[tuple(run)] += row_count
            run = [right]
    return [SplitTag(delimiter.join(run), row_count, is_sentence_case(run)) for run, row_count in runs.most_common()]


def may_have_split_tags(cells: Sequence[Sequence[str | None] | None], cell_indices: np.ndarray) -> bool:
    """Return whether a sample of the rows has a result of `find_split_tags`. `cell_indices` maps rows to `cells`."""
    sample = [cells[index] for index in cell_indices[:: 1 + len(cell_indices) // _SAMPLE_ROWS].tolist() if index >= 0]
    split_tags = find_split_tags([list(filter(None, tags or ())) for tags in sample], [1] * len(sample), "")
    return any(tag.row_count >= _MIN_SEQUENCE_ROWS for tag in split_tags)


def select_whole_tags(split_tags: list[SplitTag], row_count: int, column_name: str, separator: str | None) -> list[str]:
    """Return the `split_tags` that are certainly one tag. Refuse the ambiguous ones, unless `separator` was given."""
    min_rows = max(_MIN_SEQUENCE_ROWS, _MIN_SEQUENCE_FRACTION * row_count)
    frequent = [tag for tag in split_tags if tag.row_count >= min_rows]
    if separator is None and (ambiguous := [tag.text for tag in frequent if not tag.is_sentence_case]):
        arguments = " ".join(f"--whole-tag {shlex.quote(text)}" for text in ambiguous[:20])
        raise DataError(
            f"in {column_name!r}, the parts of {ambiguous[0]!r} always occur together and in order. If they are one "
            f"tag, give whole_tags= ({arguments}). If they are separate tags, give their delimiter as tag_separator= "
            "(--tag-separator)."
        )
    has_evidence = any(tag.is_sentence_case for tag in frequent)
    return [tag.text for tag in split_tags if tag.is_sentence_case and has_evidence]


def _starts_lowercase(tag: str) -> bool:
    return tag[:1].islower() and tag.partition(" ")[0].islower()
