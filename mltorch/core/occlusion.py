"""Rows as their *inputs*, the columns and words that a user knows, and those rows with some inputs taken away."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.table import Table
from mltorch.core.profile import N_DRAWS, NARROW, Profile
from mltorch.features.schema import Features, Schema
from mltorch.features.text_parts import word_uses


class Variants(NamedTuple):
    """Rows that differ from the given ones in some cells."""

    rows: np.ndarray  # which row each is a variant of
    shares: sp.csr_array  # (variants, cells): how much of each cell's value is taken away
    values: np.ndarray  # beside `shares.data`: what takes its place

    def take(self, part: slice) -> "Variants":
        own = slice(self.shares.indptr[part.start], self.shares.indptr[part.stop])
        return Variants(self.rows[part], self.shares[part], self.values[own])


@dataclass
class Inputs:
    """The inputs of all rows, a row after another.

    A column owns its cell, and a vector or an embedding all of its own. The cell of a word pair or an n-gram is shared
    among the words that gave it.
    """

    cells: sp.csr_array  # the features, with a stored cell wherever a typical value could differ
    is_dense: bool
    slots: np.ndarray  # by cell: its row of `draws` and `chances`
    draws: np.ndarray
    chances: np.ndarray
    is_nominal: np.ndarray  # by slot
    is_term: np.ndarray  # by slot: whether it is mostly 0, or one of very many two-valued columns
    rows: np.ndarray  # by input, as are the rest
    names: np.ndarray
    is_word: np.ndarray
    shares: sp.csr_array  # (inputs, cells)

    @classmethod
    def of(cls, schema: Schema, profile: Profile, features: Features, table: Table | None) -> "Inputs":
        """`table` has the rows' texts."""
        cells = _with_cells_for(features.matrix, profile.features)
        cell_rows = np.arange(features.n_rows).repeat(np.diff(cells.indptr))
        words, rows, owners, terms, counts = word_uses(schema, table)
        places = find_cells(cells, rows, terms)
        rows, owners, counts, places = (each[places >= 0] for each in (rows, owners, counts, places))
        totals = np.bincount(places, counts, cells.nnz)
        whole = np.flatnonzero(totals == 0)  # the cells that no word gave
        columns, column_names = schema.columns_of(cells.indices[whole])
        names = np.array([*column_names, *words], object)
        keys = np.append(cell_rows[whole], rows) * len(names) + np.append(columns, len(column_names) + owners)
        keys, inputs = np.unique(keys, return_inverse=True)
        shares = np.append(np.ones(len(whole)), counts / totals[places])
        slots = pd.Index(profile.features).get_indexer(cells.indices)
        return cls(
            cells,
            isinstance(features.matrix, np.ndarray),
            slots,
            *_typical_values(schema, profile),
            np.append(schema.n_values[profile.features] > 0, False),
            np.append((schema.n_values[profile.features] == 2) & (len(schema.sources) > NARROW), True),
            keys // len(names),
            names[keys % len(names)],
            keys % len(names) >= len(column_names),
            sp.csr_array((shares, (inputs, np.append(whole, places))), shape=(len(keys), cells.nnz)),
        )

    @cached_property
    def _first_cells(self) -> np.ndarray:
        return self.shares.indices[self.shares.indptr[:-1]]

    @cached_property
    def weights(self) -> np.ndarray:
        """The chance of each draw in an input's place, or 0 if that would change nothing: (inputs, draws)."""
        slots = self.slots[self._first_cells]
        is_same = _are_equal(self.draws[slots], self.cells.data[self._first_cells, None])
        return self.chances[slots] * ~(is_same & (np.diff(self.shares.indptr) == 1)[:, None])

    @property
    def is_like_a_word(self) -> np.ndarray:
        return self.is_term[self.slots[self._first_cells]]

    @cached_property
    def _opposites(self) -> np.ndarray:
        """By cell: the one draw that is likely, and far from its value in rank."""
        draws, values = self.draws[self.slots], self.cells.data[:, None]
        ranks = (draws < values).sum(axis=1, keepdims=True) - 0.5
        gaps = np.where(self.is_nominal[self.slots, None] | np.isnan(draws), 2, abs(np.arange(N_DRAWS) - ranks))
        best = (self.chances[self.slots] * gaps * ~_are_equal(draws, values)).argmax(axis=1)
        return draws[np.arange(len(best)), best]

    def drawn(self, inputs: np.ndarray, draws: np.ndarray) -> Variants:
        """A variant for each input, in which it has that draw's value."""
        shares = self.shares[inputs]
        values = self.draws[self.slots[shares.indices], draws.repeat(np.diff(shares.indptr))]
        return Variants(self.rows[inputs], shares, values)

    def opposed(self, inputs: np.ndarray, groups: np.ndarray) -> Variants:
        """A variant for each group of inputs, in which they are unlike what they were. The groups ascend from 0."""
        members = sp.csr_array((np.ones(len(inputs)), (groups, inputs)), shape=(groups[-1] + 1, len(self.rows)))
        shares = members @ self.shares
        return Variants(self.rows[members.indices[members.indptr[:-1]]], shares, self._opposites[shares.indices])

    def unchanged(self) -> Variants:
        n_rows = self.cells.shape[0]
        return Variants(np.arange(n_rows), sp.csr_array((n_rows, self.cells.nnz)), np.empty(0))

    def features(self, variants: Variants) -> Features:
        rows, shares, values = variants
        out = self.cells[rows]
        places = shares.indices + (out.indptr[:-1] - self.cells.indptr[rows]).repeat(np.diff(shares.indptr))
        out.data[places] = np.where(shares.data > 0.999, values, out.data[places] * (1 - shares.data))
        has_unknown = bool(np.isnan(out.data).any())
        out.eliminate_zeros()
        return Features(out.toarray() if self.is_dense else out, has_unknown)

    def typical_rows(self, profile: Profile) -> tuple[Features, np.ndarray]:
        """A row for each draw, and each feature's chance of that draw: (draws, features)."""
        values, chances = np.zeros((2, N_DRAWS, self.cells.shape[1]))
        chances[0] = 1
        values[:, profile.features], chances[:, profile.features] = self.draws[:-1].T, self.chances[:-1].T
        return Features(values if self.is_dense else sp.csr_array(values), True), chances


def find_cells(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where these cells are in the matrix's data, or −1."""
    numbered = sp.csr_array((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), shape=matrix.shape)
    return numbered[rows, columns] - 1 if len(rows) else np.empty(0, np.int64)


def _with_cells_for(matrix: np.ndarray | sp.csr_array, features: np.ndarray) -> sp.csr_array:
    """With the zeros of these features stored."""
    own, n_rows = sp.coo_array(matrix), matrix.shape[0]
    rows, columns = (
        np.append(own.row, np.arange(n_rows).repeat(len(features))),
        np.append(own.col, np.tile(features, n_rows)),
    )
    return sp.csr_array((np.pad(own.data, (0, n_rows * len(features))), (rows, columns)), shape=matrix.shape)


def _typical_values(schema: Schema, profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the draws and their probabilities by slot. The last slot is for the value 0.

    A vector has only its mean, since the same quartile of every element would be an unlikely vector. The features of a
    column with derived features are replaced together, so they get equally probable draws, in staggered order.
    """
    draws, probabilities = np.pad(profile.draws, ((0, 1), (0, 0))), np.pad(profile.chances, ((0, 1), (0, 0)))
    columns = schema.columns_of(profile.features)[0]
    is_grouped = np.bincount(columns)[columns] > 1
    has_derived = np.isin(columns, columns[profile.features >= schema.derived_start])
    is_mean = np.append(is_grouped & ~has_derived, True)
    known = probabilities[is_mean, :-1]
    draws[is_mean, 0] = (np.nan_to_num(draws[is_mean, :-1]) * known).sum(axis=1) / known.sum(axis=1).clip(1e-9)
    probabilities[is_mean] = np.eye(N_DRAWS)[0]
    slots, draw_count = np.flatnonzero(is_grouped & has_derived), N_DRAWS - 1
    cumulative = probabilities[slots, :-1].cumsum(axis=1)
    quantiles = ((slots[:, None] + np.arange(draw_count)) % draw_count + 0.5) / draw_count * cumulative[:, -1:]
    selected = (cumulative[:, None, :] < quantiles[:, :, None]).sum(axis=2)
    draws[slots, :-1] = np.take_along_axis(draws[slots], selected, axis=1)
    probabilities[slots] = np.append(np.full(draw_count, 1 / draw_count), 0)
    return draws, probabilities


def _are_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a == b) | ((a != a) & (b != b))
