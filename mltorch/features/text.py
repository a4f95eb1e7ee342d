"""A text column as features: the presence of its words, or the TF-IDF of its words, word pairs and n-grams."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.table import Cells
from mltorch.features.tokens import Tokens, count_cells

_LONGEST_CHUNK = 2000  # characters whose n-grams count
_GRAM_CELLS = 60_000_000  # beyond about so many in all rows, only the stems are kept


class Detail(NamedTuple):
    """The most of each kind of term that a method takes from a column. Those in most training rows are kept."""

    words: int
    pairs: int = 0
    grams: int = 0
    by_tf_idf: bool = True


PRESENCE = Detail(5000, by_tf_idf=False)  # 0/1, for trees
SINGLE_WORDS = Detail(50_000)  # for neighbours, which chance pairs would lead astray
WORDS = Detail(50_000, 50_000)
EVERYTHING = Detail(100_000, 300_000, 100_000)


@dataclass
class Vocabulary:
    """The terms that at least two training rows have.

    A term's value is (1 + log count) × idf. The words and pairs have the same length as the n-grams, and the whole row
    length 1. So has a text with no known term, by a last feature of its own; at 0 it would be near every other text.
    """

    words: list[str]
    pairs: np.ndarray | None = None  # ascending: first × len(words) + second
    grams: list[str] | None = None  # of 3 to 5 characters, within a chunk and the spaces around it
    idf: np.ndarray | None = None  # None for the mere presence of the words
    stems: bool = False  # whether the n-grams are only the first five letters of each chunk
    joins: bool = False  # whether it reads all the row's texts as one

    @classmethod
    def learn(cls, texts: Cells, detail: Detail) -> tuple["Vocabulary", sp.csr_array]:
        """The vocabulary, and the texts' features."""
        tokens, n_rows = Tokens.of(texts), len(texts)
        counts = count_cells(tokens.rows, tokens.sequence, (n_rows, len(tokens.words)))
        is_wanted = np.array([detail.by_tf_idf or word[0].isalnum() for word in tokens.words], bool)
        chosen = _commonest(counts, tokens.words, detail.words, is_wanted)
        words, counts = [tokens.words[at] for at in chosen] or [""], counts[:, chosen]
        if not detail.by_tf_idf:
            return (vocabulary := cls(words)), vocabulary._features(tokens)
        counts.resize(n_rows, len(words))
        firsts, keys = tokens.pairs(_places(tokens.words, _index(words)), len(words))
        codes, pairs = pd.factorize(keys)
        pair_counts = count_cells(tokens.rows[firsts], codes, (n_rows, len(pairs)))
        chosen = _commonest(pair_counts, pairs, detail.pairs)
        counts, pairs = sp.hstack([counts, pair_counts[:, chosen]], "csr"), pairs[chosen]
        grams: list[str] = []
        parts = [counts]
        stems = bool(
            3 * tokens.chunk_counts.sum(axis=0) @ [min(len(own), _LONGEST_CHUNK) for own in tokens.chunks] > _GRAM_CELLS
        )
        if detail.grams:
            sizes, found = _grams_of(tokens.chunks, stems)
            codes, distinct = pd.factorize(np.array(found, object))
            by_chunk = count_cells(np.arange(len(sizes)).repeat(sizes), codes, (len(sizes), len(distinct)))
            gram_counts = tokens.chunk_counts @ by_chunk
            chosen = _commonest(gram_counts, distinct.tolist(), detail.grams)
            grams, parts = distinct[chosen].tolist(), [counts, gram_counts[:, chosen]]
        idf = np.log((1 + n_rows) / (1 + np.concatenate(list(map(_rows_with, parts))))) + 1
        return (vocabulary := cls(words, pairs, grams, idf.astype(np.float32), stems)), vocabulary._weigh(parts)

    @property
    def width(self) -> int:
        return len(self.words) if self.idf is None else len(self.idf) + 1

    def names(self) -> list[str]:
        if self.pairs is None:
            return self.words
        pairs = (
            f"{self.words[a]} {self.words[b]}" for a, b in zip(*np.divmod(self.pairs, len(self.words)), strict=True)
        )
        return [
            *self.words,
            *pairs,
            *(f"…{gram}…".replace("… ", "").replace(" …", "") for gram in self.grams or ()),
            "(none)",
        ]

    def transform(self, texts: Cells, device: Any = None) -> sp.csr_array:
        return self._features(Tokens.of(texts))

    def _features(self, tokens: Tokens) -> sp.csr_array:
        places, n_rows, n_words = _places(tokens.words, self._word_index), tokens.chunk_counts.shape[0], len(self.words)
        if self.pairs is None:
            return count_cells(tokens.rows, places[tokens.sequence], (n_rows, n_words)).sign()
        firsts, pairs = self._find_pairs(tokens, places)
        rows, terms = np.append(tokens.rows, tokens.rows[firsts]), np.append(places[tokens.sequence], pairs)
        order = rows.argsort(kind="stable")
        parts = [count_cells(rows[order], terms[order], (n_rows, n_words + len(self.pairs)))]
        if self.grams:
            sizes, found = _grams_of(tokens.chunks, self.stems)
            owners, shape = np.arange(len(sizes)).repeat(sizes), (len(sizes), len(self.grams))
            parts.append(tokens.chunk_counts @ count_cells(owners, _places(found, self._gram_index), shape))
        return self._weigh(parts)

    def _find_pairs(self, tokens: Tokens, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in the sequence each pair of known words starts, and its term or −1."""
        firsts, keys = tokens.pairs(places, len(self.words))
        at = self._pairs_and_end.searchsorted(keys)
        return firsts, np.where(self._pairs_and_end[at] == keys, len(self.words) + at, -1)

    def uses(self, texts: Cells) -> tuple[list[str], np.ndarray]:
        """Which words gave which terms: the texts' words, and the rows of text, word, term and count."""
        tokens = Tokens.of(texts)
        places = _places(tokens.words, self._word_index)
        at, terms = np.arange(len(tokens.sequence)), places[tokens.sequence]
        if self.pairs is not None:
            firsts, pairs = self._find_pairs(tokens, places)
            at, terms = np.concatenate([at, firsts, firsts + 1]), np.concatenate([terms, pairs, pairs])
        found = np.stack([tokens.rows[at], tokens.sequence[at], terms, np.ones_like(at)])[:, terms >= 0]
        return tokens.words, np.hstack([found, self._uses_of_grams(tokens)]) if self.grams else found

    def _uses_of_grams(self, tokens: Tokens) -> np.ndarray:
        index, first, links = _index(tokens.words), self.width - 1 - len(self._gram_index), []
        for at, chunk in enumerate(tokens.chunks):
            grams = [gram for gram in _grams_of([chunk], self.stems)[1] if gram in self._gram_index]
            for gram, words in zip(grams, tokens.words_in(chunk, grams), strict=True):
                links += [(at, index[word], first + self._gram_index[gram]) for word in words]
        chunks, owners, terms = np.array(links, np.int64).reshape(-1, 3).T
        by_chunk = count_cells(chunks, np.arange(len(chunks)), (len(tokens.chunks), len(chunks)))
        used = (tokens.chunk_counts @ by_chunk).tocoo()
        return np.stack([used.row, owners[used.col], terms[used.col], used.data.astype(np.int64)])

    def _weigh(self, parts: list[sp.csr_array]) -> sp.csr_array:
        assert self.idf is not None
        n_filled = sum(np.diff(part.indptr) > 0 for part in parts) + np.zeros(1, int)
        for part, idf in zip(parts, np.split(self.idf, [parts[0].shape[1]]), strict=False):
            part.sort_indices()
            part.data = (1 + np.log(part.data)) * idf[part.indices]
            squares = sp.csr_array((part.data**2, part.indices, part.indptr), shape=part.shape).sum(axis=1)
            part.data /= np.sqrt(squares * n_filled, dtype=np.float32).repeat(np.diff(part.indptr))
        empty = np.flatnonzero(n_filled == 0)
        return sp.hstack([*parts, count_cells(empty, 0 * empty, (len(n_filled), 1))], "csr")

    @cached_property
    def _word_index(self) -> dict[str, int]:
        return _index(self.words)

    @cached_property
    def _gram_index(self) -> dict[str, int]:
        return _index(self.grams or [])

    @cached_property
    def _pairs_and_end(self) -> np.ndarray:
        return np.append(np.asarray(self.pairs), np.iinfo(np.int64).max)

    def check(self) -> None:
        """Raise ValueError unless a vocabulary read from a file is consistent."""
        if (self.pairs is None) != (self.idf is None) or (
            self.pairs is not None and self.width != len(self.words) + len(self.pairs) + len(self.grams or ()) + 1
        ):
            raise ValueError("its vocabulary is inconsistent")


def _index(terms: list[str]) -> dict[str, int]:
    return dict(zip(terms, range(len(terms)), strict=True))


def _places(terms: list[str], index: dict[str, int]) -> np.ndarray:
    return np.array([index.get(term, -1) for term in terms], np.int64)


def _rows_with(counts: sp.csr_array) -> np.ndarray:
    return np.bincount(counts.indices, minlength=counts.shape[1])


def _commonest(counts: sp.csr_array, terms: Any, most: int, is_wanted: np.ndarray | bool = True) -> np.ndarray:
    """The places of the terms that most rows have, in the terms' own order, so that the rows' order does not matter."""
    n_rows = _rows_with(counts)
    repeated = np.flatnonzero((n_rows > 1) & is_wanted)
    order = (
        repeated[terms[repeated].argsort()]
        if isinstance(terms, np.ndarray)
        else np.array(sorted(repeated.tolist(), key=terms.__getitem__), np.int64)
    )
    return order[np.sort(np.argsort(-n_rows[order], kind="stable")[:most])]


def _grams_of(chunks: list[str], stems: bool) -> tuple[list[int], list[str]]:
    """How many n-grams each chunk has, and all of them."""
    if stems:
        return [1] * len(chunks), [f" {chunk[:5]}" for chunk in chunks]
    by_chunk = [_analyser()(chunk[:_LONGEST_CHUNK]) for chunk in chunks]
    return list(map(len, by_chunk)), list(chain.from_iterable(by_chunk))


@cache
def _analyser() -> Callable[[str], list[str]]:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer="char_wb", ngram_range=(3, 5), lowercase=False).build_analyzer()
