"""The one rule by which scores become labels."""

from dataclasses import dataclass

import numpy as np
import torch

from mltorch.core.hierarchy import Hierarchy
from mltorch.runtime.devices import DeviceCache


def top_labels(scores: torch.Tensor, count: int | torch.Tensor) -> torch.Tensor:
    """The mask of each row's `count` best labels, the earlier among equals."""
    return scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1) < count


@dataclass
class Decision(DeviceCache):
    """A label is relevant if it reaches its threshold and is among the row's `top_k`, as far as each is set."""

    thresholds: np.ndarray | None  # by label
    top_k: int | None = None
    never_empty: bool = False  # whether a row that gets no label takes its best
    hierarchy: Hierarchy | None = None  # whose ancestors come with a label

    def __call__(self, scores: torch.Tensor) -> torch.Tensor:
        relevant = top_labels(scores, self.top_k) if self.top_k else torch.ones_like(scores, dtype=torch.bool)
        if self.thresholds is not None:
            relevant &= scores >= self.on(scores.device, "thresholds")
        if self.never_empty:
            best = scores.argmax(1, keepdim=True)
            relevant.scatter_(1, best, relevant.gather(1, best) | ~relevant.any(1, keepdim=True))
        return self.hierarchy.closed(relevant) if self.hierarchy else relevant

    def of_lists(self, labels: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Which of each row's top labels are relevant. There must be no hierarchy."""
        relevant = torch.ones_like(scores, dtype=torch.bool)
        if self.thresholds is not None:
            relevant &= scores >= self.on(scores.device, "thresholds")[labels]
        if self.top_k:
            relevant[:, self.top_k :] = False
        relevant[:, 0] |= ~relevant.any(1) & self.never_empty
        return relevant
