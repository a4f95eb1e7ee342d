"""Finding duplicate and near-duplicate rows and texts."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.copies import first_copy, first_equal
from mltorch.columns.table import DERIVED_ONLY_KINDS, TIME, Table
from mltorch.features.containers import Matrix, count_values
from mltorch.features.derived import get_width
from mltorch.features.schema import Schema
from mltorch.features.term_weights import find_term_weights, normalize_rows
from mltorch.model_selection.disjoint_sets import DisjointSets
from mltorch.runtime.devices import CPU
from mltorch.runtime.threads import map_threads, spans
from mltorch.runtime.workers import own_arithmetic

_MIN_SPARSE_WIDTH, _MAX_SPARSE_DENSITY = 200, 0.2
# The most rows that may be expected to have all the shared words, were words independent: equal texts, similar ones.
_MAX_TEXT_CHANCE_RATES = 5, 0.25
_NEIGHBOR_COUNT = 32
_MAX_DISTANCE_RATIO = 0.17  # of a near-duplicate's distance to that of the last neighbor
_MAX_CHANCE_RATE = 0.01  # the expected number of near-duplicates per row in data that has none
_MAX_LEAVE_ONE_OUT_WIDTH = 50  # In wider rows, one different column leaves the distance small.
_SKETCH_WIDTH = 32
_MAX_UNPARTITIONED_SIZE, _LEAF_SIZE, _TREE_COUNT = 1500, 500, 4


def find_duplicates(schema: Schema, matrix: Matrix, thread_count: int = 1) -> np.ndarray:
    """Return, for each row of the encoded `matrix`, the lowest index among the row and its duplicates.

    Rows are duplicates if their features other than times are equal or nearly so, beyond what chance explains, or if
    the words of one text column nearly agree, whatever the other columns hold.
    """
    row_count = matrix.shape[0]
    term_weights = find_term_weights(schema, matrix)
    compared = _select_compared_features(schema, normalize_rows(matrix, term_weights))
    if compared.shape[1] == 0:
        return np.arange(row_count)
    table = Table([""] * compared.shape[1], row_count, compared)
    first_equal_rows = first_equal(table)
    sets = DisjointSets.from_first_rows(first_copy(table, first_equal_rows), max(_NEIGHBOR_COUNT, row_count // 200))
    text_matrices = [sp.csr_array(matrix[:, words]) for words in get_word_slices(schema)]
    for terms in text_matrices:
        sets.merge_similar_term_sets(terms, *np.log(row_count / np.array(_MAX_TEXT_CHANCE_RATES)))
    has_terms = term_weights is not None or (sp.issparse(compared) and (compared.data > 0).all())
    if has_terms and not text_matrices:
        terms = sp.csr_array(compared if term_weights is None else matrix[:, term_weights])
        sets.merge_similar_term_sets(terms, *[np.log(row_count / _MAX_CHANCE_RATE)] * 2)
    distinct_rows = np.flatnonzero(first_equal_rows == np.arange(row_count))
    if not sp.issparse(compared) and 1 < compared.shape[1] <= _MAX_LEAVE_ONE_OUT_WIDTH:
        sets.merge_pairs(*_find_pairs_differing_in_one_column(compared))
    if not (has_terms or text_matrices) and len(distinct_rows) > 3 * _NEIGHBOR_COUNT:
        with own_arithmetic(CPU):
            pairs = _find_close_pairs(_sketch_rows(compared)[distinct_rows], thread_count)
        sets.merge_pairs(*distinct_rows[pairs])
    return sets.get_first_rows()


def get_word_slices(schema: Schema) -> list[slice]:
    """Return the features of the single words of each text column."""
    is_word, stop, slices = schema.is_word, schema.derived_start, []
    for _, part in reversed(schema.text_parts):
        start = stop - part.width
        slices.append(slice(start, start + int(is_word[start:stop].sum())))
        stop = start
    return [words for words in reversed(slices) if words.stop > words.start]


def get_time_features(schema: Schema) -> dict[str, int]:
    """Return, by column name, the feature that holds the seconds of each time column."""
    columns = [column for column, spec in sorted(schema.kinds.items()) if spec.kind == TIME]
    return {schema.names[column] if schema.names else f"x{column}": schema.sources.index(column) for column in columns}


def _select_compared_features(schema: Schema, matrix: Matrix) -> Matrix:
    """Where a file was concatenated with itself, the time, a source column and the last digits may differ."""
    is_compared = ~schema.is_term | schema.is_word
    is_compared[list(get_time_features(schema).values())] = False
    adds_information = [schema.columns[feature.column].kind in DERIVED_ONLY_KINDS for feature in schema.derived]
    is_compared[schema.derived_start :] = np.repeat(adds_information, np.fromiter(map(get_width, schema.derived), int))
    # The values, and not the container, choose the representation, so that both containers give the same result.
    width, head = is_compared.sum(), matrix[:200]
    if width >= _MIN_SPARSE_WIDTH and count_values(head) <= _MAX_SPARSE_DENSITY * head.shape[0] * head.shape[1]:
        return sp.csr_array(matrix if is_compared.all() else matrix[:, is_compared])
    is_coded = schema.is_coded
    if sp.issparse(matrix):
        matrix, is_coded, is_compared = matrix[:, is_compared].toarray(), is_coded[is_compared], np.ones(width, bool)
    head = matrix[:200]
    fractional_count = (is_compared & (head > np.floor(head)).any(axis=0)).sum()
    if fractional_count < 3:
        return matrix[:, is_compared]
    if is_coded[is_compared].sum() <= max(1, is_compared.sum() // 5):
        is_compared &= ~is_coded
    with np.errstate(over="ignore"):
        return (matrix if is_compared.all() else matrix[:, is_compared]).astype(np.float32)


def _find_pairs_differing_in_one_column(matrix: np.ndarray) -> np.ndarray:
    """Return the (2, n_pairs) indices of rows that are equal in all columns but one, and not by chance."""
    row_count, width = matrix.shape
    codes = np.stack([pd.factorize(column, use_na_sentinel=False)[0].astype(np.int32) for column in matrix.T])

    def hash_column(column: int) -> np.ndarray:
        return pd.util.hash_array(codes[column].astype(np.int64) * width + column)

    def compute_information(column: int) -> np.ndarray:
        return np.log(row_count / np.bincount(codes[column]))[codes[column]]

    row_hashes, row_information = (sum(map(function, range(width))) for function in (hash_column, compute_information))
    pairs = [np.empty((2, 0), np.int64)]
    for column in range(width):
        keys = pd.factorize(row_hashes - hash_column(column))[0]
        if keys.max() + 1 < row_count:
            first_rows = np.unique(keys, return_index=True)[1][keys]
            is_unlikely = row_information - compute_information(column) > np.log(row_count / _MAX_CHANCE_RATE)
            rows = np.flatnonzero(is_unlikely & (first_rows != np.arange(row_count)))
            pairs.append(np.stack([rows, first_rows[rows]]))
    return np.hstack(pairs)


def _sketch_rows(matrix: Matrix) -> np.ndarray:
    """Return at most `_SKETCH_WIDTH` float32 columns that approximate the distances between robustly scaled rows."""
    width = matrix.shape[1]
    projection = np.random.default_rng(0).random((width, _SKETCH_WIDTH), np.float32) - 0.5
    if sp.issparse(matrix):
        values = np.arcsinh(np.nan_to_num(matrix.data)).astype(np.float32)
        return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape) @ projection
    sample = np.sort(np.nan_to_num(matrix[:: 1 + len(matrix) // 500]), axis=0).astype(np.float64)
    minimum, low, median, high, maximum = sample[
        np.rint((len(sample) - 1) * np.array([0, 0.1, 0.5, 0.9, 1])).astype(int)
    ]
    scale = np.where(high > low, high - low, np.where(maximum > minimum, maximum - minimum, 1))
    chunks = []
    for rows in spans(len(matrix), 1 + (1 << 18) // width):
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.arcsinh(((matrix[rows] - median) / scale).astype(np.float32))
        scaled[~np.isfinite(scaled)] = 0
        chunks.append(scaled @ projection if width > _SKETCH_WIDTH else scaled)
    return np.concatenate(chunks)


def _find_close_pairs(points: np.ndarray, thread_count: int) -> np.ndarray:
    """Return the (2, n_pairs) indices of the points that are much closer than the local density explains.

    In d dimensions, k × ratio^d of a point's k neighbors are expected within `ratio` times the distance of the last. No
    pair is returned unless there are several times as many. Neighbors are searched within the leaves of random
    projection trees, so the cost is linear in the number of points.
    """
    rng, all_indices = np.random.default_rng(0), np.arange(len(points))
    tree_count = 1 if len(points) <= _MAX_UNPARTITIONED_SIZE else _TREE_COUNT

    def make_leaves() -> list[np.ndarray]:
        return [all_indices] if tree_count == 1 else _partition_points(points, all_indices, rng)

    def search_leaf(leaf: np.ndarray) -> np.ndarray:
        squared_distances = _compute_squared_distances(points[leaf])
        limits = ratio**2 * np.partition(squared_distances, _NEIGHBOR_COUNT - 1)[:, _NEIGHBOR_COUNT - 1, None]
        return leaf[np.array(np.divmod(np.flatnonzero(squared_distances < limits), len(leaf)))]

    leaves = make_leaves()
    dimension = _estimate_dimension([points[leaf] for leaf in leaves[:: 1 + len(leaves) // 4]])
    ratio = min(_MAX_DISTANCE_RATIO, (_MAX_CHANCE_RATE / _NEIGHBOR_COUNT) ** (1 / dimension))
    pairs = np.hstack(map_threads(search_leaf, leaves, thread_count))
    expected_count = len(points) * _NEIGHBOR_COUNT * ratio**dimension
    if pairs.shape[1] <= 3 * expected_count + 6 * np.sqrt(expected_count):
        return pairs[:, :0]
    leaves = [leaf for _ in range(tree_count - 1) for leaf in make_leaves()]
    return np.hstack([pairs, *map_threads(search_leaf, leaves, thread_count)])


def _partition_points(points: np.ndarray, indices: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    if len(indices) <= _LEAF_SIZE:
        return [indices]
    order = (points[indices] @ rng.standard_normal(points.shape[1], np.float32)).argpartition(len(indices) // 2)
    return [leaf for half in np.array_split(indices[order], 2) for leaf in _partition_points(points, half, rng)]


def _compute_squared_distances(points: np.ndarray) -> np.ndarray:
    """Return the matrix of squared distances, with an infinite diagonal."""
    centered = points - points.mean(axis=0)
    norms, ones = np.square(centered).sum(axis=1, keepdims=True), np.ones((len(points), 1), np.float32)
    squared_distances = np.hstack([-2 * centered, norms, ones]) @ np.hstack([centered, ones, norms]).T
    np.fill_diagonal(squared_distances, np.inf)
    return squared_distances


def _estimate_dimension(leaves: list[np.ndarray]) -> float:
    """Levina and Bickel's estimate. The median over neighbor ranks ignores the jump at the edge of a duplicate set."""
    nearest = [np.partition(_compute_squared_distances(leaf), _NEIGHBOR_COUNT)[:, :_NEIGHBOR_COUNT] for leaf in leaves]
    log_distances = np.log(np.sort(np.concatenate(nearest)).clip(1e-30)) / 2
    inverse_dimensions = np.diff(log_distances.mean(axis=0)) * np.arange(1, _NEIGHBOR_COUNT)
    return float(1 / np.median(inverse_dimensions[_NEIGHBOR_COUNT // 2 :]).clip(0.02, 1))
