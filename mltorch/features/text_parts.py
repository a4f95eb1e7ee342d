"""What encodes each of a table's text columns: a vocabulary, a pretrained encoder, or both."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mltorch.columns.limits import NO_TEXT
from mltorch.columns.table import Table
from mltorch.features.containers import Matrix
from mltorch.features.embedding import Embedding
from mltorch.features.text import EVERYTHING, Detail, Vocabulary

type TextPart = Vocabulary | Embedding


def learn_texts(
    table: Table, detail: Detail, encoder: Any, device: torch.device | None
) -> tuple[dict[int, list[TextPart]], list[Matrix]]:
    """What encodes each text column, and the features that those give.

    A word means much the same in a title as in a body. So for `EVERYTHING` the longest column is read with the others.
    """
    if encoder is not None and not table.arrays:
        raise ValueError(NO_TEXT)
    embedding = None if encoder is None else Embedding.named(encoder)
    sizes = {j: pc.sum(pc.binary_length(cells)).as_py() or 0 for j, cells in table.arrays.items()}
    longest = max(sizes, key=sizes.__getitem__) if len(sizes) > 1 and detail == EVERYTHING else None
    texts, blocks = dict[int, list[TextPart]](), []
    for j, cells in sorted(table.arrays.items()):
        learned: list[Any] = []
        if embedding is None or detail == EVERYTHING:
            learned = [Vocabulary.learn(_joined(table) if j == longest else cells, detail)]
            learned[0][0].joins = j == longest
        learned += [(embedding, embedding.transform(cells, device))] if embedding else []
        texts[j] = [part for part, _ in learned]
        blocks += [block for _, block in learned]
    return texts, blocks


def encode_texts(table: Table, parts: list[tuple[int, TextPart]], device: torch.device | None) -> list[Matrix]:
    return [part.transform(_joined(table) if joins(part) else table.arrays[j], device) for j, part in parts]


def word_uses(schema: Any, table: Table | None) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The words of all the texts; and for each use of one, its row, the word's place, its feature and a count."""
    places, found, first = dict[str, int](), [np.empty((4, 0), np.int64)], len(schema.sources)
    for j, part in schema.text_parts:
        if isinstance(part, Vocabulary) and table is not None:
            words, uses = part.uses(_joined(table) if part.joins else table.arrays[j])
            uses[1] = np.array([places.setdefault(word, len(places)) for word in words], np.int64)[uses[1]]
            uses[2] += first
            found.append(uses)
        first += part.width
    rows, owners, features, counts = np.hstack(found)
    return list(places), rows, owners, features, counts


def _joined(table: Table) -> Any:
    texts = [cells.cast(pa.large_string()).fill_null("") for _, cells in sorted(table.arrays.items())]
    return pc.binary_join_element_wise(*texts, pa.scalar(" ", pa.large_string()))


def joins(part: TextPart) -> bool:
    return isinstance(part, Vocabulary) and part.joins


def is_presence(part: TextPart) -> bool:
    return isinstance(part, Vocabulary) and part.idf is None
