"""Generated datasets, for trying the library offline and for benchmarks."""

import numpy as np
import pandas as pd

from mltorch.datasets.dataset import Dataset
from mltorch.runtime.checks import check_integer, make_rng

_TOPICS = {
    "account": (
        "My password|The login page|My profile|The reset link",
        "does not work|is locked|keeps failing|has expired",
    ),
    "billing": (
        "The invoice|My payment|The monthly fee|A card charge",
        "is too high|went through twice|is wrong|keeps failing",
    ),
    "delivery": (
        "My parcel|The package|The delivery|The tracking code",
        "is late|never arrived|is wrong|went to a neighbour",
    ),
    "quality": (
        "The handle|The screen|The fabric|The battery",
        "is broken|came scratched|wore out in a week|does not work",
    ),
    "returns": (
        "My refund|The return label|The exchange|My return",
        "is still pending|never arrived|was refused|is late",
    ),
}
_OPENINGS = ["", "Hello.", "Hi team!", "Good morning.", "This is my second message.", "I ordered last week."]
_ENDINGS = ["", "Thanks.", "Please help!", "What can I do?", "Please reply soon.", "I am not happy."]


def make_synthetic(
    n_rows: int = 600, n_features: int = 20, n_labels: int = 6, *, random_state: int | None = 0
) -> Dataset:
    """Numeric features and correlated labels, both noisy functions of a few hidden factors."""
    rng = make_rng(random_state)
    shares = np.linspace(0.45, 0.15, check_integer("n_labels", n_labels, 1))
    return _generate("synthetic", n_rows, n_features, shares, rng, n_factors=4, noise=0.4, unseen=0.2)


def make_mediamill_shaped(n_rows: int = 43_907, *, random_state: int | None = 0) -> Dataset:
    """Data with the shape and difficulty of mediamill, but none of its values.

    It has 120 correlated features and 101 correlated, noisy labels, 4.4 to a row. At the default size the labels
    have from about 30 to 34,000 rows, there are over 6,000 label sets, and trees grow to thousands of nodes.
    """
    tail = 0.36 * np.arange(1, 100) ** -0.62 * np.exp(-np.arange(99) / 26.8)
    shares = np.concatenate([[0.774, 0.65], tail * (4.4 - 0.774 - 0.65) / tail.sum()])
    rng = make_rng(random_state)
    return _generate("mediamill-shaped", n_rows, 120, rng.permutation(shares), rng, n_factors=4, noise=0.25, unseen=0.5)


def make_synthetic_text(n_rows: int = 600, *, random_state: int | None = 0) -> Dataset:
    """Made-up support tickets in the column "text", each about one to three of five topics."""
    rng, n_topics = make_rng(random_state), len(_TOPICS)
    Y = rng.random((check_integer("n_rows", n_rows, 2), n_topics)).argsort() < rng.choice(
        [1, 1, 1, 2, 2, 3], (n_rows, 1)
    )

    def ticket(row: np.ndarray) -> str:
        topics = [words for words, has in zip(_TOPICS.values(), row, strict=True) if has]
        sentences = [f"{rng.choice(things.split('|'))} {rng.choice(faults.split('|'))}." for things, faults in topics]
        return " ".join([rng.choice(_OPENINGS), *rng.permutation(sentences), rng.choice(_ENDINGS)]).strip()

    return Dataset(pd.DataFrame({"text": list(map(ticket, Y))}), Y, label_names=list(_TOPICS), name="synthetic-text")


def _generate(
    name: str,
    n_rows: int,
    n_features: int,
    shares: np.ndarray,
    rng: np.random.Generator,
    *,
    n_factors: int,
    noise: float,
    unseen: float,
) -> Dataset:
    """Each label marks the top `shares` of the rows by a noisy score. `unseen` weighs factors that X does not show."""
    check_integer("n_rows", n_rows, 2)
    check_integer("n_features", n_features, 1)

    def mix(sources: np.ndarray, count: int) -> np.ndarray:
        weights = rng.normal(size=(sources.shape[1], count))
        return sources @ (weights / np.linalg.norm(weights, axis=0))

    factors, nuisance, hidden = (rng.normal(size=(n_rows, count)) for count in (n_factors, 4 * n_factors, 2))
    raw = mix(factors, n_features) + 0.6 * mix(nuisance, n_features) + 0.3 * rng.normal(size=(n_rows, n_features))
    X = (1 / (1 + np.exp(-0.6 * raw))).round(6)
    bends = np.tanh(2 * mix(factors, 3 * n_factors) + rng.normal(size=3 * n_factors))
    signal = mix(bends - bends.mean(axis=0), len(shares))
    scores = signal / signal.std(axis=0) + unseen * mix(hidden, len(shares)) + noise * rng.normal(size=signal.shape)
    Y = np.column_stack([own >= np.quantile(own, 1 - share) for own, share in zip(scores.T, shares, strict=True)])
    return Dataset(pd.DataFrame(X, columns=[f"x{j}" for j in range(n_features)]), Y, name=name)


GENERATED = {
    "synthetic": make_synthetic,
    "synthetic-text": make_synthetic_text,
    "mediamill-shaped": make_mediamill_shaped,
}
