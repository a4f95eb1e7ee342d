"""Union-find over rows with a size limit, and the kernel that merges rows with nearly equal term sets."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.runtime.compiled import as_int, inlined, kernel

_PREFIX_LENGTH = 4  # Rows are compared only if they share two of their this many rarest terms.
_COMPARISON_BUDGET = 40_000_000  # terms that may be visited, which bounds the comparisons within one bucket


class DisjointSets(NamedTuple):
    """A union that would exceed `max_size` is skipped, so that chains of similar rows cannot join all rows."""

    parents: np.ndarray
    sizes: np.ndarray
    max_size: int

    @classmethod
    def from_first_rows(cls, first_rows: np.ndarray, max_size: int) -> "DisjointSets":
        """`first_rows[i]` is the lowest index in the initial set of row i."""
        return cls(first_rows.astype(np.int64), np.bincount(first_rows, minlength=len(first_rows)), max_size)

    def merge_pairs(self, left_rows: np.ndarray, right_rows: np.ndarray) -> None:
        _merge_pairs(self, left_rows.astype(np.int64), right_rows.astype(np.int64))

    def merge_similar_term_sets(
        self, terms: sp.csr_array, min_equal_information: float, min_information: float
    ) -> None:
        """Merge rows whose sets of nonzero columns nearly agree.

        The shared terms must have a total information content, the sum of -log(document frequency), of at least
        `min_information`, or `min_equal_information` if the sets are equal.
        Candidates are found by prefix filtering, in time linear in `terms.nnz`.
        """
        row_count, term_count = terms.shape
        frequencies = np.bincount(terms.indices, minlength=term_count)
        by_rarity = np.argsort(frequencies, kind="stable")
        ranked = sp.csr_array((np.ones(terms.nnz, bool), by_rarity.argsort()[terms.indices], terms.indptr), terms.shape)
        ranked.sort_indices()
        indptr, indices = ranked.indptr.astype(np.int64), ranked.indices.astype(np.int64)
        keys, rows = [], []
        for second in range(1, _PREFIX_LENGTH):
            long_rows = np.flatnonzero(np.diff(indptr) > second)
            for first in range(second):
                keys.append(indices[indptr[long_rows] + first] * term_count + indices[indptr[long_rows] + second])
                rows.append(long_rows)
        all_keys = np.concatenate(keys)
        order = all_keys.argsort(kind="stable")
        information = np.log(row_count / frequencies[by_rarity].clip(1))
        window = max(2, _COMPARISON_BUDGET // (1 + len(keys) * terms.nnz))
        _merge_buckets(
            self,
            all_keys[order],
            np.concatenate(rows)[order],
            indptr,
            indices,
            information,
            (min_equal_information, min_information),
            window,
        )

    def get_first_rows(self) -> np.ndarray:
        """Return, for each row, the lowest index in its set."""
        roots = self.parents
        while not np.array_equal(ancestors := roots[roots], roots):
            roots = ancestors
        return roots


@inlined
def _find_root(sets: DisjointSets, row: int) -> int:
    while sets.parents[row] != row:
        sets.parents[row] = sets.parents[sets.parents[row]]
        row = as_int(sets.parents[row])
    return row


@inlined
def _merge(sets: DisjointSets, left_row: int, right_row: int) -> None:
    left_root, right_root = _find_root(sets, left_row), _find_root(sets, right_row)
    size = sets.sizes[left_root] + sets.sizes[right_root]
    if left_root != right_root and size <= sets.max_size:
        sets.parents[max(left_root, right_root)] = min(left_root, right_root)
        sets.sizes[min(left_root, right_root)] = size


@inlined
def _get_max_difference(length: int) -> int:
    """Return how many of a row's `length` terms another may lack. One word, such as "can't", may be three terms."""
    return max(1, min(3, length // 4), length // 6)


@kernel
def _merge_pairs(sets: DisjointSets, left_rows: np.ndarray, right_rows: np.ndarray) -> None:
    for index in range(len(left_rows)):
        _merge(sets, left_rows[index], right_rows[index])


@kernel
def _merge_buckets(
    sets: DisjointSets,
    keys: np.ndarray,
    rows: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    information: np.ndarray,
    min_informations: tuple[float, float],
    window: int,
) -> None:
    """Compare each row with the next `window` rows of the same key. Equal sets are merged first, then similar ones."""
    for allows_differences in range(2):
        for start in range(len(keys)):
            for other in range(start + 1, min(start + 1 + window, len(keys))):
                if keys[other] != keys[start]:
                    break
                left, right = rows[start], rows[other]
                if _find_root(sets, left) == _find_root(sets, right):
                    continue
                left_terms, right_terms = (
                    indices[indptr[left] : indptr[left + 1]],
                    indices[indptr[right] : indptr[right + 1]],
                )
                length = max(len(left_terms), len(right_terms))
                min_shared = length - allows_differences * _get_max_difference(length)
                shared_count, shared_information, i, j = 0, 0.0, 0, 0
                while 0 < min(len(left_terms) - i, len(right_terms) - j) >= min_shared - shared_count:
                    left_term, right_term = left_terms[i], right_terms[j]
                    if left_term == right_term:
                        shared_count += 1
                        shared_information += information[left_term]
                    i += left_term <= right_term
                    j += right_term <= left_term
                if shared_count >= min_shared and shared_information >= min_informations[allows_differences]:
                    _merge(sets, left, right)
