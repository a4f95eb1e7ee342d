"""Noticing that rows which should be new are the model's training rows."""

import numpy as np

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.profile import fingerprints
from mltorch.core.queries import Queries
from mltorch.model_selection.minhash import compute_signatures, find_matches

_MIN_MATCH_COUNT, _MIN_OVERLAP = 5, 0.2


class Repeats:
    """Counts how many of the profile's sample of training rows, or of their texts, come again."""

    def __init__(self, model: MultiLabelClassifier) -> None:
        self.schema, profile = model.schema_, model.profile_
        self.known = np.empty(0, complex) if profile is None else profile.fingerprints
        self.signatures = None if profile is None else profile.text_signatures
        self.is_found, self.n_rows = np.zeros(len(self.known), bool), 0
        self.is_text_found = np.zeros(0 if self.signatures is None else self.signatures.shape[1], bool)

    def watch(self, queries: Queries) -> Queries:
        self.n_rows += queries.features.n_rows
        if len(self.known):
            own = fingerprints(queries.features.matrix)
            for near in self.known.searchsorted(own) - [[0], [1]]:
                near %= len(self.known)
                self.is_found[near[abs(self.known[near] - own) < 1e-5]] = True
        if self.signatures is not None:
            self.is_text_found |= find_matches(
                self.signatures, compute_signatures(self.schema, queries.features.matrix)
            )
        return queries

    def _count_chance_text_matches(self) -> float:
        """Return the expected matches among new texts, from those between two halves of the training sample."""
        if self.signatures is None:
            return 0
        known, queries = self.signatures[:, ::2].copy(), self.signatures[:, 1::2].copy()
        miss_rate = 1 - find_matches(known, queries).mean()
        return float(len(self.is_text_found) * (1 - miss_rate ** (self.n_rows / queries.shape[1])))

    def notes(self, n_trained: int, consequence: str) -> list[str]:
        overlap = 0.0
        for is_found, chance_count in ((self.is_found, 0), (self.is_text_found, self._count_chance_text_matches())):
            if (match_count := is_found.sum() - chance_count) >= _MIN_MATCH_COUNT:
                overlap = max(overlap, match_count / (len(is_found) - chance_count) * n_trained / self.n_rows)
        if overlap < _MIN_OVERLAP:
            return []
        return [
            f"About {min(1, round(overlap, 1)):.0%} of these rows are among the model's training rows. {consequence}"
        ]
