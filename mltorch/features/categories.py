"""Categories are kept as text. Here numbers find their codes."""

from collections.abc import Mapping

import numpy as np

from mltorch.columns.inputs import canonical_csr
from mltorch.columns.words import as_number
from mltorch.features.containers import Matrix, add_to_columns

UNSEEN = -1  # the code of a category that training did not have


class NumberCoder:
    """The codes of one feature's categories, by their values as numbers."""

    def __init__(self, categories: list[str]) -> None:
        numbers = np.array([*map(as_number, categories), np.nan])  # NaN sorts last, and ends a search
        self.codes = numbers.argsort(kind="stable")
        self.numbers = numbers[self.codes]
        self.only_words = bool(categories) and np.isnan(self.numbers[0])

    def code(self, values: np.ndarray) -> np.ndarray:
        places = self.numbers.searchsorted(values)
        return np.where(self.numbers[places] == values, self.codes[places], np.where(np.isnan(values), np.nan, UNSEEN))


def code_numbers(matrix: Matrix, coders: Mapping[int, NumberCoder]) -> Matrix:
    """A copy with these columns coded. A sparse column becomes dense only if its 0 has another code than 0."""
    if isinstance(matrix, np.ndarray):
        matrix = matrix.copy(order="F")
        for j, coder in coders.items():
            matrix[:, j] = coder.code(matrix[:, j])
        return np.ascontiguousarray(matrix)
    matrix, zero_codes = matrix.tocsc(), np.zeros(matrix.shape[1])
    for j, coder in coders.items():
        stored = matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]]
        codes = coder.code(np.append(stored, 0))
        stored[:], zero_codes[j] = codes[:-1] - codes[-1], codes[-1]
    return canonical_csr(add_to_columns(matrix.tocsr(), zero_codes))
