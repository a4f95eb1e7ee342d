"""Texts cut into words, for any language. Arrow works on all the text, and Python on its distinct parts."""

import re
import unicodedata
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.table import Cells, whole
from mltorch.columns.words import composed

# Chinese, Japanese, Thai, Lao, Burmese and Khmer are written without spaces, so each character stands for a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LONGEST_WORD = 200  # characters


class Tokens(NamedTuple):
    """A *chunk* is what stands between spaces. Its *words* are runs of letters and digits, and each other sign."""

    chunks: list[str]  # distinct, in lower case
    chunk_counts: sp.csr_array  # (texts, chunks)
    words: list[str]  # distinct
    sequence: np.ndarray  # every word of every text, in order, by its place in `words`
    rows: np.ndarray  # the text of each of those

    @classmethod
    def of(cls, texts: Cells) -> "Tokens":
        lists = pc.utf8_split_whitespace(pc.utf8_lower(whole(texts).fill_null("")))
        coded, rows = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        chunks, codes = list(map(composed, coded.dictionary.to_pylist())), coded.indices.to_numpy()
        by_chunk, places = list(map(word_pattern().findall, chunks)), dict[str, int]()
        found = np.array([places.setdefault(word[:_LONGEST_WORD], len(places)) for word in chain(*by_chunk)], np.int64)
        sizes = np.array(list(map(len, by_chunk)), np.int64)
        own = sizes[codes]
        sequence = found[np.repeat(sizes.cumsum()[codes] - own.cumsum(), own) + np.arange(own.sum())]
        return cls(
            chunks, count_cells(rows, codes, (len(texts), len(chunks))), list(places), sequence, rows.repeat(own)
        )

    def pairs(self, codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
        """The place in `sequence`, and a number, for each two words in a row whose codes are not −1."""
        own = codes[self.sequence]
        at = np.flatnonzero((self.rows[1:] == self.rows[:-1]) & (own[1:] >= 0) & (own[:-1] >= 0))
        return at, own[at] * n_codes + own[at + 1]

    def words_in(self, chunk: str, grams: list[str]) -> list[list[str]]:
        """For each n-gram of a chunk, the words that it covers a part of."""
        words = [word[:_LONGEST_WORD] for word in word_pattern().findall(chunk)]
        if len(words) == 1:
            return [words] * len(grams)
        whole = {word: word for word in words}

        def around(piece: str) -> str:
            return whole.get(piece) or next((word for word in words if piece in word), words[0])

        return [list(map(around, word_pattern().findall(gram))) for gram in grams]


def count_cells(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """How often each cell is named. The rows ascend, and a column of −1 is passed over."""
    is_known = columns >= 0
    starts = rows[is_known].searchsorted(np.arange(shape[0] + 1)).astype(np.int32)
    counts = sp.csr_array((np.ones(starts[-1], np.float32), columns[is_known].astype(np.int32), starts), shape=shape)
    counts.sum_duplicates()
    return counts


@cache
def word_pattern() -> re.Pattern[str]:
    """Python's \\w lacks the combining marks, which are the vowels of Indian scripts."""
    marks = "".join(sign for sign in map(chr, range(0x300, 0x3000)) if unicodedata.category(sign)[0] == "M")
    marks = re.sub(f"[{_UNSPACED}]", "", marks)
    return re.compile(rf"(?:[^\W_{_UNSPACED}]+|[{marks}])+|\S")
