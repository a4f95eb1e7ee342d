"""A text column as its distinct words, and the rules for when two spellings are one word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.table import Cells, whole

EMPTY = ("", "?")
# The error values of Excel, Google Sheets and LibreOffice, with Excel's German, French and Spanish ones.
SPREADSHEET_ERRORS = (
    *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!"),
    *("#CONNECT!", "#BUSY!", "#UNKNOWN!", "#PYTHON!", "#GETTING_DATA", "#ERROR!", "#DATA!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#NUL!", "#ÜBERLAUF!"),
    *("#N/D", "#¡VALOR!", "#¡REF!", "#¡DIV/0!", "#¡NUM!", "#¿NOMBRE?", "#¡NULO!"),
    *(f"Err:{code}" for code in range(501, 541)),
)
EMPTY_OR_ERROR = (*EMPTY, *SPREADSHEET_ERRORS)
# Among categories, only what programs print for a gap. NA is North America, sodium and Namibia.
NO_CATEGORY = (*EMPTY_OR_ERROR, "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among numbers, times and labels, in any letter case.
NO_VALUE = (*map(str.lower, EMPTY_OR_ERROR), "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
TRUTH = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}

# Too short for a word, with a digit or a doubled first letter, or without a vowel: CO, B12, AAB, SHH.
_CODE = re.compile(r".{0,2}$|\S*\d\S*$|(.)\1|[b-df-hj-np-tv-xz]+$")


@dataclass(frozen=True)
class Words:
    """The distinct words of a column, and each row's place among them (-1 if missing)."""

    words: pa.Array
    places: np.ndarray

    @classmethod
    def exactly(cls, cells: Cells) -> "Words":
        coded = whole(cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode())
        return cls(coded.dictionary.cast(pa.large_string()), coded.indices.cast(pa.int32()).fill_null(-1).to_numpy())

    @classmethod
    def of(cls, cells: Cells) -> "Words":
        """Without the spaces around each word, and with an empty cell as a missing one."""
        exact = cls.exactly(cells)
        return exact.respelled(pc.utf8_trim_whitespace(exact.words)).without([""])

    def respelled(self, spellings: pa.Array) -> "Words":
        """With a new spelling of each word. Equal ones are merged, and a null is missing."""
        merged = spellings.dictionary_encode()
        if len(merged.dictionary) == len(spellings):
            return Words(merged.dictionary, self.places)
        return Words(merged.dictionary, np.append(merged.indices.fill_null(-1).to_numpy(), -1)[self.places])

    def without(self, gaps: Iterable[str], *, any_case: bool = False) -> "Words":
        is_gap = pc.is_in(pc.utf8_lower(self.words) if any_case else self.words, pa.array(gaps, pa.large_string()))
        return self.respelled(pc.if_else(is_gap, None, self.words)) if pc.any(is_gap).as_py() else self

    def composed(self) -> "Words":
        """With each accented letter as one character, which macOS writes as two."""
        return (
            self.respelled(pa.array(map(composed, self.words.to_pylist()), self.words.type))
            if self.matches(r"\pM").any()
            else self
        )

    def values_only(self) -> "Words":
        return self.without(NO_VALUE, any_case=True)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.places + 1, minlength=len(self.words) + 1)[1:]

    @cached_property
    def n_known(self) -> int:
        return int(np.count_nonzero(self.places >= 0))

    def matches(self, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(self.words, pattern).to_numpy(zero_copy_only=False)

    def mostly(self, chosen: np.ndarray) -> bool:
        """Whether at least half the cells that are not missing hold one of the chosen words."""
        if not chosen.any():
            return len(chosen) == 0
        return bool(2 * self.counts[chosen].sum() >= self.n_known)

    def truths(self) -> np.ndarray:
        """0 or 1 for each word that is a truth value, else NaN."""
        found = pc.index_in(pc.utf8_lower(self.words), pa.array(list(TRUTH), pa.large_string()))
        return np.array([*TRUTH.values(), np.nan])[found.fill_null(-1).to_numpy()]

    def first_row(self, chosen: np.ndarray) -> tuple[int, str] | None:
        """The first row whose word is among the chosen ones, and that word."""
        rows = np.flatnonzero(np.append(chosen, False)[self.places]) if chosen.any() else self.places[:0]
        return (int(rows[0]), self.words[self.places[rows[0]]].as_py()[:40]) if len(rows) else None

    def spread(self, by_word: np.ndarray) -> np.ndarray:
        """From a value per word to one per row, NaN if missing."""
        return np.append(by_word, np.nan)[self.places]

    def merged_by_case(self) -> tuple["Words", dict[str, str]]:
        """With `case_merges` made, and those merges."""
        if len(pc.utf8_lower(self.words).unique()) == len(self.words):
            return self, {}
        words = self.words.to_pylist()
        merges = case_merges(dict(zip(words, self.counts.tolist(), strict=True)))
        return self.respelled(pa.array([merges.get(word, word) for word in words], pa.large_string())), merges


def composed(word: str) -> str:
    return word if word.isascii() else unicodedata.normalize("NFC", word)


def case_merges(counts: Mapping[str, int]) -> dict[str, str]:
    """The commonest spelling of each word that is also written in another case, such as Red for red and RED.

    Codes are kept apart: CO and Co. Where case varies within a word, as in AaBb beside AABB, nothing is merged.
    """
    spellings: dict[str, list[str]] = {}
    for word in counts:
        spellings.setdefault(word.casefold(), []).append(word)
    rivals = [group for group in spellings.values() if len(group) > 1]
    if not all(_has_plain_case(word) for group in rivals for word in group):
        return {}
    commonest = [max(group, key=lambda word: (counts[word], word)) for group in rivals]
    return {
        word: best
        for group, best in zip(rivals, commonest, strict=True)
        for word in group
        if word != best and not is_code(best)
    }


def is_code(word: str) -> bool:
    return bool(_CODE.match(word.casefold()))


def _has_plain_case(word: str) -> bool:
    return all(part.isupper() or part[1:] == part[1:].lower() for part in re.findall(r"[^\W\d_]+", word))


def describe_merges(merges: Mapping[str, str], name: str) -> list[str]:
    """The note for the user, if anything was merged."""
    shown = ", ".join(f"{word!r} into {best!r}" for word, best in list(merges.items())[:5])
    more = f" and {len(merges) - 5:,} more" if len(merges) > 5 else ""
    return [f"In {name!r}, spellings that differ only in letter case are merged: {shown}{more}."] if merges else []


def as_number(word: str) -> float:
    """NaN unless the word is a plain number, true or false."""
    try:
        return float({"true": "1", "false": "0"}.get(word.lower(), word))
    except ValueError:
        return np.nan


def in_order(words: Collection[str], *, any_case: bool = False) -> list[str]:
    """Sorted, so that the order of the rows does not matter; by value if all are numbers."""
    ordered = sorted(words, key=(lambda word: (word.casefold(), word)) if any_case else None)
    return sorted(ordered, key=as_number) if all(np.isfinite(as_number(word)) for word in ordered) else ordered


def find_spellings(known: list[str], given: list[str]) -> list[int | None]:
    """The place of each given word among the known ones, or None.

    A word also finds the only known one that differs from it in case, in spaces around it or in how its accents or
    number are written, unless the known words themselves show that case matters.
    """
    exact = {word: code for code, word in enumerate(known)}
    if exact.keys() >= set(given):
        return [exact[word] for word in given]
    case_matters = len({word.casefold() for word in known}) < len(known)

    def form(word: str) -> str | float:
        number, text = as_number(word), composed(word.strip())
        return number if number == number else text if case_matters else text.casefold()

    forms = list(map(form, known))
    counts = Counter(forms)
    loose = {each: code for code, each in enumerate(forms) if counts[each] == 1}
    return [exact[word] if word in exact else loose.get(form(word)) for word in given]
